"""The coded concepts in our results. 99PACSAI holds those that the standard lacks."""

from highdicom.sr import CodedConcept
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from pacsai.findings import Call, Label, ModelIdentity, Side, Zone
from pacsai.results.wording import NAMES

DCM, SCT = codes.DCM, codes.SCT
PRIVATE_SCHEME = "99PACSAI"

FINDINGS = {
    Label.PNEUMONIA: Code("233604007", "SCT", NAMES[Label.PNEUMONIA]),
    Label.COVID19: Code("840539006", "SCT", NAMES[Label.COVID19]),
    Label.CONTROL: Code("CONTROL", PRIVATE_SCHEME, NAMES[Label.CONTROL]),
}
CALLS = {Call.PRESENT: SCT.Present, Call.ABSENT: SCT.Absent, Call.UNDETERMINED: SCT.Undetermined}
SIDES = {Side.RIGHT: SCT.Right, Side.LEFT: SCT.Left}
ZONES = {Zone.UPPER: SCT.UpperZoneOfLung, Zone.MIDDLE: SCT.MiddleZoneOfLung, Zone.LOWER: SCT.LowerZoneOfLung}

CHEST_RADIOGRAPH = Code("399208008", "SCT", "Plain chest X-ray")
ENGLISH = Code("en", "RFC5646", "English")
QUALITATIVE_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
PRESENT_FROM = Code("PRESENT_FROM", PRIVATE_SCHEME, "Threshold: present from")
ABSENT_BELOW = Code("ABSENT_BELOW", PRIVATE_SCHEME, "Threshold: absent below")
OPAQUE_AREA = Code("OPAQUE_AREA", PRIVATE_SCHEME, "Opaque share of area")
NO_UNITS = Code("1", "UCUM", "no units")
PERCENT = Code("%", "UCUM", "percent")


def concept(code: Code) -> list[CodedConcept]:
    """The value of a code sequence."""
    return [CodedConcept.from_code(code)]


def device_uid(model: ModelIdentity) -> str:
    """One UID for each bundle, since the weights and thresholds are the observer."""
    return f"2.25.{int(model.digest[:32], 16)}"
