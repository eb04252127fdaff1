"""What readers saw. It is kept as a fact about the image, so it stays true when another bundle scores it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index, Row, UniqueConstraint, and_, delete, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from pacsai.findings import Label
from pacsai.storage.base import Base, Id, now
from pacsai.storage.database import Database, insert
from pacsai.storage.schema import Image, ShadowScore

#: Statistics use this many of the latest cases.
LATEST = 2000
EXPORT_BATCH = 500


class Verdict(Base):
    """The latest reader's word on one finding. The audit trail has the earlier ones."""

    __tablename__ = "verdicts"
    __table_args__ = (UniqueConstraint("image_id", "label"), Index(None, "label", "id"))

    id: Mapped[int] = mapped_column(Id, primary_key=True)
    image_id: Mapped[int] = mapped_column(Id, ForeignKey("images.id", ondelete="CASCADE"))
    label: Mapped[Label]
    seen: Mapped[bool]
    reader: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now)


def scores(table: Any, label: Label) -> tuple[Any, Any]:
    """The probability and call columns of a label."""
    return getattr(table, f"{label}_probability"), getattr(table, f"{label}_call")


def give(session: Session, image_id: int, label: Label, seen: bool | None, reader: str) -> None:
    """None withdraws the verdict."""
    if seen is None:
        session.execute(delete(Verdict).where(Verdict.image_id == image_id, Verdict.label == label))
        return
    said = {"seen": seen, "reader": reader, "at": now()}
    upsert = insert(session, Verdict).values(image_id=image_id, label=label, **said)
    session.execute(upsert.on_conflict_do_update(index_elements=["image_id", "label"], set_=said))


def of_images(session: Session, image_ids: Sequence[int]) -> dict[tuple[int, Label], Verdict]:
    verdicts = session.scalars(select(Verdict).where(Verdict.image_id.in_(image_ids)))
    return {(verdict.image_id, verdict.label): verdict for verdict in verdicts}


def cases(session: Session, label: Label, bundle: str) -> Sequence[Row[*tuple[Any, ...]]]:
    """Probability, call and verdict, for those of the latest verdicts whose image this bundle scored."""
    latest = (
        select(Verdict).where(Verdict.label == label).order_by(Verdict.id.desc()).limit(LATEST).subquery()
    )
    probability, call = scores(Image, label)
    query = select(probability, call, latest.c.seen).join_from(latest, Image, Image.id == latest.c.image_id)
    return session.execute(query.where(Image.bundle == bundle, probability.is_not(None))).all()


def shadow_pairs(session: Session, label: Label, active: str, shadow: str) -> Sequence[Row[*tuple[Any, ...]]]:
    """Image id, each bundle's probability and call, and the verdict, for the latest images that both saw."""
    latest = select(ShadowScore).where(ShadowScore.bundle == shadow).order_by(ShadowScore.image_id.desc())
    shadowed = latest.limit(LATEST).subquery()
    query = (
        select(Image.id, *scores(Image, label), *scores(shadowed.c, label), Verdict.seen)
        .join_from(shadowed, Image, Image.id == shadowed.c.image_id)
        .outerjoin(Verdict, and_(Verdict.image_id == Image.id, Verdict.label == label))
        .where(Image.bundle == active, scores(Image, label)[0].is_not(None))
        .order_by(shadowed.c.image_id.desc())
    )
    return session.execute(query).all()


def labelled_images(db: Database) -> Iterator[tuple[Image, dict[Label, bool]]]:
    """Each image that has a verdict and still has its file. No transaction is open while the caller works."""
    last = 0
    while True:
        with db.read() as session:
            batch = select(Verdict.image_id).where(Verdict.image_id > last).distinct()
            ids = session.scalars(batch.order_by(Verdict.image_id).limit(EXPORT_BATCH)).all()
            verdicts = of_images(session, ids)
            images = session.scalars(select(Image).where(Image.id.in_(ids)).order_by(Image.id)).all()
        if not ids:
            return
        last = ids[-1]
        for image in images:
            if image.purged_at is None:
                labels = [label for label in Label if (image.id, label) in verdicts]
                yield image, {label: verdicts[image.id, label].seen for label in labels}
