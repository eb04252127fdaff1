import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pacsai.monitoring.agreement import Agreement, Case, at_thresholds
from pacsai.monitoring.drift import MINIMUM, WINDOW, Sample, assess
from pacsai.monitoring.proportion import Proportion
from pacsai.monitoring.shadow import Pair, compare


@pytest.mark.parametrize(
    ("count", "total", "interval"),
    # From statsmodels' proportion_confint(method="wilson").
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611)), (29, 29, (0.8830, 1))],
)
def test_intervals_are_wilsons(count, total, interval):
    assert Proportion(count, total).interval == pytest.approx(interval, abs=1e-4)


def test_abstaining_lowers_sensitivity_and_leaves_predictive_values_alone():
    calls = {("present", True): 6, ("undetermined", True): 3, ("absent", True): 1, ("present", False): 2}
    calls |= {("absent", False): 17, ("undetermined", False): 1}
    agreement = Agreement.of([Case(0.5, *kind) for kind, count in calls.items() for _ in range(count)])
    assert (agreement.sensitivity, agreement.specificity) == (Proportion(6, 10), Proportion(17, 20))
    assert agreement.positive_predictive_value == Proportion(6, 8)
    assert agreement.negative_predictive_value == Proportion(17, 18)


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans())), st.floats(0, 1))
def test_another_threshold_is_the_same_as_calling_each_case_again(scored, threshold):
    cases = [Case(score, "present" if score >= threshold else "absent", seen) for score, seen in scored]
    assert at_thresholds(cases, [threshold])[threshold] == Agreement.of(cases)


def test_a_shadow_that_refuses_an_image_has_missed_it():
    comparison = compare(
        [
            Pair(1, 0.9, "present", None, None, True),
            Pair(2, 0.9, "present", 0.8, "present", True),
            Pair(3, 0.1, "absent", 0.7, "present", None),
        ]
    )
    assert comparison.same == Proportion(1, 3) and [pair.image_id for pair in comparison.differing] == [1, 3]
    assert (comparison.active.sensitivity, comparison.shadow.sensitivity) == (
        Proportion(2, 2),
        Proportion(1, 2),
    )


def images(chance, count, sick=0.15, refused=0.03, novelty=0.0, squeeze=1.0):
    def image():
        if chance.random() < refused:
            return Sample(None, None, None)
        score = chance.betavariate(6, 2) if chance.random() < sick else squeeze * chance.betavariate(1, 8)
        return Sample(score, "present" if score >= 0.5 else "absent", chance.gauss(novelty))

    return [image() for _ in range(count)]


def test_steady_devices_raise_no_alert_however_often_they_are_checked():
    chance = random.Random(0)
    for _ in range(40):
        baseline, later = images(chance, WINDOW), images(chance, 500)
        assert not any(assess(baseline, later[:end][-WINDOW:]).alerts for end in range(0, 501, 10))


@pytest.mark.parametrize(
    ("shift", "alert"),
    [
        ({"novelty": 1.3}, "distance from the training data has changed"),
        ({"novelty": 3}, "unlike the training data"),
        ({"squeeze": 0.1}, "distribution of scores"),
        ({"sick": 0.7}, "positive rate"),
        ({"refused": 0.4}, "refusal rate"),
        ({"refused": 1}, "refusal rate"),
    ],
)
def test_a_shifted_device_raises_the_alert_that_names_the_shift(shift, alert):
    chance = random.Random(1)
    for _ in range(10):
        assert alert in " ".join(assess(images(chance, WINDOW), images(chance, WINDOW, **shift)).alerts)


def test_it_is_quiet_until_there_are_enough_images():
    chance = random.Random(2)
    odd = images(chance, WINDOW, sick=1, refused=0, novelty=9)
    assert not assess(None, odd[: MINIMUM - 1]).alerts
    assert not assess(images(chance, WINDOW), odd[: MINIMUM - 1]).alerts
    assert assess(None, odd[:MINIMUM]).alerts == assess(odd, []).alerts != []
