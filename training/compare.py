"""Tests whether evaluated bundles really differ."""

import contextlib
import io
import json
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from autorank import autorank, plot_stats
from matplotlib.figure import Figure
from scipy.stats import false_discovery_control, wilcoxon
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from pacsai.errors import PacsaiError
from pacsai.findings import Label
from pacsai.training.evaluate import PREDICTIONS
from pacsai.training.evaluation.figures import ALL, MICRO, Table
from pacsai.training.evaluation.report import Section, write_report

BLOCKS = 10
SUMMARY = ("AUC", "Balanced accuracy", "Average precision", "F1")


def compare(folders: Sequence[Path], out: Path) -> list[Section]:
    """Evaluations of bundles with one name are repeats of one recipe, and are averaged.

    The rank tests need independent blocks, so the test patients are cut into disjoint groups. Checkpoints
    of one run, which the paper uses as blocks, are not independent.
    """
    reports: dict[str, list[dict[str, Table]]] = {}
    predictions: dict[str, list[pd.DataFrame]] = {}
    for folder in folders:
        if not (folder / PREDICTIONS).is_file():
            raise PacsaiError(f"{folder} was not written by `pacsai evaluate`.")
        report = json.loads((folder / "report.json").read_bytes())
        reports.setdefault(name := report["facts"]["Bundle"], []).append(report["tables"])
        predictions.setdefault(name, []).append(
            pd.read_csv(folder / PREDICTIONS, index_col="image", dtype={"patient": str})
        )
    if len(reports) < 2:
        raise PacsaiError(
            "Give evaluations of at least two bundles with different names (`pacsai export --name`)."
        )
    blocks = block_aucs(predictions)
    sections = [
        Section(label, "Mean ± deviation over repeats.", _summary(reports, label))
        for label in [*Label, MICRO]
    ]
    sections.append(
        Section("Wilcoxon", f"Mean AUC over labels, paired over {BLOCKS} groups of patients.", _pairs(blocks))
    )
    if len(reports) > 2:
        sections.append(_friedman(blocks))
    write_report(
        out, "Comparison", {name: f"{len(runs)} evaluated" for name, runs in reports.items()}, sections
    )
    return sections


def block_aucs(predictions: dict[str, list[pd.DataFrame]]) -> pd.DataFrame:
    """The mean AUC over the labels that all bundles assess, for each block and name."""
    frames = [frame for repeats in predictions.values() for frame in repeats]
    if any(not frame.index.equals(frames[0].index) for frame in frames):
        raise PacsaiError("These evaluations were made on different images, so they cannot be paired.")
    labels = [str(label) for label in Label if all(frame[str(label)].notna().any() for frame in frames)]
    common = frames[0][np.all([frame["refusal"].isna() for frame in frames], axis=0)]
    strata = common["covid19 truth"].fillna(0) * 2 + common["pneumonia truth"].fillna(0)
    too_few = PacsaiError(f"There are too few patients of each class to form {BLOCKS} groups.")
    if min(common["patient"].nunique(), strata.value_counts().max()) < BLOCKS:
        raise too_few
    folds = StratifiedGroupKFold(BLOCKS, shuffle=True, random_state=0).split(
        common, strata, common["patient"]
    )
    aucs = []
    for _, members in folds:
        truths = {label: common.iloc[members][f"{label} truth"].dropna() for label in labels}
        usable = {label: truth for label, truth in truths.items() if truth.nunique() == 2}
        if not usable:
            raise too_few
        aucs.append(
            {
                name: np.mean(
                    [roc_auc_score(t, f.loc[t.index, label]) for f in repeats for label, t in usable.items()]
                )
                for name, repeats in predictions.items()
            }
        )
    return pd.DataFrame(aucs)


def _summary(reports: dict[str, list[dict[str, Table]]], label: str) -> Table:
    table: Table = {}
    for name, repeats in reports.items():
        for figure in SUMMARY:
            if values := [
                cell[0] for tables in repeats if label in tables and (cell := tables[label][ALL][figure])
            ]:
                spread = f" ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else ""
                table.setdefault(name, {})[figure] = f"{np.mean(values):.3f}{spread}"
    return table


def _pairs(blocks: pd.DataFrame) -> Table:
    differences = {f"{a} − {b}": blocks[a] - blocks[b] for a, b in combinations(blocks, 2)}
    p_values = [float(wilcoxon(gap).pvalue) if gap.any() else 1.0 for gap in differences.values()]
    return {
        name: {"Difference": float(gap.mean()), "p": p, "p, Benjamini–Hochberg": float(adjusted)}
        for (name, gap), p, adjusted in zip(
            differences.items(), p_values, false_discovery_control(p_values), strict=True
        )
    }


def _friedman(blocks: pd.DataFrame) -> Section:
    # autorank prints its working.
    with contextlib.redirect_stdout(io.StringIO()):
        result = autorank(blocks, force_mode="nonparametric")
    figure = Figure((8, 1.5 + 0.3 * len(blocks.columns)))
    plot_stats(result, allow_insignificant=True, ax=figure.add_axes((0.1, 0, 0.8, 1)))
    return Section(
        "Friedman and Nemenyi",
        f"Friedman p = {result.pvalue:.3g}. Where that is under 0.05, mean ranks more than {result.cd:.2f} apart differ.",
        {
            str(name): {"Mean rank": float(rank)}
            for name, rank in result.rankdf["meanrank"].sort_values().items()
        },
        figure,
    )
