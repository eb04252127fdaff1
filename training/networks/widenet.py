"""COVID-WideNet (Gupta et al. 2022): two convolutions and three capsule layers, 438,272 parameters."""

import torch
from torch import Tensor, nn

from pacsai.findings import Label
from pacsai.training.networks.backbone import Tensors
from pacsai.training.networks.classifiers import Classifier
from pacsai.training.recipe import Recipe

ROUTING_ITERATIONS = 3


def squash(vectors: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return vectors / (length + 1 / (length + 1e-4))


class Capsules(nn.Module):
    """Dynamic routing (Sabour et al. 2017), with one weight matrix shared by all input capsules.

    Sharing lets the inputs be mixed before they are transformed, so the prediction of every input for
    every output is never formed. The result is the same, for a tenth of the work and memory.
    """

    def __init__(self, inputs: int, input_size: int, outputs: int, output_size: int) -> None:
        super().__init__()
        # Scaled so that the first sums are near unit length, where the squash still has a gradient.
        deviation = 2 * outputs / (inputs * output_size**0.5)
        self.weight = nn.Parameter(torch.randn(outputs, input_size, output_size) * deviation)

    def forward(self, capsules: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the output capsules, and the couplings as `(batch, outputs, inputs)`."""
        agreement = torch.zeros_like(capsules[:, None, :, 0]).expand(-1, len(self.weight), -1)
        for iteration in range(ROUTING_ITERATIONS):
            couplings = agreement.softmax(1)
            outputs = squash(((couplings @ capsules)[:, :, None] @ self.weight)[:, :, 0])
            if iteration < ROUTING_ITERATIONS - 1:
                agreement = agreement + (self.weight @ outputs[..., None])[..., 0] @ capsules.mT
        return outputs, couplings


class WideNet(Classifier):
    labels = (Label.COVID19,)
    served = ("logits", "evidence")

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.side = (recipe.size - 5) // 2 + 1
        self.convolutions = nn.Sequential(
            nn.Conv2d(3, 128, 3), nn.ReLU(), nn.Conv2d(128, 256, 3, 2), nn.ReLU()
        )
        self.primary = Capsules(self.side**2, 256, 32, 16)
        self.secondary = Capsules(32, 16, 32, 16)
        self.disease = Capsules(32, 16, 2, 8)

    def forward(self, crops: Tensor) -> Tensors:
        places = self.convolutions(crops.expand(-1, 3, -1, -1)).flatten(2).mT.float()
        with torch.autocast(crops.device.type, enabled=False):
            primary, first = self.primary(places)
            secondary, second = self.secondary(primary)
            disease, third = self.disease(secondary)
            # The share of each place's signal that is routed to the COVID-19 capsule.
            routed = (third[:, 1:] @ second @ first) * torch.linalg.vector_norm(places, dim=-1)[:, None]
        lengths = torch.linalg.vector_norm(disease, dim=-1)
        other, covid = (lengths + 1e-4).log().chunk(2, dim=1)
        evidence = nn.functional.avg_pool2d(routed.unflatten(2, (self.side, self.side)), 4, ceil_mode=True)
        return {"logits": covid - other, "evidence": evidence, "lengths": lengths}
