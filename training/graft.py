"""Parts a disease from its source's look, by joining the lung crops of two patients in one batch.

Neighbours in a batch are treated alike, because they may be two drawings of one picture.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from pacsai.training.networks.backbone import Tensors


def graft(batch: Tensors, share: float) -> Tensors:
    """Exchanges the outlined infection, in that share of the pictures that have one, with a control's lung.

    Half keep their source's look and lose the disease, and half keep the disease and lose the look.
    """
    pictures, opaque, truth = batch["input"], batch["opaque"], batch["truth"]
    control = truth[:, 2] == 1
    donors = (_for_each_pair(pictures, len(pictures)) * control).argmax(1)
    draw = _for_each_pair(pictures, 1)[:, 0]
    chosen = (opaque.amax((1, 2)) > 0) & (draw < share) & control.any()
    healed = chosen & (draw < share / 2)
    # Grown by a place, and then feathered by as much, so that all of the infection lies inside.
    grown = F.max_pool2d((opaque[:, None] > 0.1).float(), 3, 1, 1)
    inside = F.avg_pool2d(grown, 3, 1, 1, count_include_pad=False)
    taken = torch.where(healed.view(-1, 1, 1, 1), inside, 1 - inside) * chosen.view(-1, 1, 1, 1)
    return {
        "input": pictures.lerp(pictures[donors], F.interpolate(taken, pictures.shape[-2:], mode="bilinear")),
        "lungs": batch["lungs"].lerp(batch["lungs"][donors], taken[:, 0]),
        "opaque": opaque * ~healed.view(-1, 1, 1),
        "truth": torch.where(healed[:, None], truth[donors], truth),
    }


def _for_each_pair(pictures: Tensor, count: int) -> Tensor:
    """A row of random numbers for each picture."""
    draws = torch.rand((len(pictures) + 1) // 2, count, device=pictures.device)
    return draws.repeat_interleave(2, dim=0)[: len(pictures)]
