"""Brings a database to this release's schema, and refuses one from a later release."""

import fcntl
from typing import TYPE_CHECKING

from sqlalchemy import Connection, inspect, text

from pacsai.storage.database import Database, StorageError
from pacsai.storage.spool import private
from pacsai.storage.tables import metadata

if TYPE_CHECKING:
    from alembic.config import Config

#: The latest migration. Named here so that an ordinary start does not import Alembic.
REVISION = "0001"
ADVISORY_LOCK = int.from_bytes(b"pacsai")


def alembic_config(connection: Connection) -> Config:
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "pacsai.storage:migrations")
    return config


def upgrade(db: Database) -> None:
    with db.read() as session:
        if _revision(session.connection()) == REVISION:
            return
    if db.is_sqlite:
        # Changing the journal mode fails, and does not wait, while another process starts.
        with open(f"{db.url.database}-lock", "w", opener=private) as lock, db.read() as session:
            fcntl.flock(lock, fcntl.LOCK_EX)
            session.execute(text("PRAGMA journal_mode = WAL"))
    with db.write() as session:
        if not db.is_sqlite:
            session.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": ADVISORY_LOCK})
        _migrate(session.connection())


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))


def _migrate(connection: Connection) -> None:
    from alembic import command

    found = _revision(connection)
    if found is None:
        metadata.create_all(connection)
        command.stamp(alembic_config(connection), REVISION)
    elif found > REVISION:
        raise StorageError(
            f"the database has schema {found}, from a newer pacsai; this one reads up to {REVISION}. "
            "Upgrade pacsai, or restore a backup."
        )
    else:
        command.upgrade(alembic_config(connection), REVISION)
