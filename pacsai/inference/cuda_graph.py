"""Derives a half-precision graph from a stored int8 one, which CUDA would run slowly or not at all."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16

#: These overflow or lose their point in 16 bits, and cost next to nothing.
KEPT_IN_FULL_PRECISION = ["Exp", "Log", "Softplus", "Softmax", "ReduceL2", "InstanceNormalization"]


def half_precision(stored: bytes) -> bytes:
    model = convert_float_to_float16(
        dequantised(stored), keep_io_types=True, op_block_list=DEFAULT_OP_BLOCK_LIST + KEPT_IN_FULL_PRECISION
    )
    return bytes(model.SerializeToString())


def dequantised(stored: bytes) -> onnx.ModelProto:
    model = onnx.load_from_string(stored)
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        source, target = node.input[:1], node.output[0]
        if node.op_type == "QuantizeLinear":
            # The quantiser drops a ReLU where the unsigned range, starting at zero, does the same work.
            rectifies = constants[node.input[2]] == 0
            nodes.append(helper.make_node("Relu" if rectifies else "Identity", source, [target], node.name))
        elif node.op_type != "DequantizeLinear":
            nodes.append(node)
        elif source[0] in constants:
            # Weights are symmetric, with one scale or one for each output channel.
            integers, scale = constants[source[0]], constants[node.input[1]]
            constants[target] = (integers.T * scale).T.astype(np.float32)
        else:
            nodes.append(helper.make_node("Identity", source, [target], node.name))
    used = {name for node in nodes for name in node.input}
    initialisers = [numpy_helper.from_array(value, name) for name, value in constants.items() if name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, initialisers))
    return model
