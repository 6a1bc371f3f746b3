"""Rules for the operations that combine many elements into one: products, convolutions, pooling and sums."""

from collections.abc import Callable
from functools import partial, reduce
from string import ascii_letters
from typing import Any

import numpy as np

from cleanjax.evaluation.onnx.elementwise import widened
from cleanjax.evaluation.onnx.graph import Graph, Value
from cleanjax.evaluation.onnx.shapes import END, padded
from cleanjax.evaluation.onnx.stablehlo import Instruction, unsupported

# ONNX's operators for two arrays, and for the axes of one. Booleans are reduced as integers.
REDUCERS = {
    "add": ("Add", "ReduceSum"),
    "and": ("Min", "ReduceMin"),
    "maximum": ("Max", "ReduceMax"),
    "minimum": ("Min", "ReduceMin"),
    "multiply": ("Mul", "ReduceProd"),
    "or": ("Max", "ReduceMax"),
}
BODY_OF_ARGMAX = {"and", "compare", "or", "select"}


def _dot(graph: Graph, op: Instruction, *operands: Value) -> Value:
    left, right = (widened(graph, graph.cast(x, op.dtype)) for x in operands)
    numbers, (left_rank, right_rank) = op.dimension_numbers, map(len, op.operand_shapes)
    left_shared = [*numbers.lhs_batching_dimensions, *numbers.lhs_contracting_dimensions]
    right_shared = [*numbers.rhs_batching_dimensions, *numbers.rhs_contracting_dimensions]
    if (left_shared, right_shared, right_rank) == ([left_rank - 1], [0], 2) and not numbers.lhs_batching_dimensions:
        return graph.cast(graph.add("MatMul", left, right), op.dtype)
    left_letters, right_letters = ascii_letters[:left_rank], list(ascii_letters[left_rank:][:right_rank])
    for left_axis, right_axis in zip(left_shared, right_shared, strict=True):
        right_letters[right_axis] = left_letters[left_axis]
    letters = [*left_letters, *right_letters]
    result = [left_letters[axis] for axis in numbers.lhs_batching_dimensions]
    result += [letter for letter in letters if letters.count(letter) == 1]
    equation = f"{left_letters},{''.join(right_letters)}->{''.join(result)}"
    return graph.cast(graph.add("Einsum", left, right, equation=equation), op.dtype)


def _convolution(graph: Graph, op: Instruction, x: Value, kernel: Value) -> Value:
    if op["batch_group_count"] != 1 or op.dtype != np.float32:
        raise unsupported("a convolution of integers, or over groups of a batch")
    numbers, rank = op.dimension_numbers, len(op.shape) - 2
    x_order = [numbers.input_batch_dimension, numbers.input_feature_dimension, *numbers.input_spatial_dimensions]
    kernel_order = [numbers.kernel_output_feature_dimension, numbers.kernel_input_feature_dimension]
    result_order = [numbers.output_batch_dimension, numbers.output_feature_dimension]
    x = graph.transpose(x, x_order)
    sides, gaps = op.get("padding", np.zeros((rank, 2), int)), np.subtract(op.get("lhs_dilation", [1] * rank), 1)
    # Conv can add zeros around its input. It cannot crop it, nor spread it out as a transposed convolution does.
    shape, crops = tuple(op.operand_shapes[0][axis] for axis in x_order), [(0, 0), (0, 0), *sides.clip(max=0)]
    result = graph.add(
        "Conv",
        padded(graph, x, shape, np.zeros((), x.dtype), crops, [0, 0, *gaps]),
        graph.transpose(kernel, [*kernel_order, *numbers.kernel_spatial_dimensions]),
        strides=op.get("window_strides", [1] * rank),
        pads=sides.clip(min=0).T.ravel().tolist(),
        dilations=op.get("rhs_dilation", [1] * rank),
        group=op["feature_group_count"],
    )
    return graph.transpose(result, np.argsort([*result_order, *numbers.output_spatial_dimensions]))


def _reducers(op: Instruction) -> tuple[str, str]:
    names = [step.name for step in op.body]
    if len(names) != 1 or names[0] not in REDUCERS or (names[0] in ("and", "or") and op.dtype != bool):
        raise unsupported(f"the operation {op.name} with {', '.join(dict.fromkeys(names))}")
    return REDUCERS[names[0]]


def _reduce(graph: Graph, op: Instruction, x: Value, *others: Value) -> Value | list[Value]:
    x, axes = widened(graph, x), op["dimensions"]
    if len(op.results) == 2 and {step.name for step in op.body} == BODY_OF_ARGMAX:
        extreme = "Max" if op.body[0]["comparison_direction"] == "GT" else "Min"
        value = graph.add(f"Reduce{extreme}", x, axes, keepdims=0)
        index = graph.add(f"Arg{extreme}", x, axis=axes[0], keepdims=0)
        return [graph.cast(value, op.dtype), graph.cast(index, others[0].dtype)]
    pairwise, along_axes = _reducers(op)
    reduced = graph.add(along_axes, x, axes, keepdims=0) if axes else x
    return graph.cast(graph.add(pairwise, reduced, widened(graph, others[0])), op.dtype)


def _reduce_window(graph: Graph, op: Instruction, x: Value, initial: Value, *_: Value) -> Value:
    """Combines shifted slices, one axis at a time. ONNX's own pooling takes only one layout."""
    combine, ones = partial(graph.add, _reducers(op)[0]), [1] * len(op.shape)
    sides, gaps = op.get("padding", []), np.subtract(op.get("base_dilations", ones), 1).tolist()
    x = padded(graph, widened(graph, x), op.operand_shapes[0], widened(graph, initial), sides, gaps)
    windows = zip(
        op["window_dimensions"], op.get("window_strides", ones), op.get("window_dilations", ones), strict=True
    )
    for axis, (size, stride, dilation) in enumerate(windows):
        if (size, stride) != (1, 1):
            last = (size - 1) * dilation
            starts = range(0, last + 1, dilation)
            x = reduce(combine, [graph.add("Slice", x, [i], [i - last or END], [axis], [stride]) for i in starts])
    return graph.cast(x, op.dtype)


RULES: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    "dot_general": _dot,
    "reduce": _reduce,
    "reduce_window": _reduce_window,
}
