"""An ONNX graph under construction: nodes as function calls, and NumPy arrays as constants."""

from collections.abc import Collection, Sequence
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
        self._nodes.append(helper.make_node(operator, list(map(self._named, operands)), [result], **attributes))
        return result

    def _named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        self._constants.append(numpy_helper.from_array(np.asarray(operand), next(self._fresh)))
        return str(self._constants[-1].name)

    def cast(self, value: str, dtype: Any) -> str:
        return self("Cast", value, to=element_type(dtype))

    def column(self, value: str) -> str:
        """From [rows] to [rows, 1]."""
        return self("Unsqueeze", value, np.array([1]))

    def place(self, value: str, keys: np.ndarray) -> str:
        """Where each value is among the keys; their number if it is not."""
        return self(
            "LabelEncoder",
            value,
            domain="ai.onnx.ml",
            keys_tensor=numpy_helper.from_array(keys),
            values_tensor=numpy_helper.from_array(np.arange(len(keys))),
            default_tensor=numpy_helper.from_array(np.array([len(keys)])),
        )

    def step(self, value: str, edges: Sequence[int], heights: Sequence[int]) -> Operand:
        """heights[i], where i edges are at most the integer `value`: a binary search, unrolled."""
        if not edges:
            return heights[0]
        depth = len(edges).bit_length()
        padded = np.full(1 << depth, np.iinfo(np.int64).max)
        padded[1 : 1 + len(edges)] = edges
        table, passed = self._named(padded), self._named(0)
        for bit in reversed(range(depth)):
            probe = self("Add", passed, 1 << bit)
            passed = self("Where", self("Less", value, self("Gather", table, probe)), passed, probe)
        return self("Gather", np.array(heights), passed)

    def model(self, metadata: dict[str, str]) -> ModelProto:
        graph = helper.make_graph(self._nodes, "streamlin", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        model = helper.make_model(graph, producer_name="streamlin", opset_imports=opsets, ir_version=_IR_VERSION)
        helper.set_model_props(model, metadata)
        return model
