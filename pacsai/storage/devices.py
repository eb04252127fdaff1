"""Each sending device's first and latest images, for judging drift."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Index, Row, func, select, text
from sqlalchemy.orm import Mapped, Session, mapped_column

from pacsai.storage.base import Base, Id
from pacsai.storage.database import insert
from pacsai.storage.schema import Image

MAX_DEVICES = 200

#: Live images that reached a worker. Plain text, since a partial index serves only a query that repeats it.
WATCHED = text("attempts > 0 AND via IN ('dimse', 'stow')")
Index("ix_images_watched", Image.device, Image.id, sqlite_where=WATCHED, postgresql_where=WATCHED)


class BaselineStart(Base):
    """Set when an administrator accepts that a device has changed."""

    __tablename__ = "baseline_starts"

    device: Mapped[str] = mapped_column(primary_key=True)
    after_id: Mapped[int] = mapped_column(Id)


def names(session: Session) -> Sequence[str]:
    """Hops through the index from one name to the next, where DISTINCT would read all of it."""
    first = select(Image.device).where(WATCHED).order_by(Image.device).limit(1)
    hops = select(first.scalar_subquery().label("name")).cte(recursive=True)
    following = first.where(Image.device > hops.c.name).correlate(hops).scalar_subquery()
    hops = hops.union_all(select(following).where(hops.c.name.is_not(None)))
    return session.scalars(select(hops.c.name).where(hops.c.name.is_not(None)).limit(MAX_DEVICES)).all()


def last_id_before(session: Session, moment: datetime) -> int:
    query = select(Image.id).where(Image.received_at < moment).order_by(Image.received_at.desc())
    return session.scalar(query.limit(1)) or 0


def baseline_starts(session: Session) -> dict[str, int]:
    return {start.device: start.after_id for start in session.scalars(select(BaselineStart))}


def restart_baseline(session: Session, device: str) -> None:
    start = {"after_id": session.scalar(select(func.max(Image.id))) or 0}
    upsert = insert(session, BaselineStart).values(device=device, **start)
    session.execute(upsert.on_conflict_do_update(index_elements=["device"], set_=start))


def images(
    session: Session, device: str, after_id: int, limit: int, *, latest: bool
) -> Sequence[Row[*tuple[Any, ...]]]:
    """The device's first images after an id, oldest first; or its latest, newest first."""
    query = select(
        Image.id, Image.state, Image.bundle, Image.pneumonia_probability, Image.pneumonia_call, Image.novelty
    ).where(WATCHED, Image.device == device, Image.id > after_id)
    # Ordering by both columns keeps PostgreSQL on their index, and off the primary key's.
    order = (Image.device.desc(), Image.id.desc()) if latest else (Image.device, Image.id)
    return session.execute(query.order_by(*order).limit(limit)).all()
