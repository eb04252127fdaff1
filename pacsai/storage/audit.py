"""Who viewed, exported or changed what. It names images by id, so it holds no patient data."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection, Index, insert, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from pacsai.storage.base import Base, Id, now

COMMAND_LINE = "(command line)"
#: One look at an image is many requests. Within this long they are one entry.
VISIT = timedelta(minutes=5)


class AuditEntry(Base):
    __tablename__ = "audit"
    __table_args__ = (Index(None, "actor", "id"), Index(None, "image_id", "id"))

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now)
    actor: Mapped[str]
    address: Mapped[str]
    action: Mapped[str]
    #: No foreign key: the entry outlives an erased image.
    image_id: Mapped[int | None] = mapped_column(Id)
    detail: Mapped[str]


def record(
    session: Session | Connection,
    actor: str,
    action: str,
    *,
    image_id: int | None = None,
    detail: str = "",
    address: str = "",
) -> None:
    entry = {"actor": actor, "action": action, "image_id": image_id, "detail": detail, "address": address}
    session.execute(insert(AuditEntry), entry)


def just_recorded(session: Session, actor: str, action: str, image_id: int) -> bool:
    return any(
        (entry.actor, entry.action) == (actor, action) and entry.at > now() - VISIT
        for entry in entries(session, image_id=image_id, limit=20)
    )


def entries(
    session: Session, *, limit: int, actor: str = "", image_id: int | None = None, before: int | None = None
) -> Sequence[AuditEntry]:
    """Newest first."""
    query = select(AuditEntry).order_by(AuditEntry.id.desc()).limit(limit)
    if image_id is not None:
        query = query.where(AuditEntry.image_id == image_id)
    if actor:
        query = query.where(AuditEntry.actor == actor)
    if before is not None:
        query = query.where(AuditEntry.id < before)
    return session.scalars(query).all()
