"""Grey-input timm backbones."""

from collections.abc import Sequence
from typing import Any

import timm
from torch import Tensor, nn
from torch.nn import functional as F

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
        backbone = timm.create_model(
            recipe.backbone, pretrained=recipe.pretrained, in_chans=1, features_only=True, out_indices=stages
        )
    except OSError as error:
        raise PacsaiError(
            f"The pretrained weights of {recipe.backbone} could not be fetched ({error}). "
            "Choose another backbone, or set pretrained=false."
        ) from None
    if recipe.antialiased:
        _antialias(backbone)
    return backbone


def _antialias(backbone: nn.Module) -> None:
    """Zhang 2019, by hooks, so that the weights keep their names. The first convolution sees the picture as it is."""
    for module in backbone.modules():
        if isinstance(module, nn.Conv2d) and module.stride == (2, 2) and module.in_channels > 1:
            module.register_forward_pre_hook(lambda _, inputs: _blur(inputs[0], stride=1))
        elif isinstance(module, nn.MaxPool2d) and module.stride == 2:
            module.stride = 1
            module.register_forward_hook(lambda _, __, pooled: _blur(pooled, stride=2))


def _blur(maps: Tensor, stride: int) -> Tensor:
    channels = maps.shape[1]
    kernel = maps.new_tensor([[1, 2, 1], [2, 4, 2], [1, 2, 1]]) / 16
    return F.conv2d(maps, kernel.expand(channels, 1, 3, 3), stride=stride, padding=1, groups=channels)


def architecture(network: Network) -> str:
    return f"{type(network).__name__} {network.recipe.backbone}".strip()
