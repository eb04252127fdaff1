"""`pacsai serve` and `pacsai worker`."""

import gc
import os
from typing import TYPE_CHECKING, Any

from typer import echo

from pacsai.cli.options import AeTitle, Broker, Config, DatabaseUrl, DataDir, HttpPort, Port, SendTo
from pacsai.errors import PacsaiError

if TYPE_CHECKING:
    from pacsai.config.settings import Settings


def serve(
    config: Config = None,
    data_dir: DataDir = None,
    ae_title: AeTitle = None,
    port: Port = None,
    http_port: HttpPort = None,
    send_to: SendTo = None,
    broker: Broker = None,
    database: DatabaseUrl = None,
) -> None:
    """Run the node: receive images, analyse them, and deliver the results."""
    settings = _begin(
        config=config,
        data_dir=data_dir,
        ae_title=ae_title,
        port=port,
        http_port=http_port,
        send_to=send_to,
        broker=broker,
        database=database,
    )
    from pacsai.node import Node

    node = Node(settings)
    node.shutdown.on_signals()
    with node:
        # What has been loaded so far lives for ever, and the collector need not walk it again.
        gc.freeze()
        destinations = "nowhere (shadow mode)" if settings.shadow else ", ".join(settings.destinations)
        lines = [
            "pacsai is research software, not a medical device.",
            f"Data       {settings.data_dir}",
            f"Results to {destinations or 'the dashboard only. Add --send-to AET@HOST:PORT for a PACS.'}",
            f"DICOM      {settings.ae_title}@{settings.listener.host}:{node.port}",
            f"Dashboard  {node.url}",
        ]
        if link := node.invitation():
            lines.append(f"Create the first administrator: {link}")
        echo("\n".join(lines))
        node.shutdown.wait()


def worker(
    broker: Broker = None, config: Config = None, data_dir: DataDir = None, database: DatabaseUrl = None
) -> None:
    """Analyse images under Celery, for a node that was started with the same broker."""
    from pacsai.storage.store import Store
    from pacsai.worker.fleet import Shutdown, Workers

    settings = _begin(config=config, data_dir=data_dir, broker=broker, database=database)
    if not settings.broker:
        raise PacsaiError(
            "a worker needs --broker redis://HOST:PORT. Without one, `pacsai serve` runs its own."
        )
    shutdown = Shutdown()
    shutdown.on_signals()
    with Store.open(settings) as store:
        workers = Workers(settings, store, shutdown)
        workers.start()
        echo(f"Working for the node whose data is in {settings.data_dir}")
        try:
            shutdown.wait()
        finally:
            workers.stop()


def _begin(**flags: Any) -> Settings:
    from pacsai import logs
    from pacsai.config.settings import load_settings

    settings = load_settings(**flags)
    logs.configure(settings.log_level)
    os.umask(0o077)
    return settings
