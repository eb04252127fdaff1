"""Classification figures, with intervals from resampling patients.

Every figure is computed for all resamples at once, from a matrix of row weights. Calling scikit-learn once
for each resample gives the same numbers a hundred times more slowly.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

Array = NDArray[Any]
RESAMPLES = 1000


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f}–{self.high:.3f})"


def patient_weights(patients: Sequence[str] | Array) -> Array:
    """How often each row counts: once in the first line, and as its patient was drawn in each later one."""
    names, owner = np.unique(np.asarray(patients, str), return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    return np.vstack([np.ones(len(owner), np.float32), draws.astype(np.float32)[:, owner]])


def estimate(values: Array) -> Estimate | None:
    """None where the figure is undefined, such as an AUC with no positives."""
    if np.isnan(values[0]):
        return None
    return Estimate(float(values[0]), *np.nanpercentile(values, [2.5, 97.5]).tolist())


def mean(values: Array, patients: Sequence[str] | Array) -> Estimate | None:
    if not len(values):
        return None
    weights = patient_weights(patients)
    return estimate(weights @ np.asarray(values, np.float64) / weights.sum(axis=1))


def classification(truth: Array, scores: Array, called: Array, patients: Array) -> dict[str, Estimate | None]:
    weights, positive = patient_weights(patients), truth == 1
    tp, fp, fn, tn = (
        weights[:, case].sum(axis=1, dtype=np.float64)
        for case in (positive & called, ~positive & called, positive & ~called, ~positive & ~called)
    )
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    hits, alarms = (np.cumsum((weights * side)[:, order], axis=1)[:, ends] for side in (positive, ~positive))
    new_hits, new_alarms = np.diff(hits, prepend=0), np.diff(alarms, prepend=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        sensitivity, specificity = tp / (tp + fn), tn / (tn + fp)
        both_classes = np.where(np.isnan(sensitivity + specificity), np.nan, 1)
        figures = {
            "AUC": (new_alarms * (hits - new_hits / 2)).sum(axis=1) / ((tp + fn) * (tn + fp)),
            "Accuracy": (tp + tn) / (tp + fp + fn + tn),
            "Balanced accuracy": (sensitivity + specificity) / 2,
            "Average precision": both_classes
            * np.nansum(new_hits * hits / (hits + alarms), axis=1)
            / (tp + fn),
            "F1": both_classes * 2 * tp / (2 * tp + fp + fn),
            "Sensitivity": sensitivity,
            "Specificity": specificity,
        }
    return {name: estimate(values) for name, values in figures.items()}


def g_mean_threshold(truth: Array, scores: Array) -> float:
    """Afifi et al., equation 9."""
    false_rate, true_rate, thresholds = roc_curve(truth, scores)
    return min(1.0, float(thresholds[np.argmax(true_rate * (1 - false_rate))]))


def calibration_error(truth: Array, scores: Array, bins: int = 10) -> float:
    """The expected calibration error, over bins of equal width."""
    gaps = np.bincount(np.minimum(scores * bins, bins - 1).astype(int), weights=scores - truth)
    return float(np.abs(gaps).sum() / len(scores))


def dice(found: Array, truth: Array) -> float:
    return 2 * int(np.sum(found & truth)) / max(1, int(found.sum() + truth.sum()))
