"""Runs the classifiers on lung crops, and turns their logits into probabilities and calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from pacsai.errors import BundleError
from pacsai.findings import Call, Finding, Label
from pacsai.inference.bundle import Manifest, Member, Thresholds
from pacsai.inference.geometry import Grey
from pacsai.inference.preprocess import LungCrop, classifier_input, crop_box, sigmoid
from pacsai.inference.runtime import Outputs, Session

NOT_ASSESSED = Finding(None, None, None, Call.UNDETERMINED)


@dataclass(frozen=True, eq=False)
class Opinion:
    """What one member makes of one picture. Its maps cover `crop`."""

    member: Member
    crop: LungCrop
    outputs: Outputs

    @property
    def logits(self) -> dict[Label, float]:
        return dict(zip(self.member.labels, self.outputs["logits"].tolist(), strict=True))


@dataclass(frozen=True)
class Ensemble:
    members: Sequence[tuple[Member, Session]]

    def consult(self, pictures: Sequence[Grey], masks: Sequence[Grey]) -> list[tuple[Opinion, ...]]:
        """Every member's opinion of each picture."""
        crops = {
            framing: [
                LungCrop.cut(*case, crop_box(case[1], framing)) for case in zip(pictures, masks, strict=True)
            ]
            for framing in {member.framing for member, _ in self.members}
        }
        inputs = {
            (size, normalisation, framing): [
                classifier_input(c, size, normalisation, framing) for c in crops[framing]
            ]
            for size, normalisation, framing in {
                (m.size, m.normalisation, m.framing) for m, _ in self.members
            }
        }
        by_member = []
        for member, session in self.members:
            outputs = session(inputs[member.size, member.normalisation, member.framing])
            by_member.append(
                [Opinion(member, *case) for case in zip(crops[member.framing], outputs, strict=True)]
            )
        return list(zip(*by_member, strict=True))


def mean_logits(opinions: Sequence[Opinion]) -> dict[Label, float]:
    given = [opinion.logits for opinion in opinions]
    labels = [label for label in Label if any(label in logits for logits in given)]
    return {label: fmean(logits[label] for logits in given if label in logits) for label in labels}


def probabilities(logits: Mapping[Label, float], manifest: Manifest) -> dict[Label, float]:
    """A COVID-19 appearance is a kind of pneumonia and control is its absence, and the numbers say so too."""
    scores = {
        label: sigmoid(fit.slope * logits[label] + fit.intercept)
        for label, fit in manifest.calibration.items()
    }
    if not all(0 <= score <= 1 for score in scores.values()):
        # NaN compares as under every threshold, and would pass for a result.
        raise BundleError("A classifier gave a score that is not a number.")
    if Label.PNEUMONIA in scores:
        scores = {label: min(score, scores[Label.PNEUMONIA]) for label, score in scores.items()}
        scores[Label.CONTROL] = 1 - scores[Label.PNEUMONIA]
    return scores


def decide(scores: Mapping[Label, float], thresholds: Mapping[Label, Thresholds]) -> dict[Label, Finding]:
    def by_threshold(label: Label) -> Call:
        if label not in scores:
            return Call.UNDETERMINED
        if scores[label] >= thresholds[label].present_from:
            return Call.PRESENT
        return Call.ABSENT if scores[label] < thresholds[label].absent_below else Call.UNDETERMINED

    pneumonia, covid = by_threshold(Label.PNEUMONIA), by_threshold(Label.COVID19)
    if covid is Call.PRESENT and pneumonia is not Call.PRESENT and Label.PNEUMONIA in scores:
        # A radiograph shows COVID-19 only as pneumonia.
        covid = Call.UNDETERMINED
    if pneumonia is Call.PRESENT:
        control = Call.ABSENT
    else:
        control = Call.PRESENT if pneumonia is covid is Call.ABSENT else Call.UNDETERMINED
    return {
        label: Finding(scores[label], thresholds[label].present_from, thresholds[label].absent_below, call)
        if label in scores
        else NOT_ASSESSED
        for label, call in ((Label.PNEUMONIA, pneumonia), (Label.COVID19, covid), (Label.CONTROL, control))
    }
