"""Fits a bundle's calibration, thresholds and novelty scale. Never reads the test split."""

import logging
from collections.abc import Collection

import numpy as np
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from pacsai.errors import PacsaiError
from pacsai.findings import Label
from pacsai.inference import novelty
from pacsai.inference.analyser import Analyser, Examination
from pacsai.inference.bundle import Appearance, Bundle, Calibration, Manifest, Thresholds
from pacsai.inference.ensemble import mean_logits, probabilities
from pacsai.training.data import FINDINGS, LUNGS, Data, load_mask
from pacsai.training.evaluation.examine import examine, opacity_in_lungs
from pacsai.training.evaluation.metrics import Array, dice, g_mean_threshold
from pacsai.training.tables import Row

log = logging.getLogger(__name__)

#: False alarms are costly, so "present" starts where this share of the negatives lies below.
SPECIFICITY = {Label.PNEUMONIA: 0.92, Label.COVID19: 0.97}
#: "Absent" ends where this share of the positives lies above.
SENSITIVITY = {Label.PNEUMONIA: 0.82, Label.COVID19: 0.85}
LEAST_OF_EACH_CLASS = 10
LEAST_OPACITY_DICE = 0.75
LEAST_USEFUL_AUC = 0.6


class CannotCalibrate(PacsaiError):
    pass


def calibrate(
    bundle: Bundle, data: Data, earlier: Manifest | None = None, without: Collection[str] = ()
) -> Manifest:
    """`earlier` has the same classifiers, and keeps its say wherever `data` cannot calibrate them.

    `without` names the sources that training left out, which must stay unseen here too.
    """
    analyser = Analyser(bundle)
    findings, lungs = (
        [row for row in data.rows(table, "validation") if row.source not in without]
        for table in (FINDINGS, LUNGS)
    )
    rows, logits, descriptions = [], [], []
    for row, result in examine(analyser, findings, "Calibrating"):
        if isinstance(result, Examination):
            rows.append(row)
            logits.append(mean_logits(result.opinions))
            descriptions.append(novelty.describe(result.opinions[0].crop))
    calibration, thresholds = {}, {}
    for label in SPECIFICITY:
        if any(label in member.labels for member in bundle.manifest.members):
            try:
                calibration[label] = _platt(*_known(rows, logits, label))
                if earlier and earlier.calibration:
                    _check_direction(calibration[label], earlier.calibration[label], label)
            except CannotCalibrate as reason:
                if not (earlier and earlier.calibration):
                    raise
                log.warning("%s Its calibration and thresholds stay as they were.", reason)
                calibration[label], thresholds[label] = earlier.calibration[label], earlier.thresholds[label]
    fitted = [label for label in calibration if label not in thresholds]
    if not fitted:
        raise CannotCalibrate(f"{data.location} can calibrate neither finding, for the reasons above.")
    manifest = bundle.manifest.model_copy(update={"calibration": calibration})
    scores = [probabilities(each, manifest) for each in logits]
    for label in fitted:
        thresholds[label] = _thresholds(*_known(rows, scores, label), label)
        _warn_if_useless(*_known(rows, logits, label), label)
    if pneumonia := thresholds.get(Label.PNEUMONIA):
        thresholds[Label.CONTROL] = Thresholds(
            present_from=round(1 - pneumonia.absent_below, 2),
            absent_below=round(1 - pneumonia.present_from, 2),
            g_mean=1 - pneumonia.g_mean,
        )
    outlined = [row for row in lungs if row.infection_mask]
    opaque_from = earlier.opaque_from if earlier and not outlined else _opaque_from(analyser, outlined)
    fits = {"thresholds": thresholds, "appearance": _appearance(np.array(descriptions))}
    return manifest.model_copy(update=fits | {"opaque_from": opaque_from})


def _known(rows: list[Row], values: list[dict[Label, float]], label: Label) -> tuple[Array, Array]:
    pairs = [(row.truth(label), value[label]) for row, value in zip(rows, values, strict=True)]
    truth, known = np.array([pair for pair in pairs if pair[0] is not None]).reshape(-1, 2).T
    if min(truth.sum(), (1 - truth).sum()) < LEAST_OF_EACH_CLASS:
        raise CannotCalibrate(
            f"Calibration needs at least {LEAST_OF_EACH_CLASS} analysable validation images with {label} and as "
            f"many without. There are {truth.sum():.0f} and {(1 - truth).sum():.0f}."
        )
    return truth, known


def _platt(truth: Array, logits: Array) -> Calibration:
    # Standardised, so that the penalty, which only guards against separable data, is the same for any network.
    spread = logits.std() + 1e-6
    fit = LogisticRegression(alpha=0.01).fit(logits[:, None] / spread, truth)
    return Calibration(slope=fit.coef_.item() / spread, intercept=fit.intercept_.item())


def _check_direction(fitted: Calibration, earlier: Calibration, label: Label) -> None:
    if fitted.slope * earlier.slope < 0:
        raise CannotCalibrate(
            f"Images with {label} score lower than those without, so a fit would reverse the calls. "
            "Check that 1 and 0 are not swapped."
        )


def _warn_if_useless(truth: Array, logits: Array, label: Label) -> None:
    """No error, since a run of a few steps is a fair way to try a recipe."""
    if (auc := roc_auc_score(truth, logits)) < LEAST_USEFUL_AUC:
        log.warning(
            "The %s score has a validation AUC of %.2f, where chance is 0.5. Do not rely on its calls or heatmap.",
            label,
            auc,
        )


def _thresholds(truth: Array, scores: Array, label: Label) -> Thresholds:
    specific = float(np.quantile(scores[truth == 0], SPECIFICITY[label]))
    sensitive = float(np.quantile(scores[truth == 1], 1 - SENSITIVITY[label]))
    # Where the classes lie far apart the two cross, and the gap between the classes is what is undetermined.
    low, high = sorted(round(float(np.clip(value, 0.01, 0.99)), 2) for value in (specific, sensitive))
    return Thresholds(present_from=high, absent_below=low, g_mean=g_mean_threshold(truth, scores))


def _appearance(descriptions: Array) -> Appearance:
    spread = EmpiricalCovariance().fit(descriptions)
    distances = np.log(spread.mahalanobis(descriptions) + 1e-9) / 2
    return Appearance(
        mean=spread.location_.tolist(),
        precision=spread.precision_.tolist(),
        log_distance_mean=distances.mean(),
        log_distance_deviation=distances.std() + 1e-6,
    )


def _opaque_from(analyser: Analyser, outlined: list[Row]) -> float | None:
    """The level that best matches the infection masks, or None if even that is not good enough to report."""
    levels, overlaps = np.arange(0.2, 0.75, 0.05), []
    for row, result in examine(analyser, outlined, "Fitting opacity"):
        if (
            row.infection_mask
            and isinstance(result, Examination)
            and (opacity := opacity_in_lungs(result)) is not None
        ):
            truth = load_mask(row.infection_mask, opacity.shape) > 0
            overlaps.append([dice(opacity >= level, truth) for level in levels])
    if not overlaps or (means := np.mean(overlaps, axis=0)).max() < LEAST_OPACITY_DICE:
        return None
    return round(float(levels[means.argmax()]), 2)
