"""Every sentence that a person reads about a result, wherever it is shown.

Control is not normal, so nothing here says "normal" or "clear". COVID-19 is an appearance, not a diagnosis.
"""

from collections.abc import Mapping, Sequence
from decimal import ROUND_FLOOR, Decimal

from pacsai.findings import Call, Correction, Finding, Label, LungOpacity, ModelIdentity, Side, Zone

Findings = Mapping[Label, Finding]
Opacity = Mapping[Side, LungOpacity]

DISCLAIMER = "AI result, not for diagnosis"
RESEARCH_ONLY = "Research software, not a medical device"
NOT_ANALYSED = "Not analysed"
NOT_NEGATIVE = "This is not a negative result: no finding was assessed."
OTHER_FINDINGS = "Other findings not assessed"
SIDES_WITHHELD = "Right and left could not be told apart, so sides are withheld."

NAMES = {
    Label.PNEUMONIA: "Pneumonia pattern",
    Label.COVID19: "COVID-19 appearance",
    Label.CONTROL: "Neither pattern",
}
#: Control only restates these two, and "control: present" would read as a finding.
SHOWN = (Label.PNEUMONIA, Label.COVID19)

HEATMAP_CAPTIONS = {
    Call.PRESENT: "Where the model sees evidence",
    Call.UNDETERMINED: "Where the model sees evidence (inconclusive)",
    Call.ABSENT: "Where the model sees evidence (too little to call)",
}


def overall_call(findings: Findings) -> Call:
    """The most worrying call among the labels that were assessed."""
    calls = {findings[label].call for label in SHOWN if findings[label].assessed}
    if Call.PRESENT in calls:
        return Call.PRESENT
    return Call.ABSENT if calls == {Call.ABSENT} else Call.UNDETERMINED


def impression(findings: Findings) -> str:
    pneumonia, covid19 = (findings[label] for label in SHOWN)
    if pneumonia.call is Call.PRESENT:
        return "Pneumonia pattern" + (" with COVID-19 appearance" if covid19.call is Call.PRESENT else "")
    if covid19.call is Call.PRESENT:
        return "COVID-19 appearance"
    if not pneumonia.assessed:
        known = (
            "No COVID-19 appearance" if covid19.call is Call.ABSENT else "COVID-19 appearance undetermined"
        )
        return f"{known}; pneumonia not assessed"
    if pneumonia.call is Call.UNDETERMINED:
        return "Pneumonia pattern undetermined"
    return (
        "No pneumonia pattern"
        if overall_call(findings) is Call.ABSENT
        else "COVID-19 appearance undetermined"
    )


def headline(findings: Findings) -> str:
    return f"{impression(findings)}; {OTHER_FINDINGS.lower()}"


def call_text(finding: Finding) -> str:
    return finding.call.value if finding.assessed else "not assessed"


def number(value: float, *others: float | None) -> str:
    """Two decimals, or more where that tells it from 0 and `others`. Rounded down: 0.999 is not 1.00."""

    def floor(each: float, places: int) -> Decimal:
        return Decimal(f"{each:.9f}").quantize(Decimal(10) ** -places, ROUND_FLOOR)

    rivals = [other for other in (*others, 0.0) if other is not None and other != value]
    places = next((n for n in (2, 3) if all(floor(value, n) != floor(other, n) for other in rivals)), 4)
    return "<0.0001" if 0 < value < 0.0001 else str(floor(value, places))


def score_parts(finding: Finding) -> list[str]:
    if finding.probability is None or finding.threshold is None:
        return []
    parts = [
        f"probability {number(finding.probability, finding.threshold, finding.absent_below)}",
        f"present from {number(finding.threshold, finding.probability)}",
    ]
    if finding.absent_below is not None and finding.absent_below < finding.threshold:
        parts.append(f"absent below {number(finding.absent_below, finding.probability)}")
    beyond = finding.probability >= finding.threshold or finding.probability < (finding.absent_below or 0)
    if finding.call is Call.UNDETERMINED and beyond:
        parts.append("at odds with the other finding")
    return parts


def score_text(finding: Finding) -> str:
    return ", ".join(score_parts(finding))


def finding_line(label: Label, finding: Finding) -> str:
    line = f"{NAMES[label]}: {call_text(finding)}"
    return f"{line} ({score_text(finding)})" if finding.assessed else line


def lung_name(side: Side, sides_known: bool) -> str:
    return f"{side.name.capitalize()} lung" if sides_known else f"Lung {'AB'[side - 1]}"


def opacity_lines(opacity: Opacity | None, sides_known: bool) -> list[str]:
    return [
        f"{lung_name(side, sides_known)}: opacity in {lung.whole:.0%} of its area ("
        + ", ".join(f"{zone} {lung.zones[zone]:.0%}" for zone in Zone)
        + ")"
        for side, lung in sorted((opacity or {}).items())
    ]


def notes(corrections: Sequence[Correction], sides_known: bool) -> list[str]:
    faults = " and ".join(filter(None, (", ".join(corrections[:-1]), *corrections[-1:])))
    corrected = [f"The image was {faults}; this was corrected for scoring."]
    return (corrected if corrections else []) + ([] if sides_known else [SIDES_WITHHELD])


def model_line(model: ModelIdentity) -> str:
    return f"{model.name} {model.version} ({model.digest[:12]})"


def not_analysed(reason: str) -> str:
    return f"{NOT_ANALYSED}. {reason} {NOT_NEGATIVE}"


def report_lines(
    findings: Findings,
    opacity: Opacity | None = None,
    sides_known: bool = True,
    corrections: Sequence[Correction] = (),
) -> list[str]:
    return [
        headline(findings),
        *(finding_line(label, findings[label]) for label in SHOWN),
        *opacity_lines(opacity, sides_known),
        *notes(corrections, sides_known),
        DISCLAIMER,
    ]
