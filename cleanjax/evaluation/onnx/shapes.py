"""Rules for the operations that make arrays, or give them another shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanjax.evaluation.onnx.graph import Graph, Operand, Value
from cleanjax.evaluation.onnx.stablehlo import Instruction, Shape, unsupported

END = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Broadcast:
    """An array that is not expanded yet. It seldom has to be: ONNX's elementwise operators broadcast."""

    narrow: Value
    sizes: Operand


def expanded(graph: Graph, x: Value | Broadcast) -> Value:
    return graph.add("Expand", x.narrow, x.sizes) if isinstance(x, Broadcast) else x


def padded(graph: Graph, x: Value, shape: Shape, fill: Value, sides: Any, between: Sequence[int]) -> Value:
    """`sides` has the amounts before and after each axis, and a negative one crops. `between` parts the elements."""
    for axis, (size, gap) in enumerate(zip(shape, between, strict=True)):
        if gap and size is None:
            raise unsupported("padding between the rows of a batch")
        if gap and size:
            # Each place takes an element, or the one of `fill` that is put behind them.
            source = np.full((size - 1) * (gap + 1) + 1, size)
            source[:: gap + 1] = np.arange(size)
            x = graph.add("Gather", graph.add("Pad", x, [0, 1], fill, [axis]), source.tolist(), axis=axis)
    sides = np.array(sides, np.int64).reshape(-1, 2).T
    if (sides > 0).any():
        x = graph.add("Pad", x, sides.clip(min=0).ravel(), fill)
    if (sides < 0).any():
        x = graph.add("Slice", x, -sides[0].clip(max=0), np.where(sides[1] < 0, sides[1], END))
    return x


def _pad(graph: Graph, op: Instruction, x: Value, fill: Value) -> Value:
    sides = list(zip(op["edge_padding_low"], op["edge_padding_high"], strict=True))
    return padded(graph, x, op.operand_shapes[0], fill, sides, op["interior_padding"])


def _result_sizes(graph: Graph, op: Instruction, sizes: Value | None) -> Value:
    """An operation whose result depends on the batch is given its sizes as an operand."""
    return np.array(op.shape, np.int64) if sizes is None else graph.cast(sizes, np.int64)


def _reshape(graph: Graph, op: Instruction, x: Value, sizes: Value | None = None) -> Value:
    if sizes is None or (op.shape.count(None) <= 1 and 0 not in op.shape):
        return graph.reshape(x, op.shape)
    return graph.add("Reshape", x, _result_sizes(graph, op, sizes), allowzero=1)


def _broadcast(graph: Graph, op: Instruction, x: Value, sizes: Value | None = None) -> Value | Broadcast:
    axes = op["broadcast_dimensions"]
    x = graph.transpose(x, np.argsort(axes))
    if new_axes := [axis for axis in range(len(op.shape)) if axis not in axes]:
        x = graph.add("Unsqueeze", x, new_axes)
    kept = dict(zip(axes, op.operand_shapes[0], strict=True))
    if all(kept.get(axis, 1) == size for axis, size in enumerate(op.shape)):
        return x
    return Broadcast(x, _result_sizes(graph, op, sizes))


def _iota(graph: Graph, op: Instruction, sizes: Value | None = None) -> Broadcast:
    axis, sizes = op["iota_dimension"], _result_sizes(graph, op, sizes)
    length = op.shape[axis]
    counts = graph.add("Range", 0, graph.add("Gather", sizes, axis) if length is None else length, 1)
    along_axis = tuple(length if each == axis else 1 for each in range(len(op.shape)))
    return Broadcast(graph.reshape(graph.cast(counts, op.dtype), along_axis), sizes)


def _concatenate(graph: Graph, op: Instruction, *pieces: Value) -> Value:
    # A policy with one kind of action computes empty arrays for the other, which not every runtime takes.
    axis = op["dimension"]
    filled = [piece for piece, shape in zip(pieces, op.operand_shapes, strict=True) if shape[axis] != 0] or pieces
    return filled[0] if len(filled) == 1 else graph.add("Concat", *filled, axis=axis)


def _reverse(graph: Graph, op: Instruction, x: Value) -> Value:
    axes = op["dimensions"]
    return graph.add("Slice", x, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes))


def _dimension_size(graph: Graph, op: Instruction, x: Value) -> Value:
    return graph.cast(graph.add("Gather", graph.add("Shape", x), op["dimension"]), op.dtype)


RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "constant": lambda graph, op: op["value"],
    "dynamic_broadcast_in_dim": _broadcast,
    "dynamic_iota": _iota,
    "dynamic_reshape": _reshape,
    "get_dimension_size": _dimension_size,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "reverse": _reverse,
    "transpose": lambda graph, op, x: graph.transpose(x, op["permutation"]),
}
