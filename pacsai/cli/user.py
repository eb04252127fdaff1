"""`pacsai user`: the way back in when nobody can sign in to the dashboard."""

from typing import Annotated

import typer

from pacsai.cli.options import Config, DatabaseUrl, DataDir

app = typer.Typer(help="Manage the dashboard's accounts.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The name that they sign in with.")]


@app.command()
def invite(
    name: Name,
    administrator: Annotated[
        bool, typer.Option("--administrator", help="Make them an administrator.")
    ] = False,
    config: Config = None,
    data_dir: DataDir = None,
    database: DatabaseUrl = None,
) -> None:
    """Print a one-time link that sets NAME's password. A new name becomes a reader; a known one is reset."""
    from pacsai.config.settings import load_settings
    from pacsai.storage import audit, logins, users
    from pacsai.storage.store import Store

    settings = load_settings(config, data_dir=data_dir, database=database)
    with Store.open(settings) as store, store.db.write() as session:
        user = session.get(users.User, users.canonical(name)) or users.add(session, name, users.Role.READER)
        if administrator:
            user.role = users.Role.ADMINISTRATOR
        token = users.reset(session, user)
        logins.end_all(session, user.name)
        audit.record(session, audit.COMMAND_LINE, "invited a user", detail=f"{user.name}, {user.role}")
    typer.echo(
        f"For {user.name} ({user.role}) of the node in {settings.data_dir}, once, within a day:", err=True
    )
    typer.echo(users.invitation_link(settings.dashboard.url(settings.http_port), token))


@app.command("list")
def list_users(config: Config = None, data_dir: DataDir = None, database: DatabaseUrl = None) -> None:
    """Print each account and its role."""
    from pacsai.config.settings import load_settings
    from pacsai.storage import users
    from pacsai.storage.store import Store

    settings = load_settings(config, data_dir=data_dir, database=database)
    with Store.open(settings) as store, store.db.read() as session:
        for user in users.everyone(session):
            typer.echo(f"{user.name}\t{user.role}" + ("" if user.password_hash else "\tinvited"))
