"""An ONNX graph under construction. It computes what is constant, shares what repeats, and drops what is unused."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from cleanjax.evaluation.onnx.stablehlo import Shape

OPSET, IR_VERSION = 18, 8
# Every other operator's result has the type of its first input, or of what it chooses between.
RESULT_DTYPES = {
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), np.dtype(bool)),
    **dict.fromkeys(("ArgMax", "ArgMin", "Shape"), np.dtype(np.int64)),
}


@dataclass(frozen=True)
class Tensor:
    """A value that is known only when the model runs."""

    name: str
    dtype: np.dtype


Value = Tensor | np.ndarray
Operand = Value | Sequence[int] | int
"""Python's integers become int64, which ONNX wants for every size, axis and index."""


class Graph:
    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: dict[str, onnx.NodeProto] = {}
        self._constants: dict[str, np.ndarray] = {}
        self._results: dict[str, Tensor] = {}
        self._shapes: dict[Tensor, Shape] = {}
        self._before_reshaping: dict[Tensor, Tensor] = {}

    def input(self, name: str, array: Any) -> Tensor:
        """`array` gives the shape and the type."""
        self._inputs.append(_describe(name, array.dtype, array.shape))
        return Tensor(name, array.dtype)

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        inputs = [x if isinstance(x, Value) else np.array(x, np.int64) for x in operands]
        if "to" in attributes:
            dtype = helper.tensor_dtype_to_np_dtype(attributes["to"])
        else:
            dtype = RESULT_DTYPES.get(operator, inputs[operator == "Where"].dtype)
        if all(isinstance(x, np.ndarray) for x in inputs):
            return _evaluate(operator, inputs, attributes).astype(dtype, copy=False)
        names = [self._name(x) for x in inputs]
        key = repr((operator, names, attributes))
        if key not in self._results:
            name = f"{operator}_{len(self._nodes)}"
            self._nodes[name] = helper.make_node(operator, names, [name], name, **attributes)
            self._results[key] = Tensor(name, dtype)
        return self._results[key]

    def cast(self, x: Value, dtype: Any) -> Value:
        return x if x.dtype == dtype else self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def transpose(self, x: Value, order: Sequence[int] | np.ndarray) -> Value:
        return x if list(order) == sorted(order) else self.add("Transpose", x, perm=list(map(int, order)))

    def reshape(self, x: Value, shape: Shape) -> Value:
        """To a shape with at most one unknown size. Reshapes in a row become one, or none."""
        if isinstance(x, Tensor):
            x = self._before_reshaping.get(x, x)
            if self._shapes.get(x) == shape:
                return x
        result = self.add("Reshape", x, [-1 if size is None else size for size in shape], allowzero=int(0 in shape))
        if isinstance(x, Tensor) and isinstance(result, Tensor):
            self._before_reshaping[result] = x
        return result

    def declare_shape(self, x: Tensor, shape: Shape) -> None:
        """A runtime optimises more where it knows the sizes."""
        self._shapes[x] = shape

    def model(self, names: Sequence[str], values: Sequence[Value], arrays: Sequence[Any]) -> onnx.ModelProto:
        """The model with these outputs. `arrays` give their shapes and types."""
        nodes, outputs = list(self._nodes.values()), []
        for name, value, array in zip(names, values, arrays, strict=True):
            nodes.append(helper.make_node("Identity", [self._name(value)], [name], name))
            outputs.append(_describe(name, value.dtype, array.shape))
        needed = set(names)
        for node in reversed(nodes):
            if node.name in needed:
                needed.update(node.input)
        inner = needed & self._nodes.keys()
        graph = helper.make_graph(
            [node for node in nodes if node.name in needed],
            "policy",
            self._inputs,
            outputs,
            [numpy_helper.from_array(array, name) for name, array in self._constants.items() if name in needed],
            value_info=[_describe(x.name, x.dtype, shape) for x, shape in self._shapes.items() if x.name in inner],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="cleanjax")

    def _name(self, x: Value) -> str:
        if isinstance(x, Tensor):
            return x.name
        digest = hashlib.sha256(f"{x.dtype}{x.shape}".encode() + x.tobytes()).hexdigest()
        name = f"constant_{digest[:16]}"
        self._constants[name] = x
        return name


def _evaluate(operator: str, inputs: Sequence[Value], attributes: dict[str, Any]) -> np.ndarray:
    feeds = {f"input_{index}": x for index, x in enumerate(inputs)}
    node = helper.make_node(operator, list(feeds), ["result"], **attributes)
    with np.errstate(all="ignore"):
        (result,) = ReferenceEvaluator(node, opsets={"": OPSET}).run(None, feeds)
    return np.asarray(result)


def _describe(name: str, dtype: np.dtype, shape: Sequence[Any]) -> onnx.ValueInfoProto:
    sizes = [size if isinstance(size, int | None) else str(size) for size in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), sizes)
