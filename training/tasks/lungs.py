"""Learning to find and to segment the lungs."""

from dataclasses import astuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F
from torchvision import ops

from pacsai.inference.geometry import Box, Grey
from pacsai.inference.preprocess import SEGMENTER_MARGIN, content_box, whole_input
from pacsai.training.augment import augment, reframe
from pacsai.training.data import LUNGS, balancing_weights, load_mask, load_picture
from pacsai.training.networks.backbone import Tensors
from pacsai.training.networks.fpn import LungFPN
from pacsai.training.networks.retinanet import RetinaNet
from pacsai.training.tables import Row
from pacsai.training.tasks.base import Sample, Task


class LungTask(Task):
    def rows(self, split: str) -> list[Row]:
        return [row for row in self.data.rows(LUNGS, split, self.recipe) if row.lung_mask]

    def weights(self, rows: list[Row]) -> list[float]:
        return balancing_weights(rows, lambda row: row.source, power=0.25)

    def picture_and_mask(self, row: Row, rng: Generator, training: bool) -> list[Grey]:
        assert row.lung_mask
        picture = load_picture(row.image)
        kind = self.recipe.augmentation if training else "none"
        planes = augment(
            picture, [load_mask(row.lung_mask, picture.shape)], kind, rng, restyled=self.recipe.restyled
        )
        return reframe(planes, rng) if kind == "strong" and rng.random() < 0.3 else planes


class LocaliserTask(LungTask):
    network = RetinaNet

    def sample(self, row: Row, rng: Generator, training: bool) -> Sample:
        picture, mask = self.picture_and_mask(row, rng, training)
        frame = content_box(picture)
        if training:
            # Anything from a tight crop to the whole picture, as if its border had not been noticed.
            loosest = np.array(astuple(Box() if rng.random() < 0.4 else frame))
            shares = rng.random(4) * (rng.random(4) < 0.4)
            frame = Box(*(loosest + shares * (np.array(astuple(Box.around(mask))) - loosest)))
        box = Box.around(mask[frame.slices(mask.shape)])
        return {
            "input": whole_input(picture, frame, self.recipe.size),
            "box": np.array(astuple(box), np.float32),
        }

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        overlap = ops.box_iou(batch["box"], outputs["anchors"])
        positive = (overlap >= 0.5) | (overlap == overlap.amax(1, keepdim=True))
        counted = positive | (overlap < 0.4)
        focal = ops.sigmoid_focal_loss(outputs["anchor_logits"], positive.float())[counted].sum()
        truth = batch["box"][:, None].expand_as(outputs["anchor_boxes"])
        placement = ops.generalized_box_iou_loss(outputs["anchor_boxes"][positive], truth[positive], "sum")
        return (focal + 2 * placement) / positive.sum()

    def metrics(self, outputs: Tensors, batch: Tensors) -> dict[str, float]:
        return {"iou": ops.box_iou(outputs["box"], batch["box"]).diagonal().mean().item()}


class SegmenterTask(LungTask):
    network = LungFPN

    def sample(self, row: Row, rng: Generator, training: bool) -> Sample:
        picture, mask = self.picture_and_mask(row, rng, training)
        box = Box.around(mask)
        if training:
            box = Box(*(np.array(astuple(box)) + rng.normal(0, 0.03, 4)))
        box = box.grown(SEGMENTER_MARGIN)
        size = self.recipe.size
        return {
            "input": whole_input(picture, box, size),
            "lungs": box.crop(mask, size)[None] / np.float32(255),
        }

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        logits = _at_size_of(outputs["lungs"], batch["lungs"])
        dice_loss = 1 - dice(logits.sigmoid(), batch["lungs"]).mean()
        return dice_loss + F.binary_cross_entropy_with_logits(logits, batch["lungs"])

    def metrics(self, outputs: Tensors, batch: Tensors) -> dict[str, float]:
        found = _at_size_of(outputs["lungs"], batch["lungs"]) > 0
        return {"dice": dice(found.float(), batch["lungs"].round()).mean().item()}


def _at_size_of(logits: Tensor, target: Tensor) -> Tensor:
    return F.interpolate(logits.float(), target.shape[-2:], mode="bilinear")


def dice(found: Tensor, truth: Tensor) -> Tensor:
    """One value for each picture (Afifi et al., equation 3)."""
    found, truth = found.flatten(1), truth.flatten(1)
    return (2 * torch.sum(found * truth, 1) + 1) / (found.sum(1) + truth.sum(1) + 1)
