"""What is owed to each destination, and what an administrator can do about it."""

import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from sqlalchemy import delete, func, or_, select, update
from sqlalchemy.orm import Mapped, Session, mapped_column

from pacsai.config.destinations import MESSAGE
from pacsai.config.kinds import ResultKind, is_wanted
from pacsai.findings import Call
from pacsai.storage.base import Base, now
from pacsai.storage.bells import Topic
from pacsai.storage.database import insert
from pacsai.storage.schema import Delivery, DeliveryState, Image, Result, State

if TYPE_CHECKING:
    from pacsai.storage.store import Store

UNDELIVERED = (DeliveryState.PENDING, DeliveryState.COMMITTING, DeliveryState.FAILED)


class DestinationState(Base):
    __tablename__ = "destinations"

    name: Mapped[str] = mapped_column(primary_key=True)
    paused: Mapped[bool] = mapped_column(default=False)
    last_contact: Mapped[datetime | None]
    #: Why it could not be reached at the last try. None once it has answered again.
    error: Mapped[str | None]


@dataclass
class DestinationStatus:
    name: str
    #: False for a name that is owed results but is no longer in the settings.
    configured: bool
    paused: bool = False
    last_contact: datetime | None = None
    error: str | None = None
    #: Not yet sent.
    backlog: int = 0
    oldest_waiting: datetime | None = None
    #: Sent, and waiting for storage commitment.
    committing: int = 0
    failed: int = 0


def plan(session: Session, image: Image, results: Sequence[Result]) -> None:
    """Adds the deliveries that the image's route calls for, in the transaction that saves its outcome."""
    common = {"image_id": image.id, "run": image.run, "priority": image.priority}
    rows: list[dict[str, Any]] = []
    for destination, kinds in image.route.items():
        if MESSAGE not in kinds:
            wanted = set(map(ResultKind, kinds))
            rows += [
                {"destination": destination, "kind": result.kind, "result_id": result.id}
                for result in results
                if is_wanted(ResultKind(result.kind), wanted)
            ]
        else:
            rows.append({"destination": destination, "kind": MESSAGE, "message": _message(session, image)})
    if rows:
        session.execute(insert(session, Delivery), [common | row for row in rows])


def _message(session: Session, image: Image) -> dict[str, Any]:
    others = select(Image.patient_id, Image.pneumonia_call, Image.covid19_call).where(
        Image.study_instance_uid == image.study_instance_uid, Image.id != image.id
    )
    flagged = bool(image.study_instance_uid) and any(
        patient == image.patient_id and Call.PRESENT in calls
        for patient, *calls in session.execute(others).all()
    )
    reading = image.reading if image.state == State.ANALYZED else None
    return {"id": uuid.uuid4().hex, "reading": reading, "reason": image.reason, "study_flagged": flagged}


def set_state(session: Session, name: str, **values: Any) -> None:
    statement = insert(session, DestinationState).values(name=name, **values)
    session.execute(statement.on_conflict_do_update(index_elements=["name"], set_=values))


def record_contact(session: Session, name: str, error: str | None = None) -> None:
    set_state(session, name, error=error, **({} if error else {"last_contact": now()}))


def pause(store: Store, name: str) -> None:
    """Results go on being saved for a paused destination."""
    with store.db.write() as session:
        set_state(session, name, paused=True)


def resume(store: Store, name: str) -> None:
    with store.db.write() as session:
        set_state(session, name, paused=False)
    store.bells.ring(Topic.DELIVERIES)


def resend(
    store: Store,
    image_ids: Collection[int] | None = None,
    destination: str | None = None,
    only_failed: bool = False,
) -> int:
    """Queues the images' latest results again, and earlier ones that failed. None means every image."""
    failed = Delivery.state == DeliveryState.FAILED
    latest = select(Image.run).where(Image.id == Delivery.image_id, Image.purged_at.is_(None))
    statement = update(Delivery).where(
        Delivery.holder.is_(None),
        failed if only_failed else or_(failed, Delivery.run == latest.scalar_subquery()),
    )
    if image_ids is not None:
        statement = statement.where(Delivery.image_id.in_(image_ids))
    if destination is not None:
        statement = statement.where(Delivery.destination == destination)
    statement = statement.values(
        state=DeliveryState.PENDING,
        due_at=now(),
        attempts=0,
        commitment_requests=0,
        committed_at=None,
        error=None,
    )
    with store.db.write() as session:
        count = session.connection().execute(statement).rowcount
    store.bells.ring(Topic.DELIVERIES)
    return count


def discard(store: Store, name: str) -> int:
    """Gives up on all that a retired destination is owed, so that retention may remove those images."""
    statement = delete(Delivery).where(Delivery.state.in_(UNDELIVERED), Delivery.destination == name)
    with store.db.write() as session:
        return session.connection().execute(statement).rowcount


def statuses(session: Session, names: Iterable[str]) -> list[DestinationStatus]:
    """The named destinations, then any others that are still owed something."""
    found = {name: DestinationStatus(name, configured=True) for name in names}
    owed = session.execute(
        select(Delivery.state, Delivery.destination, func.count(), func.min(Delivery.created_at))
        .where(Delivery.state.in_(UNDELIVERED))
        .group_by(Delivery.state, Delivery.destination)
    )
    for state, name, count, oldest in owed:
        status = found.setdefault(name, DestinationStatus(name, configured=False))
        if state is DeliveryState.PENDING:
            status.backlog, status.oldest_waiting = count, oldest
        elif state is DeliveryState.COMMITTING:
            status.committing = count
        else:
            status.failed = count
    for row in session.scalars(select(DestinationState).where(DestinationState.name.in_(found))):
        status = found[row.name]
        status.paused, status.last_contact, status.error = row.paused, row.last_contact, row.error
    return list(found.values())
