"""A small classifier learns to answer as a large one does, which is too slow to serve."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from pacsai.errors import PacsaiError
from pacsai.training.mixing import blend
from pacsai.training.networks.backbone import Network, Tensors
from pacsai.training.recipe import Recipe
from pacsai.training.runs import Run
from pacsai.training.tasks.classify import on_grid

#: Softens both networks' scores, so that the order of confident cases is learnt too.
TEMPERATURE = 2
#: What a teacher shares with its student, so that one input suits both and no left-out source leaks in.
SHARED = ("size", "normalisation", "framing", "without")


@dataclass(frozen=True)
class Teacher:
    network: Network
    student: Recipe

    @classmethod
    def of(cls, student: Recipe, run: Run, device: torch.device) -> Self:
        recipe = run.recipe
        if not {student.network, recipe.network} <= {"global", "local"}:
            raise PacsaiError("A teacher and its student must each be a global or a local network.")
        if differing := [name for name in SHARED if getattr(recipe, name) != getattr(student, name)]:
            raise PacsaiError(
                f"The teacher in {run.folder} has another {', '.join(differing)} than its student."
            )
        if student.opacity_weight and not recipe.opacity_weight:
            raise PacsaiError(f"The teacher in {run.folder} has no opacity map. Set opacity_weight=0.")
        dtype = torch.bfloat16 if student.precision == "bf16" else torch.float32
        network = run.network().to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return cls(network, student)

    @torch.no_grad()
    def lesson(self, batch: Tensors) -> Tensors:
        """The batch's pictures, some of them blended, with this teacher's answers in place of labels."""
        lesson = blend(
            {name: batch[name] for name in ("input", "lungs") if name in batch}, self.student.blended
        )
        dtype = next(self.network.parameters()).dtype
        answers = self.network(lesson["input"].to(dtype, memory_format=torch.channels_last))
        return lesson | {name: answer.float() for name, answer in answers.items()}

    def loss(self, outputs: Tensors, lesson: Tensors) -> Tensor:
        loss = _divergence(outputs["logits"], lesson["logits"])[:, :2].sum(1)
        if "opacity" in outputs:
            each_place, lungs = (
                _divergence(on_grid(outputs["opacity"]), on_grid(lesson["opacity"])),
                lesson["lungs"],
            )
            in_lungs = (each_place * lungs).sum((1, 2)) / lungs.sum((1, 2)).clamp(min=1)
            loss = loss + self.student.opacity_weight * in_lungs
        return loss.mean()


def _divergence(logits: Tensor, taught: Tensor) -> Tensor:
    """Kullback–Leibler, for each element."""
    logits, taught = logits / TEMPERATURE, taught / TEMPERATURE
    cross, least = (
        F.binary_cross_entropy_with_logits(z, taught.sigmoid(), reduction="none") for z in (logits, taught)
    )
    return (cross - least) * TEMPERATURE**2
