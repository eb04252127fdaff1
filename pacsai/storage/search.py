"""Finding images. A page walks one index for a bounded distance, however large the archive."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import ColumnElement, and_, or_, select, true, tuple_
from sqlalchemy.orm import Session

from pacsai.findings import Call, Label
from pacsai.storage import devices
from pacsai.storage.feedback import scores
from pacsai.storage.schema import Delivery, DeliveryState, Image, State

PAGE = 50
#: How many images one page may examine when filters are combined.
REACH = 5000


@dataclass(frozen=True)
class Query:
    #: An accession number, a patient id, or the start of a name.
    text: str = ""
    first_day: date | None = None
    last_day: date | None = None
    state: State | None = None
    undelivered: bool = False
    finding: tuple[Label, Call] | None = None
    device: str = ""


@dataclass(frozen=True)
class Page:
    images: Sequence[Image]
    #: The id after which the next page starts.
    cursor: int | None
    #: The search stopped at `REACH` without filling the page.
    cut_short: bool


@dataclass(frozen=True)
class _Filter:
    condition: ColumnElement[bool]
    #: The column that comes before the id in its index, when the condition spans several values of it.
    column: Any = None
    ascending: bool = False


def find(session: Session, query: Query, cursor: int | None = None) -> Page:
    walked, *others = _filters(session, query) or [_Filter(true())]
    keys = [Image.id] if walked.column is None else [walked.column, Image.id]
    walk = select(*keys)
    if cursor is not None:
        last = session.execute(select(*keys).where(Image.id == cursor)).first() or ("", cursor)[-len(keys) :]
        here, there = tuple_(*keys), tuple_(*last)
        walk = walk.where(here > there if walked.ascending else here < there)
    # The cursor comes first, because SQLite seeks to the first of two bounds on one column.
    walk = walk.where(walked.condition).order_by(*_ordered(keys, walked))

    wanted = and_(true(), *(other.condition for other in others)).label("wanted")
    reached = walk.add_columns(wanted).limit(REACH if others else PAGE + 1).subquery()
    order = _ordered([reached.c[key.key] for key in keys], walked)
    ids = session.scalars(select(reached.c.id).where(reached.c.wanted).order_by(*order).limit(PAGE + 1)).all()

    found = {image.id: image for image in session.scalars(select(Image).where(Image.id.in_(ids[:PAGE])))}
    images = [found[each] for each in ids if each in found]
    if len(ids) > PAGE:
        return Page(images, ids[PAGE - 1], cut_short=False)
    edge = session.execute(walk.offset(REACH - 1).limit(1)).first() if others else None
    return Page(images, edge.id if edge else None, cut_short=edge is not None)


def _ordered(keys: list[Any], walked: _Filter) -> list[Any]:
    return keys if walked.ascending else [key.desc() for key in keys]


def _filters(session: Session, query: Query) -> list[_Filter]:
    """The one that is likely to match the fewest images comes first."""
    filters = []
    if query.text:
        filters.append(_by_text(session, query.text))
    if query.undelivered:
        failed = select(Delivery.image_id).where(Delivery.state == DeliveryState.FAILED)
        filters.append(_Filter(Image.id.in_(failed)))
    if query.state not in (None, State.ANALYZED):
        filters.append(_Filter(Image.state == query.state))
    if query.first_day or query.last_day:
        days = (query.first_day or date.min, query.last_day or date.max)
        first, last = (day.isoformat().replace("-", "") for day in days)
        filters.append(_Filter(Image.study_date.between(first, last), Image.study_date))
    if query.device:
        filters.append(_Filter(and_(devices.WATCHED, Image.device == query.device)))
    if query.finding:
        label, call = query.finding
        filters.append(_Filter(scores(Image, label)[1] == call))
    if query.state is State.ANALYZED:
        filters.append(_Filter(Image.state == query.state))
    return filters


def _by_text(session: Session, text: str) -> _Filter:
    spellings = {text, text.upper()}
    identifiers = [column == each for column in (Image.accession, Image.patient_id) for each in spellings]
    matched = [each for each in identifiers if session.scalar(select(Image.id).where(each).limit(1))]
    if matched:
        return _Filter(or_(*matched))
    start = " ".join(text.casefold().replace("^", " ").replace(",", " ").split())
    span = and_(Image.name_key >= start, Image.name_key < start + "\U0010ffff")
    return _Filter(span, Image.name_key, ascending=True)
