"""From a torch network to an ONNX graph with int8 weights."""

import logging
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization
from torch import Tensor, nn

from pacsai.inference.preprocess import NetworkInput
from pacsai.inference.runtime import Outputs, Session
from pacsai.training.networks.backbone import Network, architecture

log = logging.getLogger(__name__)

#: Smaller weights save nothing worth their rounding error.
LEAST_WEIGHTS = 4096
#: The error that int8 may add. A few outlying activations can take it past 10, as in DenseNet121 and ResNet50.
TOLERANCE = 0.1
CHECKED_EXAMPLES = 32


class _Served(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pictures: Tensor) -> tuple[Tensor, ...]:
        outputs = self.network(pictures)
        return tuple(outputs[name] for name in self.network.served)


def to_onnx(network: Network, size: int) -> onnx.ModelProto:
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Served(network).eval(),
            (torch.zeros(2, 1, size, size),),
            input_names=["input"],
            output_names=list(network.served),
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=20,
            verbose=False,
        )
    assert program
    # Weights that the exporter has reshaped lose their names, and fine-tuning finds weights by name.
    stored = program.model.graph.initializers
    unnamed = {
        v.const_value.tobytes(): v
        for k, v in stored.items()
        if v.const_value is not None and not k.startswith("network.")
    }
    for name, weight in network.named_parameters(prefix="network"):
        if name not in stored and (value := unnamed.pop(weight.detach().numpy().tobytes(), None)) is not None:
            value.name = name
    return program.model_proto


def quantise(
    network: Network, size: int, examples: Sequence[NetworkInput], tolerance: float = TOLERANCE
) -> bytes:
    """Runs the backbone in int8, and stores all other large weights as int8, as far as the answers survive it.

    Transformers, and depthwise backbones such as MobileNet, lose accuracy with int8 activations and gain
    little speed.
    """
    model = to_onnx(network, size)
    backbone = _nodes_in(model, ".backbone", ".encoder")
    for described in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
        # The exporter records stack traces, which name the exporting machine's folders.
        del described.metadata_props[:]
    fragile = any(
        isinstance(m, nn.LayerNorm) or (isinstance(m, nn.Conv2d) and m.groups == m.in_channels > 1)
        for m in network.modules()
    )
    exact, checked = bytes(model.SerializeToString()), examples[:CHECKED_EXAMPLES]
    wanted = Session(exact, size)(checked)
    attempts = {"weights": model}
    if backbone and network.recipe.int8_activations and not fragile:
        attempts = {"activations": _with_int8_activations(model, backbone, examples)} | attempts
    for rounded, attempt in attempts.items():
        _store_weights_as_int8(attempt.graph)
        graph = bytes(attempt.SerializeToString())
        if (error := _error(Session(graph, size)(checked), wanted)) <= tolerance:
            return graph
        log.warning(
            "%s keeps its %s in floats: in int8 its answers would move by %.0f%% of their spread.",
            architecture(network),
            rounded,
            100 * error,
        )
    return exact


def _error(found: Sequence[Outputs], wanted: Sequence[Outputs]) -> float:
    """That of the worst output, as a share of how much the output varies between pictures."""
    errors = []
    for name in wanted[0]:
        values, truth = (np.stack([outputs[name] for outputs in each]) for each in (found, wanted))
        errors.append(np.sqrt(np.mean((values - truth) ** 2) / (truth.var(axis=0).mean() + 1e-18)))
    return float(np.max(errors))


def _nodes_in(model: onnx.ModelProto, *modules: str) -> list[str]:
    return [
        node.name
        for node in model.graph.node
        if any(p.key == "namespace" and name in p.value for p in node.metadata_props for name in modules)
    ]


class _Examples(quantization.CalibrationDataReader):
    def __init__(self, examples: Sequence[NetworkInput]) -> None:
        self._feeds = ({"input": example[None]} for example in examples)

    def get_next(self) -> dict[str, NetworkInput] | None:
        return next(self._feeds, None)


def _with_int8_activations(
    model: onnx.ModelProto, nodes: list[str], examples: Sequence[NetworkInput]
) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        exported, prepared, quantised = (Path(folder, f"{step}.onnx") for step in range(3))
        onnx.save(model, exported)
        quantization.quant_pre_process(exported, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            quantised,
            _Examples(examples),
            nodes_to_quantize=nodes,
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "AveragePool", "Concat"],
            per_channel=True,
            # Seven-bit weights cannot overflow on processors without VNNI, so every CPU gives one answer.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return onnx.load(quantised)


def _store_weights_as_int8(graph: onnx.GraphProto) -> None:
    """As a cast and a product, which every runtime folds back into a float weight when it loads the graph."""
    weights = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    nodes = []
    for tensor in list(graph.initializer):
        name, values = tensor.name, numpy_helper.to_array(tensor)
        if name not in weights or values.size < LEAST_WEIGHTS or values.shape[1] == 1:
            continue
        scale = np.maximum(np.abs(values).max(axis=(1, 2, 3), keepdims=True), 1e-12) / 127
        tensor.CopyFrom(numpy_helper.from_array(np.rint(values / scale).astype(np.int8), f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        nodes += [
            helper.make_node(
                "Cast", [f"{name}.int8"], [f"{name}.float"], f"{name}.cast", to=onnx.TensorProto.FLOAT
            ),
            helper.make_node("Mul", [f"{name}.float", f"{name}.scale"], [name], f"{name}.rescale"),
        ]
    graph.CopyFrom(
        helper.make_graph([*nodes, *graph.node], graph.name, graph.input, graph.output, graph.initializer)
    )
