"""Received images and our results as one hierarchy of studies, series and instances.

A search walks an index from the newest row and stops when its page is full, so it stays quick as rows grow.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, exists, func, literal, select, union_all
from sqlalchemy.orm import Session, aliased

from pacsai.storage.schema import Image, Result
from pacsai.storage.spool import SOURCE


class Level(IntEnum):
    STUDY = 0
    SERIES = 1
    INSTANCE = 2


#: Columns that a result shares with its image.
_OF_STUDY = (
    *("study_instance_uid", "study_date", "study_time", "study_id", "study_description", "accession"),
    *("referring_physician", "patient_name", "patient_id", "issuer", "birth_date", "sex", "folder"),
)
_OF_INSTANCE = (
    *("series_instance_uid", "series_number", "series_description", "modality"),
    *("sop_class_uid", "sop_instance_uid", "instance_number", "transfer_syntax_uid", "rows", "columns"),
)

Test = Callable[[Any], ColumnElement[bool]]


@dataclass(frozen=True)
class Match:
    """A test of one column. With `anywhere_in_study`, any of the study's instances may pass it."""

    column: str
    test: Test
    anywhere_in_study: bool = False


def search(
    session: Session, level: Level, matches: Sequence[Match], limit: int | None = None, offset: int = 0
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Newest first. The newest instance of a study or series stands for it."""
    halves = []
    for table in (Image,) if level is Level.STUDY else (Image, Result):
        half = _instances(table).where(*(_condition(table, match) for match in matches))
        if level is not Level.INSTANCE:
            half = half.where(~_has_newer(table, level))
        newest_first = (Image.id.desc(),) if table is Image else (Result.image_id.desc(), Result.id.desc())
        halves.append(half.order_by(*newest_first).limit(limit and limit + offset).subquery().select())
    found = union_all(*halves).subquery()
    page = select(found).order_by(found.c.image_id.desc(), found.c.result_id.desc())
    return session.execute(page.limit(limit).offset(offset)).all()


def series_of(session: Session, study_uids: Collection[str]) -> Sequence[Row[*tuple[Any, ...]]]:
    """The study, UID, modality and number of instances of every series in these studies."""
    in_studies = Image.study_instance_uid.in_(study_uids)
    found = union_all(*(_instances(table).where(in_studies) for table in (Image, Result))).subquery()
    keys = (found.c.study_instance_uid, found.c.series_instance_uid, found.c.modality)
    return session.execute(select(*keys, func.count().label("instances")).group_by(*keys)).all()


def _instances(table: Any) -> Select[Any]:
    made_here = table is Result
    query = select(
        Image.id.label("image_id"),
        (Result.id if made_here else literal(0)).label("result_id"),
        (Result.file if made_here else literal(SOURCE)).label("file"),
        *(getattr(Image, name) for name in _OF_STUDY),
        *(getattr(table, name) for name in _OF_INSTANCE),
    )
    return query.where(_is_current(Image), *([_belongs(Result, Image)] if made_here else []))


def _is_current(image: Any) -> ColumnElement[bool]:
    """Not purged, not replaced by a corrected copy, and not one of our results routed back to us."""
    later, original = aliased(Image), aliased(Result)
    return (
        # Written so that SQLite does not prefer the index on purged_at, which nearly every row passes.
        (func.coalesce(image.purged_at, None).is_(None))
        & (image.study_instance_uid != "")
        & (image.series_instance_uid != "")
        & (image.sop_instance_uid != "")
        & ~exists()
        .where(later.sop_instance_uid == image.sop_instance_uid, later.id > image.id)
        .correlate(image)
        & ~exists().where(original.sop_instance_uid == image.sop_instance_uid).correlate(image)
    )


def _belongs(result: Any, image: Any) -> ColumnElement[bool]:
    return (result.image_id == image.id) & (result.run == image.run)


def _has_newer(table: Any, level: Level) -> ColumnElement[bool]:
    image = aliased(Image)
    other = image if table is Image else aliased(Result)
    conditions = [
        other.id > table.id,
        image.study_instance_uid == Image.study_instance_uid,
        _is_current(image),
    ]
    if level is Level.SERIES:
        conditions.append(other.series_instance_uid == table.series_instance_uid)
    if table is Result:
        conditions.append(_belongs(other, image))
    return exists().where(*conditions).correlate(Image, Result)


def _condition(table: Any, match: Match) -> ColumnElement[bool]:
    if not match.anywhere_in_study:
        return match.test(getattr(table if match.column in _OF_INSTANCE else Image, match.column))
    image, result = aliased(Image), aliased(Result)
    in_results = exists().where(_belongs(result, image), match.test(getattr(result, match.column)))
    return (
        exists()
        .where(image.study_instance_uid == Image.study_instance_uid, _is_current(image))
        .where(match.test(getattr(image, match.column)) | in_results.correlate(image))
        .correlate(Image)
    )
