"""Grey-input timm backbones."""

from collections.abc import Sequence
from typing import Any

import timm
from torch import Tensor, nn

from pacsai.errors import PacsaiError
from pacsai.training.recipe import Recipe

Tensors = dict[str, Tensor]


class Network(nn.Module):
    """Built from a recipe. Takes `(batch, 1, size, size)` and returns named tensors."""

    #: The outputs that serving reads. Export drops the rest.
    served: tuple[str, ...]

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe


def feature_backbone(recipe: Recipe, stages: Sequence[int]) -> Any:
    """Returns the feature maps of the given stages; -1 is the last, at a 32nd of the input."""
    if not timm.is_model(recipe.backbone):
        raise PacsaiError(f"timm has no backbone {recipe.backbone!r}. An example is resnet18.a1_in1k.")
    try:
        return timm.create_model(
            recipe.backbone, pretrained=recipe.pretrained, in_chans=1, features_only=True, out_indices=stages
        )
    except OSError as error:
        raise PacsaiError(
            f"The pretrained weights of {recipe.backbone} could not be fetched ({error}). "
            "Choose another backbone, or set pretrained=false."
        ) from None


def architecture(network: Network) -> str:
    return f"{type(network).__name__} {network.recipe.backbone}".strip()
