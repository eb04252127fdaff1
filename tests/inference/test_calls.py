import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pacsai.errors import BundleError
from pacsai.findings import Call, Label
from pacsai.inference.bundle import Bundle
from pacsai.inference.ensemble import decide, probabilities
from pacsai.inference.gate import handedness

logits = st.floats(-50, 50)


@pytest.fixture(scope="module")
def manifest():
    return Bundle.open().manifest


@given(logits, logits)
def test_calls_never_contradict_each_other_or_overstate_a_score(manifest, pneumonia_logit, covid_logit):
    scores = probabilities({Label.PNEUMONIA: pneumonia_logit, Label.COVID19: covid_logit}, manifest)
    findings = decide(scores, manifest.thresholds)
    pneumonia, covid, control = (findings[label].call for label in Label)
    assert scores[Label.COVID19] <= scores[Label.PNEUMONIA] == pytest.approx(1 - scores[Label.CONTROL])
    assert covid is not Call.PRESENT or pneumonia is Call.PRESENT
    assert (control is Call.PRESENT) == (pneumonia is covid is Call.ABSENT)
    assert (control is Call.ABSENT) == (Call.PRESENT in (pneumonia, covid))
    for finding in findings.values():
        assert finding.call is not Call.PRESENT or finding.probability >= finding.threshold - 1e-9
        assert finding.call is not Call.ABSENT or finding.probability <= finding.absent_below + 1e-9


def test_a_label_that_is_not_assessed_is_never_absent(manifest):
    findings = decide({Label.COVID19: 0.0}, manifest.thresholds)
    assert findings[Label.COVID19].call is Call.ABSENT
    for label in (Label.PNEUMONIA, Label.CONTROL):
        assert not findings[label].assessed and findings[label].call is Call.UNDETERMINED


def test_a_score_that_is_not_a_number_is_an_error(manifest):
    with pytest.raises(BundleError):
        probabilities({Label.PNEUMONIA: math.nan, Label.COVID19: 0.0}, manifest)


@pytest.mark.parametrize(
    ("looks_mirrored", "by_claim"),
    [
        (0.01, {None: False, False: False, True: None}),
        (0.3, {None: None, False: False, True: None}),
        (0.7, {None: None, False: None, True: None}),
        (0.99, {None: None, False: None, True: True}),
    ],
)
def test_sides_need_pixels_and_header_not_to_disagree(looks_mirrored, by_claim):
    assert {claim: handedness(looks_mirrored, claim) for claim in by_claim} == by_claim
