"""Occlusion maps: which parts of a picture does a bundle's score rest on?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from captum.attr import Occlusion
from matplotlib.figure import Figure
from rich.progress import track
from torch import Tensor

from pacsai.errors import PacsaiError, Refusal
from pacsai.findings import Label
from pacsai.inference.analyser import Analyser, Examination
from pacsai.inference.bundle import Bundle
from pacsai.inference.ensemble import mean_logits, probabilities
from pacsai.inference.geometry import resize
from pacsai.inference.maps import Map
from pacsai.inference.preprocess import CROP_SIDE, classifier_input
from pacsai.training.data import load_picture
from pacsai.training.evaluation.figures import Table
from pacsai.training.evaluation.plots import row_of_axes
from pacsai.training.evaluation.report import Section, write_report

WINDOW, STRIDE = 15, 8


def explain(
    images: Sequence[Path],
    bundles: Sequence[Bundle],
    label: Label,
    out: Path,
    window: int = WINDOW,
    stride: int = STRIDE,
) -> list[Section]:
    """Bundles trained on raw, localised and segmented input, side by side, give the paper's comparison."""
    if unable := [bundle.identity.name for bundle in bundles if label not in bundle.manifest.calibration]:
        raise PacsaiError(f"{unable[0]} has no {label} score to explain.")
    analysers = [Analyser(bundle) for bundle in bundles]
    sections = [
        _explain(path, analysers, label, window, stride)
        for path in track(images, "Occluding", transient=True)
    ]
    facts = {
        "Label": str(label),
        "Occlusion": f"{window}×{window}, stride {stride}, on the {CROP_SIDE} px crop",
    }
    write_report(out, "Occlusion", facts, sections)
    return sections


def _explain(path: Path, analysers: Sequence[Analyser], label: Label, window: int, stride: int) -> Section:
    figure: Figure
    figure, axes = row_of_axes(len(analysers))
    table: Table = {}
    for analyser, panel in zip(analysers, axes, strict=True):
        manifest = analyser.bundle.manifest
        name = f"{manifest.name} ({manifest.members[0].framing})"
        panel.set_title(name)
        panel.set_axis_off()
        (examination,) = analyser.examine([load_picture(path)])
        if isinstance(examination, Refusal):
            table[name] = {"Not analysed": examination.message}
            continue
        crop, drops = examination.opinions[0].crop, occlusion(analyser, examination, label, window, stride)
        weight, reach = np.abs(drops), float(np.abs(drops).max()) + 1e-9
        panel.imshow(crop.picture, cmap="gray")
        shown = panel.imshow(
            drops, cmap="coolwarm", vmin=-reach, vmax=reach, alpha=0.8 * np.sqrt(weight / reach)
        )
        figure.colorbar(shown, ax=panel, label="Fall of the logit when hidden", shrink=0.7)
        table[name] = {
            "Probability": probabilities(mean_logits(examination.opinions), manifest)[label],
            "Attribution outside the lungs": float(weight[crop.lungs < 128].sum() / (weight.sum() + 1e-9)),
        }
    return Section(str(path), table=table, figure=figure)


def occlusion(analyser: Analyser, examination: Examination, label: Label, window: int, stride: int) -> Map:
    """Captum slides the window; the served int8 graphs do the scoring, many times faster than torch."""
    opinions = examination.opinions
    wholes = [
        classifier_input(o.crop, o.member.size, o.member.normalisation, o.member.framing) for o in opinions
    ]
    unhidden = mean_logits(opinions)[label]

    def logit(visible: Map) -> float:
        altered = [whole * resize(visible, *whole.shape[1:]) for whole in wholes]
        if all(np.array_equal(*pair) for pair in zip(altered, wholes, strict=True)):
            # About half of all windows fall on background that is already blank.
            return unhidden
        sessions = (session for _, session in analyser.ensemble.members)
        changed = [replace(o, outputs=s([x])[0]) for o, s, x in zip(opinions, sessions, altered, strict=True)]
        return mean_logits(changed)[label]

    def forward(masks: Tensor) -> Tensor:
        return torch.tensor([logit(mask[0]) for mask in masks.numpy()])

    everything = torch.ones(1, 1, CROP_SIDE, CROP_SIDE)
    drops = Occlusion(forward).attribute(everything, (1, window, window), (1, stride, stride))
    return np.asarray(drops[0, 0].numpy(), np.float32)
