"""Whose result it is. Patient and study identity are copied here and nowhere else."""

import re
from datetime import datetime
from functools import cache

from pydicom import Dataset

from pacsai import __version__
from pacsai.findings import ModelIdentity
from pacsai.radiograph.header import MANUFACTURER, Header
from pacsai.radiograph.values import exact_text, first_item, text
from pacsai.results import codes
from pacsai.results.encoded import UTF_8, Elements, filled, pack, sequence

ENTITY_TYPES = ("DNS", "EUI64", "ISO", "URI", "UUID", "X400", "X500")


def patient_and_study(header: Header) -> Elements:
    """A PACS files by name, ID, issuer and accession, so those are never altered. The rest is made valid."""
    source = header.dataset
    elements = pack(
        SpecificCharacterSet=UTF_8,
        PatientName=exact_text(source, "PatientName"),
        PatientID=exact_text(source, "PatientID"),
        AccessionNumber=exact_text(source, "AccessionNumber"),
        PatientBirthDate=header.birth_date,
        PatientSex=header.sex,
        StudyDate=header.study_date,
        StudyTime=header.study_time,
        StudyID=one_value(header.study_id, 16),
        ReferringPhysicianName=_person(header.referring_physician),
    )
    age = text(source, "PatientAge")
    elements |= filled(
        IssuerOfPatientID=exact_text(source, "IssuerOfPatientID"),
        StudyDescription=one_value(header.study_description, 64),
        PatientAge=re.fullmatch(r"\d{3}[DWMY]", age, re.ASCII) and age,
    )
    if qualifiers := _universal_entity(first_item(source, "IssuerOfPatientIDQualifiersSequence")):
        elements |= sequence("IssuerOfPatientIDQualifiersSequence", qualifiers)
    issuer = first_item(source, "IssuerOfAccessionNumberSequence")
    if named := filled(LocalNamespaceEntityID=text(issuer, "LocalNamespaceEntityID")) | _universal_entity(
        issuer
    ):
        elements |= sequence("IssuerOfAccessionNumberSequence", named)
    return elements


def one_value(written: str, limit: int) -> str:
    return written.replace("\\", "/")[:limit]


def _person(name: str) -> str:
    groups = name.replace("\\", "/").split("=")[:3]
    return "=".join("^".join(group.split("^")[:5])[:64] for group in groups)


def _universal_entity(issuer: Dataset) -> Elements:
    entity, kind = text(issuer, "UniversalEntityID"), text(issuer, "UniversalEntityIDType").upper()
    return (
        pack(UniversalEntityID=entity, UniversalEntityIDType=kind) if entity and kind in ENTITY_TYPES else {}
    )


def now_at_source(header: Header) -> tuple[datetime, Elements]:
    """One offset covers every time in an object, the study's too, so ours are given in the source's zone."""
    offset = text(header.dataset, "TimezoneOffsetFromUTC")
    if not re.fullmatch(r"[+-](0\d|1[0-4])[0-5]\d", offset, re.ASCII) or offset == "-0000":
        return datetime.now(), {}
    return datetime.now(datetime.strptime(offset, "%z").tzinfo), pack(TimezoneOffsetFromUTC=offset)


@cache
def equipment(model: ModelIdentity) -> Elements:
    algorithm = pack(
        Manufacturer=MANUFACTURER,
        ManufacturerModelName=one_value(model.name, 64),
        SoftwareVersions=[one_value(model.version, 64), model.digest],
        DeviceUID=codes.device_uid(model),
        PurposeOfReferenceCodeSequence=codes.concept(codes.DCM.ProcessingEquipment),
    )
    return sequence("ContributingEquipmentSequence", algorithm) | pack(
        Manufacturer=MANUFACTURER,
        ManufacturerModelName=MANUFACTURER,
        SoftwareVersions=__version__,
        DeviceSerialNumber=model.digest[:12],
    )
