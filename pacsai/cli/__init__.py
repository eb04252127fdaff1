"""The `pacsai` command. A command imports its libraries when it runs, so that `--help` stays quick."""

import sys

import typer

from pacsai.cli import analyze, backfill, check, data, demo, serve, token, training, user
from pacsai.errors import PacsaiError

app = typer.Typer(
    help="A chest X-ray AI node for a PACS. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    # Rich's tracebacks can print local variables, and those hold patient data.
    pretty_exceptions_enable=False,
)
app.command()(analyze.analyze)
app.command()(demo.demo)
app.command()(serve.serve)
app.command()(serve.worker)
app.command()(check.check)
app.command()(backfill.backfill)
app.add_typer(token.app, name="token")
app.add_typer(user.app, name="user")
app.command()(data.backup)
app.command()(data.restore)
app.command()(data.erase)

for command in (training.train, training.export, training.evaluate, training.compare, training.explain):
    app.command(rich_help_panel="With the train extra")(command)


def main() -> None:
    try:
        app()
    except PacsaiError as error:
        sys.exit(f"Error: {error}")
