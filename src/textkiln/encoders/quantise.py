"""Have an ONNX graph multiply by its weights in 8 bits.

Each token is scaled by its own range. onnxruntime's quantiser takes one range for a whole batch,
which makes a text's vector depend on the texts beside it.
"""

from collections.abc import Iterator

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

# Seven-bit weights keep sums from saturating on processors without VNNI.
_WEIGHT_STEPS, _INPUT_STEPS = 64, 127
_TINY = np.float32(1e-12)
_CONSTANTS: dict[str, np.ndarray] = {
    "int8.last_axis": np.array([-1], np.int64),
    "int8.tiny": np.array(_TINY),
    "int8.steps": np.array(_INPUT_STEPS, np.float32),
    "int8.one": np.array(1, np.float32),
    "int8.zero": np.array(128, np.uint8),
}


def quantise(graph: GraphProto) -> None:
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    nodes, arrays, scaled = list[NodeProto](), dict(_CONSTANTS), set[str]()
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in matrices:
            nodes.append(node)
            continue
        tokens, weights = node.input
        if tokens not in scaled:
            nodes += _in_bytes(tokens)
            scaled.add(tokens)
        arrays |= _weights_in_bytes(matrices[weights])
        nodes += _product(tokens, weights, node.output[0])
    del graph.node[:]
    graph.node.extend(nodes)
    used = {name for node in nodes for name in node.input}
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name in matrices.keys() - used:
            del graph.initializer[place]
    graph.initializer.extend(from_array(a, name) for name, a in arrays.items() if name in used)
    del graph.value_info[:]


def _weights_in_bytes(tensor: TensorProto) -> dict[str, np.ndarray]:
    weights = to_array(tensor)
    scales = np.abs(weights).max(axis=0).clip(min=_TINY) / _WEIGHT_STEPS
    rounded = (weights / scales).round().astype(np.int8)
    return {f"{tensor.name}.bytes": rounded, f"{tensor.name}.scales": scales}


def _in_bytes(x: str) -> Iterator[NodeProto]:
    yield make_node("Abs", [x], [f"{x}.sizes"])
    yield make_node("ReduceMax", [f"{x}.sizes", "int8.last_axis"], [f"{x}.largest"])
    yield make_node("Max", [f"{x}.largest", "int8.tiny"], [f"{x}.range"])
    yield make_node("Div", [f"{x}.range", "int8.steps"], [f"{x}.scales"])
    yield make_node("Div", [x, f"{x}.scales"], [f"{x}.steps"])
    yield make_node("QuantizeLinear", [f"{x}.steps", "int8.one", "int8.zero"], [f"{x}.bytes"])


def _product(x: str, weights: str, y: str) -> Iterator[NodeProto]:
    yield make_node("MatMulInteger", [f"{x}.bytes", f"{weights}.bytes", "int8.zero"], [f"{y}.sums"])
    yield make_node("Cast", [f"{y}.sums"], [f"{y}.floats"], to=TensorProto.FLOAT)
    # In turn. Given the scales' product, onnxruntime fuses these nodes and scales the bias too.
    yield make_node("Mul", [f"{y}.floats", f"{weights}.scales"], [f"{y}.columns"])
    yield make_node("Mul", [f"{y}.columns", f"{x}.scales"], [y])
