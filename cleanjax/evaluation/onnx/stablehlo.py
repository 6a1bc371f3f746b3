"""StableHLO's operations, read out of MLIR as plain Python and NumPy values."""

from functools import cached_property
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from cleanjax.errors import UsageError

Shape = tuple[int | None, ...]
"""None is a size that depends on the batch."""

# Runtimes have few kernels for half precision, so it becomes float32.
DTYPES = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("bf16", "f16", "f32"), "float32"),
    "f64": "float64",
}
DIMENSION_NUMBERS = {
    "convolution": ("dimension_numbers", stablehlo.ConvDimensionNumbers),
    "dot_general": ("dot_dimension_numbers", stablehlo.DotDimensionNumbers),
    "dynamic_gather": ("dimension_numbers", stablehlo.GatherDimensionNumbers),
    "gather": ("dimension_numbers", stablehlo.GatherDimensionNumbers),
    "scatter": ("scatter_dimension_numbers", stablehlo.ScatterDimensionNumbers),
}


def unsupported(what: str) -> UsageError:
    return UsageError(f"the network uses {what}, which the ONNX export does not support; export it as .jax")


def shape_of(value: ir.Value) -> Shape:
    return tuple(size if size >= 0 else None for size in ir.RankedTensorType(value.type).shape)


def dtype_of(value: ir.Value | ir.DenseElementsAttr) -> np.dtype:
    name = str(ir.RankedTensorType(value.type).element_type)
    if name not in DTYPES:
        raise unsupported(f"numbers of type {name}")
    return np.dtype(DTYPES[name])


class Instruction:
    """One operation. `shape` and `dtype` are those of its first result."""

    def __init__(self, operation: Any) -> None:
        self._operation = operation = operation.operation
        self.operands, self.results = list(operation.operands), list(operation.results)
        self.blocks = [region.blocks[0] for region in operation.regions]
        # What StableHLO lacks is a call with the real operation's name.
        name = self.get("call_target_name", operation.name)
        self.name: str = name.rpartition(".")[2]

    @property
    def shape(self) -> Shape:
        return shape_of(self.results[0])

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.results[0])

    @cached_property
    def operand_shapes(self) -> list[Shape]:
        return [shape_of(operand) for operand in self.operands]

    @property
    def body(self) -> list[Instruction]:
        """What a reduction or a scatter applies to each pair of elements."""
        return [Instruction(operation) for operation in self.blocks[0].operations][:-1]

    @property
    def dimension_numbers(self) -> Any:
        name, reader = DIMENSION_NUMBERS[self.name]
        return reader(self._operation.attributes[name])

    def get(self, name: str, default: Any) -> Any:
        return self[name] if name in self._operation.attributes else default

    def __getitem__(self, name: str) -> Any:
        attribute = self._operation.attributes[name]
        if name == "comparison_direction":
            return stablehlo.ComparisonDirectionAttr(attribute).value
        if isinstance(attribute, ir.DenseElementsAttr):
            return _array(attribute)
        return list(attribute) if isinstance(attribute, ir.DenseI64ArrayAttr) else attribute.value


def _array(attribute: Any) -> np.ndarray:
    dtype, shape = dtype_of(attribute), attribute.type.shape
    if attribute.is_splat:
        return np.full(shape, attribute.get_splat_value().value).astype(dtype)
    if isinstance(attribute.type.element_type, ir.BF16Type):
        # MLIR's bindings cannot read them.
        raise unsupported("weights that are stored as bfloat16")
    return np.array(attribute, dtype).reshape(shape)
