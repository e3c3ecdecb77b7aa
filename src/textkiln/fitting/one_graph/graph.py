"""Write an ONNX graph as calls: `graph.Add(x, 1.0)` adds a node and gives its output's name."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

IDS, MASK = "input_ids", "attention_mask"
_OLDEST_OPSET = 18


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._opsets, self._numbers = {"": _OLDEST_OPSET}, count()

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*inputs: Any, **attributes: Any) -> str:
            names, output = list(map(self._name, inputs)), f"{operator}_{next(self._numbers)}"
            self._nodes.append(helper.make_node(operator, names, [output], **attributes))
            return output

        return add

    def floats(self, values: str) -> str:
        return self.Cast(values, to=TensorProto.FLOAT)

    def unit(self, vectors: str) -> str:
        return self.Div(vectors, self.Max(self.ReduceL2(vectors, [1]), 1e-12))

    def sum_of_rows(self, table: np.ndarray, rows: str, scales: str) -> str:
        """For each text, the table's `rows` times their `scales`, added up."""
        found = self.Mul(self.floats(self.Gather(table, rows)), self.Unsqueeze(scales, [2]))
        return self.ReduceSum(found, [1], keepdims=0)

    def inlined(self, stored: bytes, *inputs: str) -> str:
        """Another graph's output."""
        model = compose.add_prefix(onnx.load_from_string(stored), f"{next(self._numbers)}/")
        for given, own in zip(inputs, model.graph.input, strict=True):
            self._nodes.append(helper.make_node("Identity", [given], [own.name]))
        self._nodes += model.graph.node
        self._constants += model.graph.initializer
        self._opsets |= {own.domain: own.version for own in model.opset_import}
        return model.graph.output[0].name

    def finished(self, outputs: Mapping[str, tuple[str, int]], **metadata: str) -> bytes:
        """`outputs` has each one's value and width, by its name."""
        describe = helper.make_tensor_value_info
        ends = [helper.make_node("Identity", [own], [name]) for name, (own, _) in outputs.items()]
        graph = helper.make_graph(
            self._nodes + ends,
            "textkiln",
            [describe(name, TensorProto.INT64, ["texts", "tokens"]) for name in (IDS, MASK)],
            [describe(name, TensorProto.FLOAT, ["texts", n]) for name, (_, n) in outputs.items()],
            self._constants,
        )
        opsets = [helper.make_opsetid(*own) for own in self._opsets.items()]
        # The oldest version that will do, since runtimes in other languages lag behind.
        version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=version)
        helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), f"constant_{next(self._numbers)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._constants.append(numpy_helper.from_array(array, name))
        return name
