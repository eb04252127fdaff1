"""`pacsai token`: who may use DICOMweb."""

from enum import StrEnum
from typing import Annotated

import typer

from pacsai.cli.options import Config, DatabaseUrl, DataDir

app = typer.Typer(help="Manage the bearer tokens for DICOMweb.", no_args_is_help=True)

Name = Annotated[
    str, typer.Argument(metavar="NAME", help="Shown in the audit trail, and used to route results.")
]


class Only(StrEnum):
    STORE = "store"
    READ = "read"


@app.command()
def create(
    name: Name,
    only: Annotated[Only | None, typer.Option(help="store for a sender, read for a viewer.")] = None,
    config: Config = None,
    data_dir: DataDir = None,
    database: DatabaseUrl = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from pacsai.config.settings import load_settings
    from pacsai.storage import audit, tokens
    from pacsai.storage.store import Store

    access = tokens.Access(only or tokens.Access.FULL)
    settings = load_settings(config, data_dir=data_dir, database=database)
    with Store.open(settings) as store, store.db.write() as session:
        secret = tokens.create(session, name, access)
        audit.record(session, audit.COMMAND_LINE, "created a token", detail=f"{name}, {access}")
    typer.echo(secret)


@app.command("list")
def list_tokens(config: Config = None, data_dir: DataDir = None, database: DatabaseUrl = None) -> None:
    """Print each token's name, access and dates."""
    from pacsai.config.settings import load_settings
    from pacsai.storage import tokens
    from pacsai.storage.store import Store

    settings = load_settings(config, data_dir=data_dir, database=database)
    with Store.open(settings) as store, store.db.read() as session:
        for token in tokens.listed(session):
            used = f"last used {token.used_at:%F}" if token.used_at else "never used"
            typer.echo(f"{token.name}\t{token.access}\tcreated {token.created_at:%F}\t{used}")


@app.command()
def revoke(name: Name, config: Config = None, data_dir: DataDir = None, database: DatabaseUrl = None) -> None:
    """Refuse a token from its next request on."""
    from pacsai.config.settings import load_settings
    from pacsai.storage import audit, tokens
    from pacsai.storage.store import Store

    settings = load_settings(config, data_dir=data_dir, database=database)
    with Store.open(settings) as store, store.db.write() as session:
        tokens.revoke(session, name)
        audit.record(session, audit.COMMAND_LINE, "revoked a token", detail=name)
    typer.echo(f"Revoked {name}.")
