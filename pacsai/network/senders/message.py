"""What HL7, FHIR and webhooks all say about one image."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from pacsai.findings import Call, Finding, Label, ModelIdentity
from pacsai.results import wording
from pacsai.storage.readings import StoredReading
from pacsai.storage.schema import Image

TITLE = "Chest X-ray AI result"
FLAG_NAME = "Worklist flag"


class Flag(StrEnum):
    """There is no flag that lowers a priority: the model looks for too little to clear anyone."""

    PRIORITY = "priority"
    NO_FLAG = "no_flag"
    NOT_ASSESSED = "not_assessed"

    @property
    def text(self) -> str:
        return self.replace("_", " ").capitalize()


@dataclass(frozen=True)
class Message:
    """Made from stored values alone, so that a resend has the same bytes."""

    #: 32 hexadecimal digits. A re-analysis has another.
    id: str
    issued: datetime
    #: Only its header text is read, which never changes.
    image: Image
    flag: Flag
    #: The report, with its conclusion first.
    lines: list[str]
    #: Empty when the image was not analysed.
    findings: dict[Label, Finding]
    model: ModelIdentity | None

    @classmethod
    def of(
        cls,
        image: Image,
        issued: datetime,
        id: str,
        reading: dict[str, Any] | None,
        reason: str | None,
        study_flagged: bool = False,
    ) -> Self:
        if reading is None:
            flag, findings, model = Flag.NOT_ASSESSED, {}, None
            lines = [wording.not_analysed(reason or ""), wording.DISCLAIMER, wording.RESEARCH_ONLY]
        else:
            read = StoredReading.model_validate(reading)
            flag = Flag.PRIORITY if wording.overall_call(read.findings) is Call.PRESENT else Flag.NO_FLAG
            findings, model = {label: read.findings[label] for label in wording.SHOWN}, read.model
            lines = wording.report_lines(read.findings, read.opacity, read.sides_known, read.corrections)
            lines += [wording.RESEARCH_ONLY, f"Model: {wording.model_line(model)}"]
        if study_flagged and flag is not Flag.PRIORITY:
            # A worklist lists studies and may keep only the last message, which must not take the flag away.
            flag, lines[0] = Flag.PRIORITY, f"Another image of this study was flagged. This image: {lines[0]}"
        return cls(id, issued, image, flag, lines, findings, model)

    @property
    def name_parts(self) -> list[str]:
        """Family, given, middle, prefix and suffix, from the first script that the name is written in."""
        groups = (group for group in self.image.patient_name.split("=") if group.strip("^ "))
        return [*next(groups, "").split("^", 4), "", "", "", ""][:5]


def iso_date(dicom_date: str) -> str | None:
    return f"{dicom_date[:4]}-{dicom_date[4:6]}-{dicom_date[6:]}" if dicom_date else None
