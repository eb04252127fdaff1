"""Which past studies are already fetched, so that a backfill resumes where it stopped."""

import hashlib
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from pacsai.storage.base import Base, now
from pacsai.storage.database import insert
from pacsai.storage.schema import Image, Priority, State, Via


class FetchedStudy(Base):
    __tablename__ = "fetched_studies"

    #: A hash of the archive's name and the study's UID, so that the row can outlive an erased patient.
    key: Mapped[str] = mapped_column(primary_key=True)
    fetched_at: Mapped[datetime] = mapped_column(default=now)


def is_fetched(session: Session, archive: str, study_uid: str) -> bool:
    return session.get(FetchedStudy, _key(archive, study_uid)) is not None


def mark_fetched(session: Session, archive: str, study_uid: str) -> None:
    session.execute(
        insert(session, FetchedStudy).values(key=_key(archive, study_uid)).on_conflict_do_nothing()
    )


def queued(session: Session) -> int:
    waiting = (Image.state == State.QUEUED, Image.priority == Priority.BACKFILL)
    return session.scalars(select(func.count()).where(*waiting)).one()


def images_of_series(session: Session, series_uid: str) -> dict[int, Via]:
    found = session.execute(select(Image.id, Image.via).where(Image.series_instance_uid == series_uid))
    return {image.id: image.via for image in found}


def _key(archive: str, study_uid: str) -> str:
    return hashlib.sha256(f"{archive}\n{study_uid}".encode()).hexdigest()
