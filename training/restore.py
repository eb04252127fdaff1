"""Takes a network's weights back out of a bundle, so that a site can fine-tune what it was shipped."""

import re

import torch
from onnx import numpy_helper
from torch import Tensor, nn

from pacsai.errors import PacsaiError
from pacsai.inference.bundle import Bundle
from pacsai.inference.cuda_graph import dequantised
from pacsai.training.networks.backbone import Network, architecture


@torch.no_grad()
def restore(network: Network, bundle: Bundle, examples: Tensor) -> None:
    """Export folds each batch normalisation into the convolution before it, and this unfolds them again.

    Their statistics are measured on `examples`, and their scale and shift set to undo exactly that. The
    network then computes what the bundle does, whether it is training or not.
    """
    wanted = architecture(network)
    source = next((file for file in bundle.manifest.networks if file.architecture == wanted), None)
    if source is None:
        held = ", ".join(file.architecture for file in bundle.manifest.networks)
        raise PacsaiError(f"{bundle.directory} has no {wanted} to start from. It holds: {held}.")
    stored = _weights(bundle.graph(source))
    restored = set()
    for name, tensor in network.state_dict().items():
        if name in stored and stored[name].numel() == tensor.numel():
            tensor.copy_(stored[name].view_as(tensor))
            restored.add(name)

    names = {module: name for name, module in network.named_modules()}
    latest = ""

    def note(convolution: nn.Module, _: tuple[Tensor]) -> None:
        nonlocal latest
        latest = names[convolution]

    def unfold(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        assert (
            isinstance(norm, nn.BatchNorm2d)
            and norm.running_mean is not None
            and norm.running_var is not None
        )
        if (shift := stored.pop(f"{latest}.weight_bias", None)) is not None:
            variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
            norm.running_mean.copy_(mean)
            norm.running_var.copy_(variance)
            norm.weight.copy_((variance + norm.eps).sqrt())
            norm.bias.copy_(mean + shift)
            restored.update(f"{names[norm]}.{part}" for part in ("weight", "bias"))

    hooks = [module.register_forward_pre_hook(note) for module in names if isinstance(module, nn.Conv2d)]
    hooks += [
        module.register_forward_pre_hook(unfold) for module in names if isinstance(module, nn.BatchNorm2d)
    ]
    network.eval()(examples)
    for hook in hooks:
        hook.remove()
    if missing := [name for name, _ in network.named_parameters() if name not in restored]:
        raise PacsaiError(f"{source.file} was not made by a recipe like this one: it has no {missing[0]}.")


def _weights(graph: bytes) -> dict[str, Tensor]:
    """By their names in torch, as floats."""
    stored = {
        re.sub(r"^network\.|_DequantizeLinear_Output$", "", tensor.name): torch.tensor(
            numpy_helper.to_array(tensor)
        )
        for tensor in dequantised(graph).graph.initializer
    }
    for name in [name.removesuffix(".int8") for name in stored if name.endswith(".int8")]:
        stored[name] = stored[f"{name}.int8"] * stored[f"{name}.scale"]
    return stored
