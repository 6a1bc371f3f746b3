"""The walk over a StableHLO module. Calls, branches and loops are laid out flat; all else has a rule."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context

from cleanjax.evaluation.onnx import elementwise, indexing, reductions, shapes
from cleanjax.evaluation.onnx.graph import Graph, Tensor, Value
from cleanjax.evaluation.onnx.shapes import Broadcast, expanded
from cleanjax.evaluation.onnx.stablehlo import Instruction, shape_of, unsupported

RULES: dict[str, Callable[..., Any]] = {**shapes.RULES, **indexing.RULES, **reductions.RULES}
"""Each takes the graph, the instruction and its operands, and gives the result or a list of them."""
HINTS_TO_XLA = ("optimization_barrier", "sharding_constraint", "Sharding")
LONGEST_LOOP = 1000

Values = Sequence[Value | Broadcast]
Scope = ChainMap[ir.Value, Value | Broadcast]


def to_onnx(exported: jax.export.Exported, input_names: Sequence[str], output_names: Sequence[str]) -> bytes:
    """`exported` is for the CPU alone. The names are those of its flattened arguments and results."""
    graph = Graph()
    inputs = [graph.input(name, array) for name, array in zip(input_names, exported.in_avals, strict=True)]
    with make_ir_context():
        module = ir.Module.parse(exported.mlir_module())
        results = ModuleWalk(module, graph).call("main", [inputs[index] for index in exported.module_kept_var_idx])
    outputs = [expanded(graph, result) for result in results]
    return graph.model(output_names, outputs, exported.out_avals).SerializeToString()


class ModuleWalk:
    def __init__(self, module: ir.Module, graph: Graph) -> None:
        self._functions, self._graph = ir.SymbolTable(module.operation), graph

    def call(self, function: str, arguments: Values) -> Values:
        return self._block(self._functions[function].regions[0].blocks[0], arguments, ChainMap())

    def _block(self, block: ir.Block, arguments: Values, outer: Scope) -> Values:
        scope = outer.new_child(dict(zip(block.arguments, arguments, strict=True)))
        *body, last = map(Instruction, block.operations)
        for op in body:
            results = self._instruction(op, [scope[operand] for operand in op.operands], scope)
            for name, result in zip(op.results, results, strict=True):
                scope[name] = result
                if isinstance(result, Tensor):
                    self._graph.declare_shape(result, shape_of(name))
        return [scope[operand] for operand in last.operands]

    def _instruction(self, op: Instruction, operands: Values, scope: Scope) -> Values:
        graph = self._graph
        match op.name:
            case "shape_assertion":
                return []
            case "call":
                return self.call(op["callee"], operands)
            case "composite":
                return self.call(op["decomposition"], operands)
            case "case":
                return self._branches(op, expanded(graph, operands[0]), scope)
            case "while":
                return self._loop(op, operands, scope)
            case name if name in HINTS_TO_XLA:
                return operands
            case name if name in elementwise.RULES:
                return [elementwise.apply(graph, op, operands)]
            case name if name in RULES:
                result = RULES[name](graph, op, *(expanded(graph, operand) for operand in operands))
                return result if isinstance(result, list) else [result]
        raise unsupported(f"the operation {op.name}")

    def _branches(self, op: Instruction, index: Value, scope: Scope) -> Values:
        """The platform's index is a constant. For any other, every branch is computed and one is selected."""
        if isinstance(index, np.ndarray):
            return self._block(op.blocks[int(index)], [], scope)
        graph, branches = self._graph, [self._block(block, [], scope) for block in op.blocks]
        results = [expanded(graph, result) for result in branches.pop()]
        for number, branch in enumerate(branches):
            taken = graph.add("Equal", index, np.array(number, index.dtype))
            pairs = zip(branch, results, strict=True)
            results = [elementwise.select(graph, taken, expanded(graph, ours), others) for ours, others in pairs]
        return results

    def _loop(self, op: Instruction, state: Values, scope: Scope) -> Values:
        condition, body = op.blocks
        for _ in range(LONGEST_LOOP + 1):
            (goes_on,) = self._block(condition, state, scope)
            if not isinstance(goes_on, np.ndarray):
                raise unsupported("a loop whose length depends on its inputs")
            if not goes_on:
                return state
            state = self._block(body, state, scope)
        raise unsupported(f"a loop of more than {LONGEST_LOOP} steps")
