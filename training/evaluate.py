"""Measures a bundle on one split, through the serving code."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from pacsai.errors import PacsaiError
from pacsai.inference.analyser import Analyser
from pacsai.inference.bundle import Bundle
from pacsai.inference.runtime import load
from pacsai.training.data import FINDINGS, LUNGS, NOT_FRONTAL, Data
from pacsai.training.evaluation import audits, figures, plots
from pacsai.training.evaluation.predictions import predict
from pacsai.training.evaluation.report import Section, write_report
from pacsai.training.runs import Run

PREDICTIONS = "predictions.csv"


def evaluate(
    bundle: Bundle,
    data: Data,
    out: Path,
    split: str = "test",
    runs: Sequence[Run] = (),
    audit: bool = False,
    held_out: Mapping[str, Bundle] | None = None,
) -> list[Section]:
    """`runs` add their loss plots. `held_out` maps a source to a bundle that was trained without it."""
    rows = data.rows(FINDINGS, split)
    if not rows:
        raise PacsaiError(f"{data.location} has no {split} rows.")
    analyser, thresholds = Analyser(bundle), bundle.manifest.thresholds
    chests = predict(analyser, rows)
    if (chests["refusal"] != "").all():
        raise PacsaiError(f"Every image was refused: {', '.join(chests['refusal'].unique())}.")
    cases = figures.judged(chests, thresholds)
    outlined = predict(analyser, data.rows(LUNGS, split), "Outlining")
    others = predict(analyser, data.rows(NOT_FRONTAL, split), "Gating")

    sections = [
        Section(
            "Default calls",
            "Shares of all images, refused ones included.",
            figures.calls(chests, list(thresholds)),
        )
    ]
    if len(cases):
        at_g_mean = "At the G-mean thresholds chosen on validation. F1 is the positive class's."
        sections += [Section(name, at_g_mean, table) for name, table in figures.classification(cases).items()]
        sections += [
            Section("Members", "The AUC of each member alone.", figures.members(chests)),
            Section("ROC", figure=plots.roc(cases)),
            Section("Confusion", at_g_mean, figure=plots.confusion(cases)),
            Section("Calibration", figure=plots.calibration(cases)),
        ]
    sections += [
        Section(
            "Masks", "Means over analysed images. The peak is the heatmap's.", figures.overlaps(outlined)
        ),
        Section("Gate", "", figures.refusals({"frontal chests": chests, "other pictures": others})),
        Section("Loss", figure=plots.losses(runs) if runs else None),
        Section("Time", f"The median for one image on this {analyser.device}.", _times(analyser)),
        Section(
            "Unseen sources",
            "Every image of a source, by a bundle trained without it.",
            _unseen(data, held_out or {}),
        ),
    ]
    if audit:
        sections += [
            Section(
                "Stability",
                "How far probabilities move under changes that mean nothing.",
                audits.stability(analyser, rows),
            ),
            Section(
                "Shortcuts",
                "What boosted trees reach on a thumbnail without the lungs. Above 0.5, the data gives the label away.",
                audits.shortcuts(data, data.rows(FINDINGS, "train"), rows),
            ),
        ]
    identity = bundle.identity
    facts = {"Bundle": identity.name, "Version": identity.version, "Hash": identity.digest, "Split": split}
    write_report(out, f"Evaluation of {identity.name} {identity.version}", facts, sections)
    _as_text(chests).to_csv(out / PREDICTIONS, index=False)
    return sections


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Keeps a spreadsheet from running a patient id as a formula."""
    names = ["image", "patient", "source"]
    return frame.assign(**{name: frame[name].str.replace(r"^(?=[=+\-@])", "'", regex=True) for name in names})


def _unseen(data: Data, held_out: Mapping[str, Bundle]) -> figures.Table:
    table = {}
    for source, bundle in held_out.items():
        if not (rows := [row for row in data.rows(FINDINGS) if row.source == source]):
            raise PacsaiError(f"{data.location} has no source {source!r}.")
        table[source] = figures.call_shares(
            predict(Analyser(bundle), rows, source), list(bundle.manifest.thresholds)
        )
    return table


def _times(analyser: Analyser) -> figures.Table:
    table = {}
    for network in analyser.bundle.manifest.networks:
        session, seconds = load(analyser.bundle, network, analyser.device), []
        for _ in range(15):
            started = time.perf_counter()
            session([np.zeros((1, network.size, network.size), np.float32)])
            seconds.append(time.perf_counter() - started)
        table[network.file] = {
            "Network": network.architecture,
            "Input": network.size,
            "ms": f"{median(seconds) * 1000:.1f}",
        }
    return table
