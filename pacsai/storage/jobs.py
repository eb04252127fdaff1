"""The queue. An image's row is its job, and a job is finished at most once, whoever else has tried it."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session

from pacsai.storage import outbox, tallies
from pacsai.storage.base import now
from pacsai.storage.bells import Topic
from pacsai.storage.schema import UNFINISHED, Image, Priority, Result, State
from pacsai.storage.store import Store

_NEXT = (
    select(Image)
    .where(Image.state == State.QUEUED)
    .order_by(Image.priority, Image.id)
    .with_for_update(skip_locked=True, key_share=True)
)


def waiting(session: Session, at_most: int) -> int:
    """How many jobs are queued, counting no further than `at_most`."""
    some = select(Image.id).where(Image.state == State.QUEUED).limit(at_most).subquery()
    return session.scalars(select(func.count()).select_from(some)).one()


def claim(session: Session, worker: str, limit: int = 1) -> list[Image]:
    """The most urgent jobs. One that was tried before goes alone, so that a crash can be pinned on it."""
    candidates = session.scalars(_NEXT.limit(limit)).all()
    fresh = list(takewhile(lambda image: image.attempts == 0, candidates))
    images = fresh or list(candidates[:1])
    for image in images:
        image.state, image.worker, image.started_at = State.RUNNING, worker, now()
        image.attempts += 1
    return images


def finish(session: Session, claimed: Image, outcome: dict[str, Any], results: Sequence[Result]) -> bool:
    """Saves the outcome, the results and their deliveries together. False if the claim has been lost."""
    finished_at = now()
    image = session.scalars(
        update(Image).where(*_still(claimed)).values(**outcome, finished_at=finished_at).returning(Image)
    ).one_or_none()
    if image is None:
        return False
    if results:
        session.add_all(results)
        session.flush()
    if image.state is not State.SKIPPED:
        outbox.plan(session, image, results)
    tallies.count_outcome(session.connection(), image.state, (finished_at - image.queued_at).total_seconds())
    return True


def _still(claimed: Image) -> list[ColumnElement[bool]]:
    return [
        Image.id == claimed.id,
        Image.state == State.RUNNING,
        Image.run == claimed.run,
        Image.attempts == claimed.attempts,
    ]


def try_again(store: Store, claimed: Image) -> None:
    """Puts back a job that met a fault of ours, which counts towards its quarantine."""
    _queue(store, *_still(claimed), crashes=Image.crashes + 1)


def release(store: Store, worker: str, crashed: bool = False) -> int:
    """Puts back a worker's jobs. A crash is held against an image only if the worker had no other."""
    held = (Image.state == State.RUNNING, Image.worker == worker)
    with store.db.read() as session:
        count = session.scalars(select(func.count()).where(*held)).one()
    return count and _queue(store, *held, crashes=Image.crashes + int(crashed and count == 1))


def retry(store: Store, image_ids: Collection[int]) -> int:
    return _run_again(store, Image.id.in_(image_ids), Image.state == State.FAILED)


def reanalyse(store: Store, image_ids: Collection[int]) -> int:
    """The new results have new UIDs, and go to the same destinations."""
    return _run_again(store, Image.id.in_(image_ids), Image.state.not_in(UNFINISHED))


def _run_again(store: Store, *which: ColumnElement[bool]) -> int:
    cleared = "worker started_at finished_at reason_code reason bundle reading novelty"
    cleared += " pneumonia_probability pneumonia_call covid19_probability covid19_call"
    return _queue(
        store,
        *which,
        Image.purged_at.is_(None),
        run=Image.run + 1,
        attempts=0,
        crashes=0,
        priority=Priority.REANALYSIS,
        queued_at=now(),
        **dict.fromkeys(cleared.split()),
    )


def _queue(store: Store, *which: ColumnElement[bool], **values: Any) -> int:
    with store.db.write() as session:
        statement = update(Image).where(*which).values(state=State.QUEUED, **values)
        count = session.connection().execute(statement).rowcount
    if count:
        store.bells.ring(Topic.JOBS)
    return count
