import re
from itertools import product

import pytest

from pacsai.findings import Call, Correction, Finding
from pacsai.results import wording
from tests.results.readings import OPACITY, findings


@pytest.mark.parametrize(
    ("pneumonia", "covid19", "expected"),
    [
        (0.9, 0.1, "Pneumonia pattern"),
        (0.9, 0.7, "Pneumonia pattern with COVID-19 appearance"),
        (0.4, 0.1, "Pneumonia pattern undetermined"),
        (0.1, 0.1, "No pneumonia pattern"),
        (0.1, None, "No pneumonia pattern"),
        (0.1, 0.4, "COVID-19 appearance undetermined"),
        (None, 0.1, "No COVID-19 appearance; pneumonia not assessed"),
        (None, 0.9, "COVID-19 appearance"),
    ],
)
def test_headline(pneumonia, covid19, expected):
    assert wording.headline(findings(pneumonia, covid19)) == f"{expected}; other findings not assessed"


def test_no_report_reassures_or_diagnoses():
    for scores in product((None, 0.1, 0.4, 0.9), (0.1, 0.4, 0.9)):
        text = " ".join(wording.report_lines(findings(*scores), OPACITY, False, tuple(Correction)))
        assert not re.search(r"normal|clear|healthy|COVID-19(?! appearance)", text, re.IGNORECASE)
        assert wording.DISCLAIMER in text


@pytest.mark.parametrize(
    ("probability", "call", "expected"),
    [
        (0.9996, Call.PRESENT, "probability 0.99, present from 0.42"),
        (0.003, Call.ABSENT, "probability 0.003, present from 0.42"),
        (0.4212, Call.ABSENT, "probability 0.421, present from 0.424"),
        (0.8, Call.UNDETERMINED, "probability 0.80, present from 0.42, at odds with the other finding"),
    ],
)
def test_numbers_never_seem_to_contradict_the_call(probability, call, expected):
    assert wording.score_text(Finding(probability, 0.4243, 0.4243, call)) == expected
