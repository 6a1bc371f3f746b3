"""Rules for the operations that read or write a part of an array."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cleanjax.evaluation.onnx import elementwise
from cleanjax.evaluation.onnx.graph import Graph, Operand, Value
from cleanjax.evaluation.onnx.stablehlo import Instruction, Shape, unsupported


def _slice(graph: Graph, op: Instruction, x: Value, *bounds: Value) -> Value:
    """The starts, limits and strides are operands where they depend on the batch, and else attributes."""
    given = [graph.cast(bound, np.int64) for bound in bounds]
    starts, limits, strides = given or [op["start_indices"], op["limit_indices"], op["strides"]]
    return graph.add("Slice", x, starts, limits, range(len(op.shape)), strides)


def _sizes(graph: Graph, x: Value, shape: Shape, axes: Sequence[int]) -> Value:
    sizes = [shape[axis] for axis in axes]
    return graph.add("Gather", graph.add("Shape", x), axes) if None in sizes else np.array(sizes, np.int64)


def _vector(graph: Graph, scalars: Sequence[Value]) -> Value:
    return graph.add("Concat", *(graph.reshape(scalar, (1,)) for scalar in scalars), axis=0)


def _clamped(graph: Graph, starts: Value, sizes: Value, window: Operand) -> Value:
    """StableHLO moves a window back inside the array."""
    return graph.add("Min", graph.add("Max", graph.cast(starts, np.int64), 0), graph.add("Sub", sizes, window))


def _read(graph: Graph, x: Value, shape: Shape, axes: Sequence[int], starts: Value, window: Operand) -> Value:
    starts = _clamped(graph, starts, _sizes(graph, x, shape, axes), window)
    return graph.add("Slice", x, starts, graph.add("Add", starts, window), axes)


def _place(graph: Graph, op: Instruction, x: Value, update: Value, starts: Value) -> tuple[Value, Value]:
    """Where in `x` the update goes, and the update padded to the shape of `x`."""
    sizes, window = _sizes(graph, x, op.shape, range(len(op.shape))), graph.add("Shape", update)
    before = _clamped(graph, starts, sizes, window)
    sides = graph.add("Concat", before, graph.add("Sub", graph.add("Sub", sizes, window), before), axis=0)
    return graph.add("Pad", graph.add("Expand", np.array(True), window), sides), graph.add("Pad", update, sides)


def _dynamic_slice(graph: Graph, op: Instruction, x: Value, *starts: Value) -> Value:
    return _read(graph, x, op.operand_shapes[0], range(len(starts)), _vector(graph, starts), op["slice_sizes"])


def _dynamic_update_slice(graph: Graph, op: Instruction, x: Value, update: Value, *starts: Value) -> Value:
    return elementwise.select(graph, *_place(graph, op, x, update, _vector(graph, starts)), x)


def _scatter(graph: Graph, op: Instruction, x: Value, starts: Value, update: Value) -> Value:
    """Only of one slice, as in `x.at[:, 2:4].set(y)`."""
    numbers, body = op.dimension_numbers, op.body
    axes = numbers.scattered_dims_to_operand_dims
    if not isinstance(starts, np.ndarray) or starts.ndim > 1 or numbers.index_vector_dim or len(body) > 1:
        raise unsupported("the operation scatter on more than a fixed slice")
    # Unlike a dynamic update, a scatter that is out of bounds is dropped.
    if any(start < 0 or start >= (op.shape[axis] or np.inf) for axis, start in zip(axes, starts, strict=True)):
        return x
    if numbers.inserted_window_dims:
        update = graph.add("Unsqueeze", update, numbers.inserted_window_dims)
    corner = np.zeros(len(op.shape), np.int64)
    corner[axes] = starts
    inside, placed = _place(graph, op, x, update, corner)
    if body:
        placed = graph.cast(elementwise.RULES[body[0].name](graph, body[0], x, placed), op.dtype)
    return elementwise.select(graph, inside, placed, x)


def _gather(graph: Graph, op: Instruction, x: Value, starts: Value, slice_sizes: Value | None = None) -> Value:
    numbers, shape = op.dimension_numbers, op.operand_shapes[0]
    indexed, dropped = numbers.start_index_map, [*numbers.collapsed_slice_dims, *numbers.operand_batching_dims]
    places = dict(zip((axis for axis in range(len(shape)) if axis not in dropped), numbers.offset_dims, strict=True))
    window = [op.shape[places[axis]] if axis in places else 1 for axis in range(len(shape))]
    for axis, size in enumerate(window):
        if size is not None and size != shape[axis] and axis not in (*indexed, *numbers.operand_batching_dims):
            x = graph.add("Slice", x, [0], [size], [axis])
    if len(op.shape) > len(places):
        return _gather_windows(graph, op, x, starts, places, [window[axis] for axis in indexed])
    # With a batch of any size, JAX writes even a plain slice as a gather of one window.
    if slice_sizes is None or all(window[axis] is not None for axis in indexed):
        sizes: Value = np.array([window[axis] for axis in indexed], np.int64)
    else:
        sizes = graph.add("Gather", graph.cast(slice_sizes, np.int64), indexed)
    x = _read(graph, x, shape, indexed, graph.reshape(starts, (len(indexed),)), sizes)
    return graph.add("Squeeze", x, dropped) if dropped else x


def _gather_windows(
    graph: Graph, op: Instruction, x: Value, starts: Value, places: dict[int, int], window: list[Any]
) -> Value:
    """`places` has the result's axis for each of `x` that stays, and `window` the size along each indexed one.

    GatherND wants the batching axes first, then the indexed ones, and an index for each element of a window.
    """
    if None in window:
        raise unsupported("the operation gather on windows of a batch")
    numbers, shape, starts_rank = op.dimension_numbers, op.operand_shapes[0], len(op.operand_shapes[1])
    batching, indexed, vector_axis = numbers.operand_batching_dims, numbers.start_index_map, numbers.index_vector_dim
    windowed = [axis for axis in indexed if axis in places]
    others = [axis for axis in places if axis not in indexed]

    if vector_axis == starts_rank:
        starts = graph.add("Unsqueeze", starts, [vector_axis])
    starts_axes = [axis for axis in range(starts_rank) if axis != vector_axis]
    starts_order = list(dict.fromkeys([*numbers.start_indices_batching_dims, *starts_axes]))
    starts = graph.transpose(starts, [*starts_order, vector_axis])
    indices = _clamped(graph, starts, _sizes(graph, x, shape, indexed), window)
    if windowed:
        spans = [window[indexed.index(axis)] for axis in windowed]
        offsets = np.moveaxis(np.indices(window), 0, -1).reshape(*spans, -1)
        indices = graph.add("Add", graph.add("Unsqueeze", indices, range(-1 - len(windowed), -1)), offsets)

    gathered = graph.add("GatherND", graph.transpose(x, batching + indexed + others), indices, batch_dims=len(batching))
    starts_places = [axis for axis in range(len(op.shape)) if axis not in places.values()]
    order = [starts_places[starts_axes.index(axis)] for axis in starts_order]
    return graph.transpose(gathered, np.argsort(order + [places[axis] for axis in windowed + others]))


RULES: dict[str, Callable[..., Any]] = {
    "dynamic_gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "real_dynamic_slice": _slice,
    "scatter": _scatter,
    "slice": _slice,
}
