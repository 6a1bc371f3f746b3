"""Rules for the operations that treat each element by itself."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cleanjax.evaluation.onnx.graph import Graph, Value
from cleanjax.evaluation.onnx.shapes import Broadcast
from cleanjax.evaluation.onnx.stablehlo import Instruction, unsupported

Rule = Callable[..., Value]
SAME_IN_ONNX = (
    *("abs", "add", "ceil", "erf", "floor", "log", "sign", "sqrt"),
    *("acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh", "tan", "tanh"),
)
COMPARISONS = {"EQ": "Equal", "GE": "GreaterOrEqual", "GT": "Greater", "LE": "LessOrEqual", "LT": "Less"}


def apply(graph: Graph, op: Instruction, operands: Sequence[Value | Broadcast]) -> Value | Broadcast:
    """The operation's rule, with no operand expanded. A rule need not give its result the right type."""
    narrow = [x.narrow if isinstance(x, Broadcast) else x for x in operands]
    result = graph.cast(RULES[op.name](graph, op, *narrow), op.dtype)
    # A select or a clamp may have scalar operands, which say nothing about the result's shape.
    full = [x for x, shape in zip(operands, op.operand_shapes, strict=True) if shape == op.shape]
    broadcasts = [x for x in full if isinstance(x, Broadcast)]
    return Broadcast(result, broadcasts[0].sizes) if len(broadcasts) == len(full) else result


def widened(graph: Graph, x: Value) -> Value:
    """In a type for which every runtime has arithmetic: a float, int32 or int64."""
    if x.dtype.kind == "f":
        return x
    return graph.cast(x, np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)


def select(graph: Graph, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return graph.cast(graph.add("Where", condition, widened(graph, chosen), widened(graph, otherwise)), chosen.dtype)


def _operator(name: str, **attributes: Any) -> Rule:
    return lambda graph, op, *operands: graph.add(name, *(widened(graph, x) for x in operands), **attributes)


def _logical(name: str) -> Rule:
    return lambda graph, op, *operands: graph.add(name if op.dtype == bool else f"Bitwise{name}", *operands)


def _one(like: Value) -> np.ndarray:
    return np.ones((), like.dtype)


def _maximum(graph: Graph, op: Instruction, x: Value, y: Value) -> Value:
    # Runtimes fuse a Relu with the layer before it.
    if isinstance(y, np.ndarray) and y.dtype == np.float32 and y.size == 1 and not y.any():
        return graph.add("Relu", x)
    return _operator("Max")(graph, op, x, y)


def _clamp(graph: Graph, op: Instruction, low: Value, x: Value, high: Value) -> Value:
    return _operator("Min")(graph, op, _operator("Max")(graph, op, x, low), high)


def _compare(graph: Graph, op: Instruction, x: Value, y: Value) -> Value:
    direction = op["comparison_direction"]
    if direction == "NE":
        return graph.add("Not", _operator("Equal")(graph, op, x, y))
    return _operator(COMPARISONS[direction])(graph, op, x, y)


def _convert(graph: Graph, op: Instruction, x: Value) -> Value:
    if x.dtype.kind == "f" and op.dtype.kind in "iu" and op.dtype.itemsize < 4:
        # XLA saturates where a Cast would wrap around.
        limits = np.iinfo(op.dtype)
        return graph.add("Clip", x, np.array(limits.min, x.dtype), np.array(limits.max, x.dtype))
    return x


def _bitcast(graph: Graph, op: Instruction, x: Value) -> Value:
    if not (x.dtype.kind in "iu" and op.dtype.kind in "iu" and x.dtype.itemsize == op.dtype.itemsize):
        raise unsupported(f"the bits of {x.dtype} as {op.dtype}")
    return x


def _shift(direction: str, read_as: str) -> Rule:
    """ONNX shifts only unsigned numbers. In 64 bits, one that is read as signed brings its sign bits along."""

    def rule(graph: Graph, op: Instruction, x: Value, distance: Value) -> Value:
        x = graph.cast(graph.cast(x, f"{read_as}{x.dtype.itemsize}"), np.uint64)
        return graph.add("BitShift", x, graph.cast(distance, np.uint64), direction=direction)

    return rule


def _round_away_from_zero(graph: Graph, op: Instruction, x: Value) -> Value:
    magnitude = graph.add("Floor", graph.add("Add", graph.add("Abs", x), np.array(0.5, x.dtype)))
    return graph.add("Mul", graph.add("Sign", x), magnitude)


def _angle(graph: Graph, op: Instruction, y: Value, x: Value) -> Value:
    zero, half_turn = np.zeros((), x.dtype), np.array(np.pi, x.dtype)
    slope = select(graph, graph.add("Equal", y, zero), zero, graph.add("Div", y, x))
    # A reciprocal shows the sign of a zero too.
    below, behind = (graph.add("Less", graph.add("Reciprocal", side), zero) for side in (y, x))
    turn = select(graph, behind, select(graph, below, np.array(-half_turn), half_turn), zero)
    return graph.add("Add", graph.add("Atan", slope), turn)


RULES: dict[str, Rule] = {
    **{name: _operator(name.title()) for name in SAME_IN_ONNX},
    "and": _logical("And"),
    "atan2": _angle,
    "bitcast_convert": _bitcast,
    "clamp": _clamp,
    "compare": _compare,
    "convert": _convert,
    "cosine": _operator("Cos"),
    "divide": _operator("Div"),
    "erfc": lambda graph, op, x: graph.add("Sub", _one(x), graph.add("Erf", x)),
    "exponential": _operator("Exp"),
    "exponential_minus_one": lambda graph, op, x: graph.add("Sub", graph.add("Exp", x), _one(x)),
    "is_finite": lambda graph, op, x: graph.add("Less", graph.add("Abs", x), np.array(np.inf, x.dtype)),
    "log_plus_one": lambda graph, op, x: graph.add("Log", graph.add("Add", x, _one(x))),
    "logistic": _operator("Sigmoid"),
    "maximum": _maximum,
    "minimum": _operator("Min"),
    "multiply": _operator("Mul"),
    "negate": _operator("Neg"),
    "not": _logical("Not"),
    "or": _logical("Or"),
    "power": _operator("Pow"),
    "remainder": _operator("Mod", fmod=1),
    "round_nearest_afz": _round_away_from_zero,
    "round_nearest_even": _operator("Round"),
    "rsqrt": lambda graph, op, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "select": lambda graph, op, *operands: select(graph, *operands),
    "shift_left": _shift("LEFT", "u"),
    "shift_right_arithmetic": _shift("RIGHT", "i"),
    "shift_right_logical": _shift("RIGHT", "u"),
    "sine": _operator("Sin"),
    "square": lambda graph, op, x: _operator("Mul")(graph, op, x, x),
    "subtract": _operator("Sub"),
    "xor": _logical("Xor"),
}
