"""SQLite or PostgreSQL behind one pair of transactions."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from pacsai.errors import PacsaiError

SQLITE_FILE = "pacsai.db"

# Without these, a cut network holds a caller, and its row locks, for a quarter of an hour.
POSTGRES_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
    "options": "-c idle_in_transaction_session_timeout=30s",
}


class StorageError(PacsaiError):
    """The data directory or the database cannot be used."""


def database_url(setting: str | None, data_dir: Path) -> URL:
    if setting is None:
        return URL.create("sqlite", database=str(data_dir / SQLITE_FILE))
    try:
        url = make_url(setting)
    except ArgumentError, ValueError:
        url = URL.create("invalid")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise StorageError("the database must be postgresql://USER@HOST/NAME or sqlite:///FILE")


def insert(session: Session | Connection, table: Any) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
    bind = session.get_bind() if isinstance(session, Session) else session
    return sqlite.insert(table) if bind.dialect.name == "sqlite" else postgresql.insert(table)


def cause(error: DBAPIError) -> str:
    """The driver's first line. The later ones can quote a row, and so a patient."""
    return str(error.orig).strip().partition("\n")[0]


class Database:
    def __init__(self, url: URL) -> None:
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            # SQLite gives its journal the mode of this file.
            Path(url.database or "").touch(mode=0o600)
            options: dict[str, Any] = {"connect_args": {"timeout": 30, "isolation_level": None}}
        else:
            options = {"connect_args": self.connect_options, "pool_pre_ping": True}
        self.engine = create_engine(url, hide_parameters=True, pool_size=8, max_overflow=16, **options)
        if self.is_sqlite:
            event.listen(self.engine, "connect", _prepare_sqlite)
        # SQLite has one writer and makes the others sleep and retry. A lock hands over at once.
        self._writer = threading.Lock()

    @property
    def connect_options(self) -> dict[str, Any]:
        return {name: value for name, value in POSTGRES_TIMEOUTS.items() if name not in self.url.query}

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def write(self, durable: bool = True) -> Iterator[Session]:
        """One transaction. With `durable=False`, a power cut may undo it."""
        if not self.is_sqlite:
            with self.read() as session, session.begin():
                yield session
            return
        with self._writer, self.read() as session, session.begin():
            driver = session.connection().connection.driver_connection
            assert driver is not None
            driver.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            # A transaction that starts by reading cannot wait its turn to write.
            session.connection().exec_driver_sql("BEGIN IMMEDIATE")
            yield session

    def close(self) -> None:
        self.engine.dispose()


def _prepare_sqlite(connection: Any, _record: Any) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # An erased patient must not linger in free pages.
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA journal_size_limit = 16777216")
