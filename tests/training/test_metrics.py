import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from pacsai.training.evaluation import metrics


@settings(max_examples=25)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 8)), max_size=40))
def test_figures_equal_scikit_learns(cases):
    truth, scores = np.array([(True, 5), (False, 5), *cases], float).T
    called = scores >= 4
    found = metrics.classification(truth, scores, called, np.arange(len(truth)))
    assert {name: estimate.value for name, estimate in found.items()} == pytest.approx(
        {
            "AUC": reference.roc_auc_score(truth, scores),
            "Accuracy": reference.accuracy_score(truth, called),
            "Balanced accuracy": reference.balanced_accuracy_score(truth, called),
            "Average precision": reference.average_precision_score(truth, scores),
            "F1": reference.f1_score(truth, called),
            "Sensitivity": reference.recall_score(truth, called),
            "Specificity": reference.recall_score(truth, called, pos_label=0),
        },
        abs=1e-6,
    )


def test_more_images_of_the_same_patients_do_not_narrow_an_interval():
    values, patients = np.arange(30) % 2, np.arange(30)
    once = metrics.mean(values, patients)
    assert once.low < 0.4 < 0.6 < once.high
    assert metrics.mean(np.tile(values, 10), np.tile(patients, 10)) == pytest.approx(once)


def test_an_auc_without_negatives_is_undefined():
    found = metrics.classification(
        np.ones(3), np.array([0.1, 0.6, 0.9]), np.array([False, True, True]), np.arange(3)
    )
    assert found["AUC"] is found["Specificity"] is found["F1"] is None
    assert found["Sensitivity"].value == pytest.approx(2 / 3)


def test_the_g_mean_threshold_and_the_calibration_error():
    truth, scores = np.array([0, 0, 0, 1, 0, 1, 1]), np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7])
    assert metrics.g_mean_threshold(truth, scores) == 0.4
    assert metrics.calibration_error(
        np.array([1, 0, 0, 0]), np.array([0.95, 0.95, 0.05, 0.05])
    ) == pytest.approx(0.25)
