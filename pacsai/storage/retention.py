"""Removes what is no longer needed: by age, by disk use, by patient, and after a crash."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, exists, func, select, update

from pacsai.config.retention import RetentionSettings
from pacsai.errors import PacsaiError
from pacsai.storage.base import now
from pacsai.storage.schema import SETTLED, UNFINISHED, Delivery, Image, Result
from pacsai.storage.spool import PENDING
from pacsai.storage.store import Store

#: Rows to a transaction, so that intake never waits long for its turn.
STEP = 50

_HAS_FILES = Image.purged_at.is_(None)
_REMOVABLE = (
    _HAS_FILES,
    Image.state.not_in(UNFINISHED),
    ~exists().where(Delivery.image_id == Image.id, Delivery.state.not_in(SETTLED)),
)


def apply(store: Store, policy: RetentionSettings, stopping: Callable[[], bool] = lambda: False) -> int:
    """Returns how many images lost their files. Nothing unfinished or undelivered is touched."""
    purged = 0
    with store.db.read() as session:
        cutoff = now() - timedelta(days=policy.file_days)
        last_old = select(Image.id).where(Image.received_at < cutoff).order_by(Image.received_at.desc())
        last_id = session.scalar(last_old.limit(1)) or 0
    while not stopping() and (batch := _oldest(store, Image.id <= last_id, Image.received_at < cutoff)):
        purged += _purge(store, batch)

    excess = _excess_bytes(store, policy)
    while excess > 0 and not stopping() and (batch := _oldest(store)):
        needed = []
        for image in batch:
            if excess > 0:
                needed.append(image)
                excess -= sum(path.stat().st_size for path in store.spool.folder(image.folder).glob("*"))
        purged += _purge(store, needed)

    expired = Image.received_at < now() - timedelta(days=policy.record_days)
    some = select(Image.id).where(expired, ~_HAS_FILES).order_by(Image.received_at).limit(STEP)
    while not stopping():
        with store.db.write() as session:
            if not session.connection().execute(delete(Image).where(Image.id.in_(some))).rowcount:
                break
    return purged


def shortfall(store: Store, policy: RetentionSettings) -> int:
    """The bytes by which the disk has less free than it should."""
    return (policy.keep_free_mb << 20) - shutil.disk_usage(store.spool.root).free


def _excess_bytes(store: Store, policy: RetentionSettings) -> float:
    excess: float = shortfall(store, policy)
    if policy.max_gb is not None:
        with store.db.read() as session:
            sources = session.scalar(select(func.sum(Image.size)).where(_HAS_FILES))
            results = session.scalar(select(func.sum(Result.size)).join(Image).where(_HAS_FILES))
        excess = max(excess, int(sources or 0) + int(results or 0) - policy.max_gb * 2**30)
    return excess


def _oldest(store: Store, *which: ColumnElement[bool]) -> Sequence[Image]:
    with store.db.read() as session:
        return session.scalars(select(Image).where(*_REMOVABLE, *which).order_by(Image.id).limit(STEP)).all()


def _purge(store: Store, images: Sequence[Image]) -> int:
    """The row changes first, so that no one is ever sent to files that are gone."""
    with ExitStack() as markers:
        for image in images:
            markers.enter_context(store.spool.pending(image.folder))
        # Asked again, since a resend or a re-analysis may have come in between.
        statement = update(Image).where(Image.id.in_([image.id for image in images]), *_REMOVABLE)
        with store.db.write() as session:
            folders = (
                session.connection().scalars(statement.values(purged_at=now()).returning(Image.folder)).all()
            )
        for folder in folders:
            store.spool.remove(folder)
    return len(folders)


def patients_images(patient_id: str, issuer: str | None) -> list[ColumnElement[bool]]:
    if not patient_id.strip():
        raise PacsaiError("Give a patient id. An empty one would match every image that has none.")
    return [
        Image.patient_id == patient_id.strip(),
        *([] if issuer is None else [Image.issuer == issuer.strip()]),
    ]


def erase_patient(store: Store, patient_id: str, issuer: str | None = None) -> int:
    """Removes a patient's images, results and records, delivered or not. No issuer means any."""
    statement = delete(Image).where(*patients_images(patient_id, issuer)).returning(Image.folder)
    with ExitStack() as markers:
        with store.db.write() as session:
            folders = session.connection().scalars(statement).all()
            for folder in folders:
                markers.enter_context(store.spool.pending(folder))
        for folder in folders:
            store.spool.remove(folder)
    if store.db.is_sqlite:
        # The journal still holds the rows as they were.
        with store.db.read() as session:
            session.connection().exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return len(folders)


def sweep(store: Store) -> None:
    """Removes partial files, and folders that a crash left without a row."""
    for path in store.spool.abandoned():
        if path.suffix == PENDING:
            with store.db.read() as session:
                needed = session.scalar(select(Image.id).where(Image.folder == path.stem, _HAS_FILES))
            if needed is None:
                store.spool.remove(path.stem)
        path.unlink(missing_ok=True)
