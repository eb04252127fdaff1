"""The report's figures."""

from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import CalibrationDisplay
from sklearn.metrics import ConfusionMatrixDisplay, RocCurveDisplay

from pacsai.training.evaluation.figures import by_source
from pacsai.training.runs import Run


def row_of_axes(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((4.2 * count, 4), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _panels(cases: pd.DataFrame, axes: Sequence[Axes]) -> Iterator[tuple[pd.DataFrame, Axes]]:
    for (label, group), panel in zip(cases.groupby("label", sort=False), axes, strict=True):
        yield group, panel
        panel.set_title(str(label))


def roc(cases: pd.DataFrame) -> Figure:
    figure, axes = row_of_axes(cases["label"].nunique())
    for group, panel in _panels(cases, axes):
        for source, part in by_source(group):
            if part.truth.nunique() == 2:
                RocCurveDisplay.from_predictions(part.truth, part.score, name=source, ax=panel)
        panel.set(xlabel="1 − specificity", ylabel="Sensitivity")
    return figure


def confusion(cases: pd.DataFrame) -> Figure:
    figure, axes = row_of_axes(cases["label"].nunique())
    for group, panel in _panels(cases, axes):
        ConfusionMatrixDisplay.from_predictions(
            group.truth == 1,
            group.called,
            labels=[False, True],
            display_labels=["no", "yes"],
            ax=panel,
            cmap="Blues",
            colorbar=False,
        )
    return figure


def calibration(cases: pd.DataFrame) -> Figure:
    figure, axes = row_of_axes(cases["label"].nunique())
    for group, panel in _panels(cases, axes):
        CalibrationDisplay.from_predictions(
            group.truth, group.score, n_bins=10, strategy="uniform", name="Bundle", ax=panel
        )
        panel.set(xlabel="Probability", ylabel="Share that is positive")
    return figure


def losses(runs: Sequence[Run]) -> Figure:
    figure, axes = row_of_axes(len(runs))
    for run, panel in zip(runs, axes, strict=True):
        pd.DataFrame(run.history).plot(
            "epoch", ["training loss", "validation loss"], ax=panel, title=run.folder.name
        )
    return figure
