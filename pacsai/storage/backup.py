"""A backup is itself a data directory on SQLite, whichever database the node runs on."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Table, delete, func, insert, select

from pacsai.config.settings import Settings
from pacsai.storage.database import StorageError
from pacsai.storage.schema import Fact, Image, Worker
from pacsai.storage.spool import exists, sync
from pacsai.storage.store import Store
from pacsai.storage.tables import metadata

#: Written last, so that half a backup is never taken for a whole one.
COMPLETE = "backup-complete"


def back_up(store: Store, directory: Path) -> int:
    """Safe while the node runs: rows are copied at one instant, and the files that they name never change."""
    directory = directory.absolute()
    if directory.is_relative_to(store.data_dir) or (exists(directory) and any(directory.iterdir())):
        raise StorageError(f"{directory} must be new or empty, and outside the data directory")
    with Store.open(Settings(data_dir=directory)) as backup:
        count = _copy_rows(store, backup)
        _copy_files(backup, store, backup)
    (directory / COMPLETE).touch(mode=0o600)
    sync(directory)
    return count


def restore(directory: Path, store: Store) -> int:
    """Into a node that has never run. The rows go last, so one that was cut short can be run again."""
    if not exists(directory / COMPLETE):
        raise StorageError(f"{directory} is not a complete backup")
    with store.db.read() as session:
        if any(
            session.execute(select(table).limit(1)).first() for table in _tables() if table.name != "facts"
        ):
            raise StorageError("restore needs a new data directory and an empty database; this one is in use")
    with Store.open(Settings(data_dir=directory)) as backup:
        _copy_files(backup, backup, store)
        return _copy_rows(backup, store)


def _tables() -> list[Table]:
    return [table for table in metadata.sorted_tables if table.name != Worker.__tablename__]


def _copy_rows(source: Store, target: Store) -> int:
    with source.db.read() as reading, target.db.write() as writing:
        if source.db.is_sqlite:
            reading.connection().exec_driver_sql("BEGIN")
        else:
            reading.connection(execution_options={"isolation_level": "REPEATABLE READ"})
        writing.execute(delete(Fact))
        for table in _tables():
            for rows in (
                reading.execute(select(table).execution_options(yield_per=1000)).mappings().partitions()
            ):
                writing.execute(insert(table), [dict(row) for row in rows])
            if not target.db.is_sqlite and (key := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, key.name)
                writing.execute(select(func.setval(sequence, func.max(key))))
        writing.merge(Fact(name="spool", value=target.spool.identity))
        return writing.scalars(select(func.count(Image.id))).one()


def _copy_files(listing: Store, source: Store, target: Store) -> None:
    try:
        with listing.db.read() as session:
            held = select(Image.folder).where(Image.purged_at.is_(None))
            for folder in session.scalars(held.execution_options(yield_per=1000)):
                _copy_folder(source.spool.folder(folder), target.spool.folder(folder))
        (target.data_dir / "bundles").mkdir(mode=0o700, exist_ok=True)
        for bundle in source.data_dir.glob("bundles/" + "?" * 64):
            _copy_folder(bundle, target.data_dir / "bundles" / bundle.name)
    except OSError as error:
        raise StorageError(f"cannot copy {error.filename}: {error.strerror}") from None
    os.sync()


def _copy_folder(source: Path, target: Path) -> None:
    target.mkdir(mode=0o700, exist_ok=True)
    for path in source.glob("*"):
        # Retention may remove a delivered image while we copy.
        with suppress(FileNotFoundError):
            shutil.copy(path, target / path.name)
