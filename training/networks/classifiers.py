"""The global and the local-attention classifier (Afifi et al. 2021)."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pacsai.findings import Label
from pacsai.training.networks.backbone import Network, Tensors, feature_backbone
from pacsai.training.recipe import Recipe

#: The paper's bag: 20×20 instances.
BAG_SIDE = 20


class Classifier(Network):
    """Gives `logits`, one for each label, and `evidence`, a map of what raised the first of them."""

    labels: ClassVar[tuple[Label, ...]] = (Label.PNEUMONIA, Label.COVID19, Label.CONTROL)


class GlobalClassifier(Classifier):
    """Classifies each place and then averages, which equals pooling first and yields the activation map."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.factorised = recipe.factorised
        self.backbone = feature_backbone(recipe, [-2, -1] if recipe.opacity_weight else [-1])
        channels = self.backbone.feature_info.channels()
        self.activation = nn.Conv2d(channels[-1], 2 if recipe.factorised else len(self.labels), 1)
        self.opacity = OpacityHead(channels) if recipe.opacity_weight else None
        self.served = ("logits", "evidence", "opacity") if self.opacity else ("logits", "evidence")

    def forward(self, crops: Tensor) -> Tensors:
        features = self.backbone(crops)
        maps = {"opacity": self.opacity(features).float()} if self.opacity else {}
        logits, evidence = self.pool(features[-1], self.activation(features[-1]).float(), maps.get("opacity"))
        return {"logits": _chain(logits) if self.factorised else logits, "evidence": evidence, **maps}

    def pool(self, features: Tensor, activation: Tensor, opacity: Tensor | None) -> tuple[Tensor, Tensor]:
        return activation.mean((2, 3)), activation[:, :1].relu()


class LocalClassifier(GlobalClassifier):
    """Gated-attention pooling over a bag of places (Ilse et al. 2018)."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.branches = nn.Conv2d(self.activation.in_channels, 2 * recipe.channels, 1)
        self.attention = nn.Conv2d(recipe.channels, 1, 1)

    def pool(self, features: Tensor, activation: Tensor, opacity: Tensor | None) -> tuple[Tensor, Tensor]:
        # A 1×1 convolution commutes with scaling, so it runs first, on the smaller grid.
        content, gate = _to_bag(self.branches(features)).chunk(2, dim=1)
        scores = self.attention(content.tanh() * gate.sigmoid()).float()
        attention = scores.flatten(1).softmax(1).view_as(scores)
        instances = _to_bag(activation)
        if opacity is not None:
            # Pneumonia then rests on a map that is taught, place by place, that clear lung is clear in
            # a COVID-19 source's pictures too.
            instances = torch.cat([_to_bag(opacity), instances[:, 1:]], dim=1)
        return (attention * instances).sum((2, 3)), attention * instances[:, :1].sigmoid()


class OpacityHead(nn.Module):
    """Logits of opacity at a 16th of the input."""

    def __init__(self, channels: list[int], width: int = 64) -> None:
        super().__init__()
        self.fine, self.coarse = (nn.Conv2d(count, width, 1) for count in channels)
        self.head = nn.Sequential(
            nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, 1, 1)
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        fine = self.fine(features[0])
        return self.head(fine + F.interpolate(self.coarse(features[1]), fine.shape[-2:], mode="bilinear"))


def _to_bag(maps: Tensor) -> Tensor:
    return F.interpolate(maps, (BAG_SIDE, BAG_SIDE), mode="bilinear")


def _chain(logits: Tensor) -> Tensor:
    """From pneumonia and COVID-19-given-pneumonia to the three labels."""
    pneumonia, given = logits.unbind(1)
    # logit(σ(a)·σ(b)) = −log(e⁻ᵃ + e⁻ᵇ + e⁻ᵃ⁻ᵇ)
    covid = -torch.stack([-pneumonia, -given, -pneumonia - given], dim=1).logsumexp(1)
    return torch.stack([pneumonia, covid, -pneumonia], dim=1)
