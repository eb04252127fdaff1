"""Which of an archive's studies and series are worth fetching."""

import re
from collections.abc import Iterable, Iterator
from datetime import date, timedelta

from pacsai.config.rules import HeaderRules
from pacsai.errors import NotForUs, PacsaiError
from pacsai.network.backfill.archive import Archive, Incomplete, Record
from pacsai.radiograph.eligibility import check_series
from pacsai.radiograph.header import MANUFACTURER

#: Many archives cut an answer short at this many matches or more, and not all of them say so.
TRUSTED_MATCHES = 100


def studies_between(archive: Archive, first: date, last: date) -> Iterator[Record]:
    """Newest first. A span with too many matches is halved, down to single days."""
    span = [day.isoformat().replace("-", "") for day in (first, last)]
    if first == last:
        found = archive.find_studies("StudyDate", span[0])
    elif len(found := archive.find_studies("StudyDate", "-".join(span), TRUSTED_MATCHES)) >= TRUSTED_MATCHES:
        middle = first + (last - first) // 2
        yield from studies_between(archive, middle + timedelta(days=1), last)
        yield from studies_between(archive, first, middle)
        return
    # An archive may ignore a key that it does not support, and answer with every study.
    within = (study for study in found if span[0] <= re.sub(r"\D", "", study["StudyDate"]) <= span[1])
    yield from sorted(within, key=lambda study: study["StudyDate"], reverse=True)


def studies_with(archive: Archive, accession: str) -> list[Record]:
    if not re.fullmatch(r"[^*?\\\x00-\x1f]+", accession):
        raise PacsaiError("An accession number cannot be empty, or hold * ? or a backslash.")
    found = archive.find_studies("AccessionNumber", accession)
    return [study for study in found if study["AccessionNumber"].casefold() == accession.casefold()]


def radiographic(studies: Iterable[Record], rules: HeaderRules) -> list[str]:
    """The UIDs of those studies that may hold a radiograph, each once."""
    return list(
        dict.fromkeys(
            study["StudyInstanceUID"]
            for study in studies
            if study["StudyInstanceUID"]
            and any(_suits(modality, "", rules) for modality in study["ModalitiesInStudy"].split("\\"))
        )
    )


def chest_series(archive: Archive, study_uid: str, rules: HeaderRules) -> list[str]:
    found = archive.find_series(study_uid)
    if not found or not all(series["SeriesInstanceUID"] for series in found):
        raise Incomplete("The archive does not list the series of a study.")
    return [
        series["SeriesInstanceUID"]
        for series in found
        if _suits(series["Modality"], series["BodyPartExamined"], rules)
        and series["Manufacturer"].lower() != MANUFACTURER
    ]


def _suits(modality: str, body_part: str, rules: HeaderRules) -> bool:
    try:
        check_series(modality, body_part, rules)
    except NotForUs:
        return False
    return True
