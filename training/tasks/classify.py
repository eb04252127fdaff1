"""Learning pneumonia and COVID-19 from lung crops."""

import math
from dataclasses import astuple, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional as F

from pacsai.findings import Label
from pacsai.inference.geometry import Box
from pacsai.inference.preprocess import LungCrop, classifier_input, crop_box
from pacsai.training.augment import augment, roughen
from pacsai.training.data import FINDINGS, LUNGS, balancing_weights, load_mask, load_picture
from pacsai.training.networks.backbone import Tensors
from pacsai.training.networks.classifiers import Classifier, GlobalClassifier, LocalClassifier
from pacsai.training.networks.widenet import WideNet
from pacsai.training.tables import Row
from pacsai.training.tasks.base import Sample, Task
from pacsai.training.tasks.lungs import dice

#: The side of the grid on which opacity is taught.
OPACITY_GRID = 28
#: With no outline to go by, at least this many places of a pneumonia picture's grid are taken to be opaque.
LEAST_OPAQUE_PLACES = 16


class GlobalTask(Task):
    network: ClassVar[type[Classifier]] = GlobalClassifier

    def rows(self, split: str) -> list[Row]:
        rows = self.data.rows(FINDINGS, split, self.recipe)
        if self.recipe.uses_infection_masks:
            outlined = [row for row in self.data.rows(LUNGS, split, self.recipe) if row.infection_mask]
            by_image = {row.image: row for row in rows}
            for row in outlined:
                twin = by_image.get(self.data.location / row.cells.get("findings_image", ""))
                rows.append(replace(row, pneumonia=1, covid19=twin.covid19 if twin else row.covid19))
        return [row for row in rows if any(row.truth(label) is not None for label in self.network.labels)]

    def weights(self, rows: list[Row]) -> list[float] | None:
        if self.recipe.balance == "label":
            return balancing_weights(rows, lambda row: "covid" if row.covid19 else bool(row.pneumonia))
        if self.recipe.balance == "source":
            return balancing_weights(
                rows, lambda row: (row.source, row.pneumonia, row.covid19), self.recipe.source_balance
            )
        return None

    def sample(self, row: Row, rng: Generator, training: bool) -> Sample:
        recipe, picture = self.recipe, load_picture(row.image)
        kind = recipe.augmentation if training else "none"
        masks = [self.data.lungs(row.image)]
        if row.infection_mask:
            masks.append(load_mask(row.infection_mask, picture.shape))
        picture, lungs, *infection = augment(picture, masks, kind, rng, restyled=recipe.restyled)
        if kind == "strong":
            lungs = roughen(lungs, rng)
        box = crop_box(lungs, recipe.framing)
        if kind == "strong":
            box = Box(*(np.array(astuple(box)) + rng.normal(0, 0.015, 4)))
        crop = LungCrop.cut(picture, lungs, box)
        truth = {label: row.truth(label) for label in self.network.labels}
        if recipe.factorised and row.covid19 and row.pneumonia == 0:
            # Nothing but the source could give these away as COVID-19.
            truth |= {Label.COVID19: None, Label.CONTROL: None}
        sample: Sample = {
            "input": classifier_input(crop, recipe.size, recipe.normalisation, recipe.framing),
            "truth": np.array([math.nan if value is None else value for value in truth.values()], np.float32),
        }
        if recipe.uses_infection_masks:
            opaque = infection[0] if infection else np.zeros_like(lungs)
            for name, plane in (("lungs", lungs), ("opaque", opaque)):
                sample[name] = crop.box.crop(plane, OPACITY_GRID) / np.float32(255)
        return sample

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        """Weighted binary cross-entropy (Afifi et al., equation 6) over the labels that are known."""
        truth = batch["truth"]
        weights = (~truth.isnan()).float()
        weights[:, 1] *= torch.where(truth[:, 1] == 1, self.recipe.covid_weight, 1)
        if self.recipe.factorised:
            weights[:, 2] = 0
        loss = F.binary_cross_entropy_with_logits(
            outputs["logits"], truth.nan_to_num(), weights, reduction="sum"
        )
        if self.recipe.opacity_weight:
            loss = loss + self.recipe.opacity_weight * _opacity_loss(_on_grid(outputs["opacity"]), batch)
        return loss / len(truth)

    def metrics(self, outputs: Tensors, batch: Tensors) -> dict[str, float]:
        scores = {}
        for label, truth, logits in zip(
            self.network.labels, batch["truth"].T, outputs["logits"].T, strict=True
        ):
            known = ~truth.isnan()
            if label is not Label.CONTROL and len(truth[known].unique()) == 2:
                scores[f"{label} AUC"] = float(roc_auc_score(truth[known], logits[known]))
        if "opacity" in outputs and (outlined := batch["opaque"].amax((1, 2)) > 0).any():
            found = (_on_grid(outputs["opacity"]) > 0) * batch["lungs"]
            scores["opacity dice"] = dice(found.round(), batch["opaque"].round())[outlined].mean().item()
        return scores


class LocalTask(GlobalTask):
    network = LocalClassifier


class WideNetTask(GlobalTask):
    network = WideNet

    @cached_property
    def covid_share(self) -> float:
        rows = self.rows("train")
        return float(np.average([bool(row.covid19) for row in rows], weights=self.weights(rows)))

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        """The margin loss, with each class weighted by the other's share (Gupta et al., equations 4 and 5)."""
        covid, lengths = batch["truth"], outputs["lengths"]
        present = torch.cat([1 - covid, covid], dim=1)
        margins = present * (0.9 - lengths).relu() ** 2 + 0.5 * (1 - present) * (lengths - 0.1).relu() ** 2
        return (margins.sum(1) * torch.where(covid[:, 0] == 1, 1 - self.covid_share, self.covid_share)).mean()


def _on_grid(logits: Tensor) -> Tensor:
    return F.interpolate(logits, (OPACITY_GRID, OPACITY_GRID), mode="bilinear")[:, 0]


def _opacity_loss(logits: Tensor, batch: Tensors) -> Tensor:
    """Summed over the batch: place by place where the truth is known, and by the worst places elsewhere."""
    lungs, pneumonia = batch["lungs"], batch["truth"][:, 0]
    opaque = (batch["opaque"] / lungs.clamp(min=0.01)).clamp(max=1)
    outlined = batch["opaque"].amax((1, 2)) > 0
    each_place = F.binary_cross_entropy_with_logits(logits, opaque, lungs, reduction="none")
    dense = each_place.sum((1, 2)) / lungs.sum((1, 2)).clamp(min=1)
    overlap = 1 - dice(logits.sigmoid() * lungs, opaque * lungs)
    worst = logits.masked_fill(lungs < 0.5, -10).flatten(1).topk(LEAST_OPAQUE_PLACES).values.mean(1)
    somewhere = F.softplus(-worst) * ((pneumonia == 1) & ~outlined)
    return ((2 * dense + overlap) * outlined + dense * (pneumonia == 0) + 0.3 * somewhere).sum()
