"""An ONNX graph under construction: nodes as function calls, and NumPy arrays as constants."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from streamlin.design.naming import distinct

# The oldest operator sets in which LabelEncoder takes doubles.
_OPSETS = {"": 18, "ai.onnx.ml": 4}
_IR_VERSION = 9

Operand = str | np.ndarray | int | float  # the name of a value, or a constant


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    def __init__(self, input_names: Collection[str]) -> None:
        self._input_names = set(input_names)
        self._fresh = (name for number in count() if (name := f"_{number}") not in self._input_names)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def input(self, name: str, dtype: Any, shape: Sequence[int], meaning: str) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element_type(dtype), ["rows", *shape], meaning))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int]) -> None:
        name = distinct([*self._input_names, name])[-1]
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, element_type(dtype), ["rows", *shape]))

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        result = next(self._fresh)
        self._nodes.append(helper.make_node(operator, list(map(self.named, operands)), [result], **attributes))
        return result

    def named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        self._constants.append(numpy_helper.from_array(np.asarray(operand), next(self._fresh)))
        return str(self._constants[-1].name)

    def cast(self, value: Operand, dtype: Any) -> str:
        return self("Cast", value, to=element_type(dtype))

    def column(self, value: Operand) -> str:
        """From [rows] to [rows, 1]."""
        return self("Unsqueeze", value, np.array([1]))

    def fold(self, operator: str, operands: Sequence[Operand]) -> str:
        """Apply an operator of two operands to any number of them."""
        return reduce(lambda left, right: self(operator, left, right), map(self.named, operands))

    def clipped(self, value: Operand, low: Operand, high: Operand) -> str:
        """NaN stays NaN, which the operator Clip does not promise."""
        raised = self("Where", self("Less", value, low), low, value)
        return self("Where", self("Greater", value, high), high, raised)

    def encoded(self, value: Operand, codes: Mapping[Any, int], key_type: Any, default: int) -> str:
        """Return the code of each value, or the default if it has none."""
        return self(
            "LabelEncoder",
            value,
            domain="ai.onnx.ml",
            keys_tensor=numpy_helper.from_array(np.array(list(codes), key_type)),
            values_tensor=numpy_helper.from_array(np.array(list(codes.values()), np.int64)),
            default_tensor=numpy_helper.from_array(np.array([default], np.int64)),
        )

    def position(self, value: str, keys: Sequence[int]) -> str:
        """Return where each integer is among the keys, or their number if it is not."""
        if not keys:
            return self("Mul", value, 0)
        return self.encoded(value, {key: place for place, key in enumerate(keys)}, np.int64, len(keys))

    def step(self, value: Operand, edges: np.ndarray, heights: Sequence[int]) -> str:
        """Return heights[i], where i of the one or more edges are at most the value: a binary search, unrolled."""
        depth = len(edges).bit_length()
        # Repeats of the last edge and height fill the tree. NaN passes every edge.
        spare = (1 << depth) - 1 - len(edges)
        table = self.named(np.pad(edges, (1, spare), "edge"))
        passed = self.named(0)
        for bit in reversed(range(depth)):
            probe = self("Add", passed, 1 << bit)
            passed = self("Where", self("Less", value, self("Gather", table, probe)), passed, probe)
        return self("Gather", np.pad(np.array(heights), (0, spare), "edge"), passed)

    def model(self, metadata: dict[str, str]) -> ModelProto:
        graph = helper.make_graph(self._nodes, "streamlin", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        model = helper.make_model(graph, producer_name="streamlin", opset_imports=opsets, ir_version=_IR_VERSION)
        helper.set_model_props(model, metadata)
        return model
