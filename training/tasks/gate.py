"""Learning the gate.

Nearly all real negatives come from one source. Frontal chests of that source are therefore drawn often,
and further negatives are cut from chests of every source, so that the source says little about the view.
"""

from dataclasses import astuple

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from pacsai.inference.geometry import Box, Grey, Pose, resize
from pacsai.inference.preprocess import View, content_box, whole_input
from pacsai.training.augment import augment, reframe
from pacsai.training.data import FINDINGS, LUNGS, NOT_FRONTAL, balancing_weights, load_mask, load_picture
from pacsai.training.networks.backbone import Tensors
from pacsai.training.networks.gate import Gate
from pacsai.training.tables import Row
from pacsai.training.tasks.base import Sample, Task

VIEWS = list(View)
#: Shares of the draws. Chests with a lung mask are the ones that get cut.
SHARES = {"chest": 0.40, "masked chest": 0.24, View.LATERAL: 0.09, View.OTHER: 0.27}


def view_of(row: Row) -> View:
    shows = row.cells.get("shows", View.FRONTAL)
    return View(shows) if shows in VIEWS else View.OTHER


def _kind(row: Row) -> str:
    if view_of(row) is not View.FRONTAL:
        return view_of(row)
    return "masked chest" if row.lung_mask else "chest"


class GateTask(Task):
    network = Gate

    def rows(self, split: str) -> list[Row]:
        return [
            row
            for table in (FINDINGS, LUNGS, NOT_FRONTAL)
            for row in self.data.rows(table, split, self.recipe)
        ]

    def weights(self, rows: list[Row]) -> list[float]:
        weights = {}
        for kind, share in SHARES.items():
            alike = [row for row in rows if _kind(row) == kind]
            by_source = balancing_weights(alike, lambda row: row.source, power=0.6)
            weights.update({row: share * weight for row, weight in zip(alike, by_source, strict=True)})
        return [weights[row] for row in rows]

    def sample(self, row: Row, rng: Generator, training: bool) -> Sample:
        picture, view = load_picture(row.image), view_of(row)
        if row.lung_mask:
            picture, view = _cut(picture, load_mask(row.lung_mask, picture.shape), rng)
        elif training and view is View.OTHER and rng.random() < 0.1:
            picture = _pattern(rng)
        elif training and view is not View.FRONTAL:
            reach = 0.2 if view is View.OTHER else 0.12
            picture = picture[
                Box(*rng.uniform(0, reach, 2), *rng.uniform(1 - reach, 1, 2)).slices(picture.shape)
            ]
        if training:
            side = self.recipe.size * 3 // 2
            (picture,) = augment(
                resize(picture, side, side),
                [],
                self.recipe.augmentation,
                rng,
                flip=False,
                restyled=self.recipe.restyled,
            )
        # Most real pictures are the right way up, and those must be judged best.
        pose = Pose(int(rng.integers(4)) if rng.random() < 0.45 else 0, rng.random() < 0.35)
        inverted = rng.random() < 0.25
        picture = pose.apply(255 - picture if inverted else picture)
        if training and rng.random() < 0.25:
            (picture,) = reframe([picture], rng)
        frame = Box() if training and rng.random() < 0.2 else content_box(picture)
        return {
            "input": whole_input(picture, frame, self.recipe.size),
            "view": VIEWS.index(view),
            "turns": pose.quarter_turns,
            "mirrored": np.array([pose.mirrored], np.float32),
            "inverted": np.array([inverted], np.float32),
        }

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        chest = batch["view"] <= VIEWS.index(View.CUT_OFF)
        pose = F.cross_entropy(outputs["turns"], batch["turns"], reduction="none") + sum(
            F.binary_cross_entropy_with_logits(outputs[name], batch[name], reduction="none")[:, 0]
            for name in ("mirrored", "inverted")
        )
        return F.cross_entropy(outputs["view"], batch["view"], label_smoothing=0.02) + (pose * chest).mean()

    def metrics(self, outputs: Tensors, batch: Tensors) -> dict[str, float]:
        frontal = batch["view"] == 0
        right = {name: outputs[name].argmax(1) == batch[name] for name in ("view", "turns")}
        right |= {name: ((outputs[name] > 0) == batch[name])[:, 0] for name in ("mirrored", "inverted")}
        scores = {name: hits[frontal].float().mean().item() for name, hits in right.items()}
        return scores | {"others refused": (outputs["view"].argmax(1) != 0)[~frontal].float().mean().item()}


def _cut(picture: Grey, lungs: Grey, rng: Generator) -> tuple[Grey, View]:
    """A tight but whole chest, a chest that has lost part of its lungs, or a detail that is no chest at all."""
    box, chance = np.array(astuple(Box.around(lungs))), rng.random()
    if chance < 0.15:
        corner, side = rng.uniform(0, 0.7, 2), rng.uniform(0.18, 0.3)
        return picture[Box(*corner, *(corner + side)).slices(picture.shape)], View.OTHER
    edges = box + rng.random(4) ** 2 * (np.array(astuple(Box())) - box)
    if chance < 0.45:
        return picture[Box(*edges).slices(picture.shape)], View.FRONTAL
    edge = int(rng.integers(4))
    # Move one edge inwards until it has passed this share of the lungs' area.
    lost = rng.uniform(0.18, 0.55)
    area = np.cumsum(lungs.sum(axis=edge % 2, dtype=np.int64))
    edges[edge] = np.searchsorted(area, area[-1] * (lost if edge < 2 else 1 - lost)) / len(area)
    return picture[Box(*edges).slices(picture.shape)], View.CUT_OFF


def _pattern(rng: Generator) -> Grey:
    """Calibration patterns, blanks, noise and scanned pages, which a PACS also holds."""
    cells = rng.integers(0, 256, rng.choice([1, 2, 4, 8, 16, 64, 192], 2).tolist(), np.uint8)
    picture = cv2.resize(
        cells, (192, 192), interpolation=int(rng.choice([cv2.INTER_NEAREST, cv2.INTER_CUBIC]))
    )
    if rng.random() < 0.3:
        picture[:] = rng.choice([0, 255])
        for y in range(10, 192, int(rng.integers(8, 30))):
            line = "".join(rng.choice(list("dose mGy 0123 kV"), rng.integers(30)))
            cv2.putText(picture, line, (4, y), cv2.FONT_HERSHEY_SIMPLEX, 0.3, (255 - int(picture[0, 0]),))
    return np.asarray(picture, np.uint8)
