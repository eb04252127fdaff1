"""A node's state, as each of its processes opens it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sqlalchemy.exc import DBAPIError

from pacsai.config.settings import Settings
from pacsai.storage.bells import Bells, PipeBells, PostgresBells
from pacsai.storage.database import Database, StorageError, cause, database_url, insert
from pacsai.storage.schema import Fact
from pacsai.storage.spool import Spool
from pacsai.storage.upgrade import upgrade


class DatabaseUnreachable(StorageError):
    """Worth another try."""


@dataclass(frozen=True)
class Store:
    data_dir: Path
    db: Database
    spool: Spool
    bells: Bells

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """Creates or upgrades whatever needs it."""
        data_dir = settings.data_dir
        url = database_url(settings.database, data_dir)
        try:
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            spool = Spool(data_dir / "spool", settings.retention.reserve_mb << 20)
            db = Database(url)
            try:
                upgrade(db)
                _check_pair(db, spool)
            except BaseException:
                db.close()
                raise
            bells = PipeBells(data_dir / "bells") if db.is_sqlite else PostgresBells(db)
        except OSError as error:
            raise StorageError(f"cannot use {error.filename or data_dir}: {error.strerror}") from None
        except DBAPIError as error:
            raise DatabaseUnreachable(
                f"cannot use the database {url.set(query={})}: {cause(error)}"
            ) from None
        return cls(data_dir, db, spool, bells)

    def close(self) -> None:
        self.bells.close()
        self.spool.close()
        self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _check_pair(db: Database, spool: Spool) -> None:
    """A worker on the right database and the wrong directory would fail every job that it took."""
    with db.read() as session:
        paired = session.get(Fact, "spool")
    if paired is None:
        with db.write() as session:
            session.execute(
                insert(session, Fact).values(name="spool", value=spool.identity).on_conflict_do_nothing()
            )
            paired = session.get_one(Fact, "spool")
    if paired.value != spool.identity:
        raise StorageError(
            f"{spool.root} is not the spool that this database describes. "
            "Give every listener and worker the same shared data directory."
        )
