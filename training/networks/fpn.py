"""The feature pyramid lung segmenter."""

import segmentation_models_pytorch as smp
from torch import Tensor

from pacsai.training.networks.backbone import Network, Tensors
from pacsai.training.recipe import Recipe


class LungFPN(Network):
    """Gives logits at a quarter of the input. The caller scales them once, straight to the size it needs."""

    served = ("lungs",)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.fpn = smp.FPN(
            f"tu-{recipe.backbone}",
            encoder_weights=recipe.pretrained or None,
            in_channels=1,
            decoder_pyramid_channels=recipe.channels,
            decoder_segmentation_channels=max(32, recipe.channels // 2),
            decoder_dropout=0.0,
            upsampling=1,
        )

    def forward(self, crops: Tensor) -> Tensors:
        return {"lungs": self.fpn(crops)}
