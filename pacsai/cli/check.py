"""`pacsai check`."""

from typer import Exit

from pacsai.cli.options import AeTitle, Broker, Config, DatabaseUrl, DataDir, HttpPort, Port, SendTo


def check(
    config: Config = None,
    data_dir: DataDir = None,
    ae_title: AeTitle = None,
    port: Port = None,
    http_port: HttpPort = None,
    send_to: SendTo = None,
    broker: Broker = None,
    database: DatabaseUrl = None,
) -> None:
    """Try the settings, each peer, the bundle, the device and the disk. Changes and sends nothing."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from pacsai import logs
    from pacsai.cli.probes import Grade, examine

    logs.configure("error")
    verdicts = examine(
        config=config,
        data_dir=data_dir,
        ae_title=ae_title,
        port=port,
        http_port=http_port,
        send_to=send_to,
        broker=broker,
        database=database,
    )
    styles = {Grade.OK: "green", Grade.WARNING: "yellow", Grade.FAILED: "bold red"}
    table = Table.grid(Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for subject, verdict in verdicts:
        text = Text(verdict.text).append(f"\nFix: {verdict.fix}" if verdict.fix else "", "bold")
        table.add_row(Text(verdict.grade, styles[verdict.grade]), Text(subject), text)
    console = Console()
    # In a pipe or a log, a message stays on its line.
    Console(width=None if console.is_terminal else 1000).print(table)
    if failures := sum(verdict.grade is Grade.FAILED for _, verdict in verdicts):
        console.print(f"\n{failures} of {len(verdicts)} checks failed.", highlight=False)
        raise Exit(1)
