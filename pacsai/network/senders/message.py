"""What HL7, FHIR and webhooks all say about one image."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel

from pacsai.findings import Call, Correction, Finding, Label, LungOpacity, ModelIdentity, Side
from pacsai.results import wording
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


class _Reading(BaseModel):
    findings: dict[Label, Finding]
    opacity: dict[str, LungOpacity] | None
    sides_known: bool
    corrections: list[Correction]
    model: ModelIdentity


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
        cls, image: Image, issued: datetime, id: str, reading: dict[str, Any] | None, reason: str | None
    ) -> Self:
        if reading is None:
            lines = [wording.not_analysed(reason or ""), wording.DISCLAIMER, wording.RESEARCH_ONLY]
            return cls(id, issued, image, Flag.NOT_ASSESSED, lines, {}, None)
        read = _Reading.model_validate(reading)
        opacity = {Side[side.upper()]: lung for side, lung in (read.opacity or {}).items()}
        lines = wording.report_lines(read.findings, opacity, read.sides_known, read.corrections)
        lines += [wording.RESEARCH_ONLY, f"Model: {wording.model_line(read.model)}"]
        flag = Flag.PRIORITY if wording.overall_call(read.findings) is Call.PRESENT else Flag.NO_FLAG
        findings = {label: read.findings[label] for label in wording.SHOWN}
        return cls(id, issued, image, flag, lines, findings, read.model)

    @property
    def name_parts(self) -> list[str]:
        """Family, given, middle, prefix and suffix, from the first script that the name is written in."""
        groups = (group for group in self.image.patient_name.split("=") if group.strip("^ "))
        return [*next(groups, "").split("^", 4), "", "", "", ""][:5]


def iso_date(dicom_date: str) -> str | None:
    return f"{dicom_date[:4]}-{dicom_date[4:6]}-{dicom_date[6:]}" if dicom_date else None
