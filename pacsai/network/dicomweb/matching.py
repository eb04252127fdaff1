"""The attributes that QIDO-RS searches and returns, and what their values match (PS3.4 C.2.2.2)."""

import re
from dataclasses import dataclass
from typing import Any

from flask import abort
from pydicom.datadict import dictionary_VR
from sqlalchemy import ColumnElement, or_

from pacsai.storage.catalogue import Level, Match, Test

MAX_VALUE_LENGTH = 256
MAX_LIST_LENGTH = 500


@dataclass(frozen=True)
class Attribute:
    level: Level
    column: str


ATTRIBUTES = {
    "StudyInstanceUID": Attribute(Level.STUDY, "study_instance_uid"),
    "StudyDate": Attribute(Level.STUDY, "study_date"),
    "StudyTime": Attribute(Level.STUDY, "study_time"),
    "StudyID": Attribute(Level.STUDY, "study_id"),
    "StudyDescription": Attribute(Level.STUDY, "study_description"),
    "AccessionNumber": Attribute(Level.STUDY, "accession"),
    "ReferringPhysicianName": Attribute(Level.STUDY, "referring_physician"),
    "PatientName": Attribute(Level.STUDY, "patient_name"),
    "PatientID": Attribute(Level.STUDY, "patient_id"),
    "IssuerOfPatientID": Attribute(Level.STUDY, "issuer"),
    "PatientBirthDate": Attribute(Level.STUDY, "birth_date"),
    "PatientSex": Attribute(Level.STUDY, "sex"),
    "SeriesInstanceUID": Attribute(Level.SERIES, "series_instance_uid"),
    "SeriesNumber": Attribute(Level.SERIES, "series_number"),
    "SeriesDescription": Attribute(Level.SERIES, "series_description"),
    "Modality": Attribute(Level.SERIES, "modality"),
    "SOPClassUID": Attribute(Level.INSTANCE, "sop_class_uid"),
    "SOPInstanceUID": Attribute(Level.INSTANCE, "sop_instance_uid"),
    "InstanceNumber": Attribute(Level.INSTANCE, "instance_number"),
    "AvailableTransferSyntaxUID": Attribute(Level.INSTANCE, "transfer_syntax_uid"),
    "Rows": Attribute(Level.INSTANCE, "rows"),
    "Columns": Attribute(Level.INSTANCE, "columns"),
}

#: These sort by their bytes in both databases, so an index can serve a pattern's fixed start.
_INDEXED_TEXT = ("name_key", "patient_id", "accession")


def parse_match(keyword: str, values: list[str], level: Level, fuzzy: bool) -> Match:
    if keyword == "ModalitiesInStudy":
        attribute = ATTRIBUTES["Modality"]
    elif keyword in ATTRIBUTES:
        attribute = ATTRIBUTES[keyword]
    else:
        # To ignore it would answer with other patients' studies.
        abort(400, f"{keyword} cannot be searched. These can: {', '.join(ATTRIBUTES)}, ModalitiesInStudy.")
    vr = dictionary_VR(keyword)
    if vr in ("UI", "CS"):
        values = [item.strip() for value in values for item in re.split(r"[,\\]", value)]
    if len(values) > MAX_LIST_LENGTH or any(len(v) > MAX_VALUE_LENGTH or not v.isprintable() for v in values):
        abort(400, f"The value of {keyword} is too long, or holds a control character.")
    column = "name_key" if keyword == "PatientName" else attribute.column
    tests = [_test(keyword, vr, column, value, fuzzy) for value in values]
    return Match(
        column,
        lambda column: column.in_(values) if vr == "UI" else or_(*(test(column) for test in tests)),
        anywhere_in_study=keyword == "ModalitiesInStudy" or attribute.level > level,
    )


def _test(keyword: str, vr: str, column: str, value: str, fuzzy: bool) -> Test:
    if vr in ("DA", "TM"):
        return _range(keyword, vr, value)
    if vr in ("IS", "US"):
        if not re.fullmatch(r"[+-]?[0-9]{1,9}", value):
            abort(400, f"{keyword} must be a whole number.")
        return lambda column: column == int(value)
    if keyword == "PatientName":
        name = value.replace("^", " ").casefold().strip()
        return _pattern(f"*{name.replace(' ', '*')}*" if fuzzy else name, indexed=True)
    return _pattern(value, indexed=column in _INDEXED_TEXT)


def _range(keyword: str, vr: str, value: str) -> Test:
    form, example = (r"\d{8}", "YYYYMMDD") if vr == "DA" else (r"(?:\d\d){1,3}(?:\.\d{1,6})?", "HHMMSS")
    parsed = re.fullmatch(rf"({form})?(?:(-)({form})?)?", value)
    if not parsed:
        abort(
            400, f"{keyword} must be {example} or a range, {example}-{example}, of which one end may be open."
        )
    first = parsed[1] or "0"
    last = (parsed[3] or "9") if parsed[2] else first
    if vr == "TM":
        # Times are cut short at will: 0815 is 081500, and as an end it takes in the whole minute.
        first, last = first.rstrip("0.") or "0", last + "999999.999999"[len(last) :]
    return lambda column: column.between(first, last)


def _pattern(value: str, indexed: bool) -> Test:
    start = re.split(r"[*?]", value)[0]
    if start == value:
        return lambda column: column == value
    like = re.sub(r"\*+", "%", re.sub(r"([\\%_])", r"\\\1", value)).replace("?", "_")

    def test(column: Any) -> ColumnElement[bool]:
        similar = column.ilike(like, escape="\\")
        return similar & (column >= start) & (column < start + "\U0010ffff") if indexed and start else similar

    return test
