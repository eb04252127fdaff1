"""QIDO-RS: searches for studies, series and instances."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from flask import Response, abort, request
from pydicom.datadict import keyword_for_tag, tag_for_keyword

from pacsai.errors import Unreadable
from pacsai.network.dicomweb.context import (
    Found,
    file_of,
    json_response,
    path_matches,
    record,
    require_json,
    retrieve_url,
)
from pacsai.network.dicomweb.matching import ATTRIBUTES, parse_match
from pacsai.network.dicomweb.metadata import to_json
from pacsai.network.dicomweb.model import JsonDataset, json_dataset
from pacsai.radiograph.header import read_header
from pacsai.storage import catalogue
from pacsai.storage.catalogue import Level, Match
from pacsai.storage.store import Store

MAX_RESULTS = 1000
MAX_OFFSET = 100_000

_OPTIONS = ("limit", "offset", "includefield", "fuzzymatching", "accept", "charset")


def search(store: Store, level: Level, **uids: str) -> Response:
    require_json()
    matches, wanted = _query(level)
    limit, offset = min(_number("limit") or MAX_RESULTS, MAX_RESULTS), _number("offset")
    if offset > MAX_OFFSET:
        abort(400, f"offset may be {MAX_OFFSET} at most. Narrow the search, by StudyDate for example.")
    with store.db.read() as session:
        found = catalogue.search(session, level, path_matches(uids) + matches, limit + 1, offset)
        more, found = len(found) > limit, found[:limit]
        series = defaultdict(list)
        for each in catalogue.series_of(session, {row.study_instance_uid for row in found}):
            series[each.study_instance_uid].append(each)
    if not found:
        return json_response([])
    record(store, "searched by DICOMweb", detail=f"{len(found)} matches at {level.name.lower()} level")
    answers = [_describe(row, level, series[row.study_instance_uid]) for row in found]
    if unindexed := [tag for tag in wanted if f"{tag:08X}" not in answers[0]]:
        answers = [
            answer | _from_file(store, row, unindexed) for answer, row in zip(answers, found, strict=True)
        ]
    response = json_response(answers)
    if more:
        response.headers["Warning"] = '299 pacsai "There are additional results that can be requested"'
    return response


def _query(level: Level) -> tuple[list[Match], set[int]]:
    """What must match, and the tags that the answer should hold."""
    fields = [field for value in request.args.getlist("includefield") for field in value.split(",")]
    wanted = {_tag(field) for field in fields if field not in ("", "all")}
    fuzzy = request.args.get("fuzzymatching", "").lower() == "true"
    matches = []
    for key, given in request.args.lists():
        if key in _OPTIONS:
            continue
        tag = _tag(key)
        wanted.add(tag)
        if values := [value.strip() for value in given if value.strip("* ")]:
            matches.append(parse_match(keyword_for_tag(tag) or key, values, level, fuzzy))
    return matches, wanted


def _tag(key: str) -> int:
    """Of the attribute itself, or of the sequence that holds it."""
    name = key.strip().partition(".")[0]
    tag = int(name, 16) if re.fullmatch(r"[0-9A-Fa-f]{8}", name) else tag_for_keyword(name)
    if not name or tag is None:
        abort(400, f"{key[:64]!r} is neither a DICOM keyword nor a tag of eight hexadecimal digits.")
    return tag


def _number(name: str) -> int:
    value = request.args.get(name, "0")
    if not re.fullmatch(r"[0-9]{1,18}", value):
        abort(400, f"{name} must be a whole number, 0 or more.")
    return int(value)


def _describe(row: Found, level: Level, series: Sequence[Found]) -> JsonDataset:
    values = {
        keyword: getattr(row, attribute.column)
        for keyword, attribute in ATTRIBUTES.items()
        if attribute.level <= level
    }
    if level >= Level.SERIES:
        own = (each.instances for each in series if each.series_instance_uid == row.series_instance_uid)
        values["NumberOfSeriesRelatedInstances"] = sum(own)
    uids = (row.study_instance_uid, row.series_instance_uid, row.sop_instance_uid)
    return json_dataset(
        SpecificCharacterSet="ISO_IR 192",
        InstanceAvailability="ONLINE",
        RetrieveURL=retrieve_url(*uids[: level + 1]),
        ModalitiesInStudy=sorted({each.modality for each in series} - {""}),
        NumberOfStudyRelatedSeries=len({each.series_instance_uid for each in series}),
        NumberOfStudyRelatedInstances=sum(each.instances for each in series),
        **values,
    )


def _from_file(store: Store, row: Found, tags: list[int]) -> JsonDataset:
    # Retention may have taken the file since the search.
    with suppress(Unreadable):
        return to_json(read_header(file_of(store, row)).dataset, tags)
    return {}
