"""Grey-input timm backbones."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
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
    options: dict[str, Any] = {"in_chans": 1, "features_only": True, "out_indices": stages}
    if getattr(timm.get_pretrained_cfg(recipe.backbone), "fixed_input_size", False):
        options["img_size"] = recipe.size
    try:
        backbone = timm.create_model(recipe.backbone, pretrained=recipe.pretrained, **options)
    except OSError as error:
        raise PacsaiError(
            f"The pretrained weights of {recipe.backbone} could not be fetched ({error}). "
            "Choose another backbone, or set pretrained=false."
        ) from None
    if recipe.antialiased:
        _antialias(backbone)
    if any(isinstance(module, nn.LayerNorm) for module in backbone.modules()):
        # Transformers and ConvNeXt normalise in their head, so their bare maps run into the hundreds.
        backbone.register_forward_hook(lambda _, __, maps: [_normalised(each) for each in maps])
    return backbone


def _normalised(maps: Tensor) -> Tensor:
    return F.layer_norm(maps.movedim(1, -1), maps.shape[1:2]).movedim(-1, 1)


def _antialias(backbone: nn.Module) -> None:
    """Zhang 2019, by hooks, so that the weights keep their names. The first convolution sees the picture as it is."""
    kernel = torch.tensor([[1, 2, 1], [2, 4, 2], [1, 2, 1]]) / 16
    backbone.register_buffer("blur", kernel, persistent=False)

    def blur(maps: Tensor, stride: int) -> Tensor:
        channels = maps.shape[1]
        kernels = backbone.get_buffer("blur").repeat(channels, 1, 1, 1)
        return F.conv2d(maps, kernels, stride=stride, padding=1, groups=channels)

    for module in backbone.modules():
        if isinstance(module, nn.Conv2d) and module.stride == (2, 2) and module.in_channels > 1:
            module.register_forward_pre_hook(lambda _, inputs: blur(inputs[0], stride=1))
        elif isinstance(module, nn.MaxPool2d) and module.stride == 2:
            module.stride = 1
            module.register_forward_hook(lambda _, __, pooled: blur(pooled, stride=2))


def architecture(network: Network) -> str:
    return f"{type(network).__name__} {network.recipe.backbone}".strip()
