"""Lowers some of a subgraph's nodes, for a delegate that leaves the others to the CPU."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend.calls import check_calls, reachable
from gpuc.frontend.constants import NotConstantError
from gpuc.frontend.tflite.lowering import Scope
from gpuc.frontend.tflite.model import Model, Node, Subgraph, TensorInfo
from gpuc.frontend.tflite.operators import DATA_DEPENDENT, OPERATORS
from gpuc.frontend.tflite.values import Value
from gpuc.frontend.tflite.variables import ON_RESOURCES
from gpuc.frontend.tflite.weights import PORT_TYPES

ShapeOf = Callable[[TensorInfo], ir.Shape]
"""The shape that the interpreter gives a tensor."""


@dataclass(frozen=True)
class Triage:
    """Nodes by their positions."""

    refusals: dict[int, str]
    """Why gpuc cannot compile each node that it cannot."""
    constant: set[int]
    """Those that only prepare weights, which a part folds into its own whoever claims them."""


def triage(model: Model, subgraph: Subgraph, shape_of: ShapeOf) -> Triage:
    walk, refusals = _Walk(model, subgraph, shape_of), {}
    unsized: set[TensorInfo] = set()
    constant, weights = set(), {info for info in subgraph.tensors if info.data is not None and not info.variable}
    for position, node in enumerate(subgraph.nodes):
        try:
            if not unsized.isdisjoint(node.inputs):
                raise NotConstantError(f"{node.label}: the shape of an operand is data-dependent")
            walk.lower(node)
            if weights.issuperset(filter(None, node.inputs)):
                constant.add(position)
                weights.update(node.outputs)
        except ModelError as error:
            refusals[position] = str(error)
            walk.skip(node)
            if isinstance(error, NotConstantError):
                unsized.update(node.outputs)
    return Triage(refusals, constant)


def lower_part(
    model: Model, subgraph: Subgraph, part: Container[int], outputs: Sequence[TensorInfo], shape_of: ShapeOf
) -> ir.Graph:
    """Ports are named by their tensors' indices. A variable that the part changes is an input, and an output too.

    Whatever constants and shapes decide outside the part is worked out again within it.
    """
    walk = _Walk(model, subgraph, shape_of)
    changed: dict[TensorInfo, Value] = {}
    for position, node in enumerate(subgraph.nodes):
        if position in part:
            walk.lower(node)
            changed |= {info: walk.variables[info] for info in node.inputs if info and info.variable}
            continue
        try:
            walk.lower(node)
        except ModelError:
            walk.skip(node)
        else:
            walk.cut(node)
    results = {info: walk.values[info] for info in outputs} | changed
    tensors = {info: x for info, x in results.items() if isinstance(x, ir.Tensor)}
    read = {x.op.name: x for x in ir.ancestors(list(tensors.values())) if isinstance(x.op, ir.Input)}
    return ir.Graph(
        tuple(ir.Port(name, x, subgraph.tensors[int(name)].quantization) for name, x in read.items()),
        tuple(ir.Port(str(info.index), x, info.quantization) for info, x in tensors.items()),
    )


class _Walk:
    def __init__(self, model: Model, subgraph: Subgraph, shape_of: ShapeOf) -> None:
        self._scope, self._shape_of = Scope(model), shape_of
        self.variables = self._scope.variables.current
        self.values: dict[TensorInfo, Value] = {}
        self._stand_in([*subgraph.inputs, *(info for info in subgraph.tensors if info.variable)])

    def lower(self, node: Node) -> None:
        check_calls([node], self._scope.model.callees)
        nodes = reachable([node], self._scope.model.callees)
        for each in nodes:
            # The interpreter owns a resource variable, and shows a delegate nothing of it.
            if each.operator not in OPERATORS or each.operator in ON_RESOURCES:
                kind = NotConstantError if any(n.operator in DATA_DEPENDENT for n in nodes) else UnsupportedError
                raise kind(f"{node.label}: gpuc does not take {each.operator} from an interpreter")
        if any(info and info.variable for each in nodes[1:] for info in each.inputs):
            raise UnsupportedError(f"{node.label}: a subgraph that it calls has variables")
        self._scope.lower(node, self.values)

    def skip(self, node: Node) -> None:
        self._stand_in([*node.outputs, *(info for info in node.inputs if info and info.variable)])

    def cut(self, node: Node) -> None:
        """What the CPU computes comes in as an input."""
        self._stand_in([info for info in node.inputs if info and info.variable])
        for info in node.outputs:
            if isinstance(x := self.values[info], ir.Tensor) and not x.static:
                # Not the interpreter's shape, which is stale within another partition.
                self.values[info] = ir.placeholder(str(info.index), x.shape, x.dtype)

    def _stand_in(self, tensors: Sequence[TensorInfo]) -> None:
        """Whatever reads one of a type that a GPU lacks is then refused, for having no data."""
        for info in tensors:
            self.values.pop(info, None)
            if info.type in PORT_TYPES:
                x = ir.placeholder(str(info.index), self._shape_of(info), np.dtype(info.type))
                (self.variables if info.variable else self.values)[info] = x
