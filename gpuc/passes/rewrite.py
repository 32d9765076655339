"""Applies match-or-None rules to a graph until none matches, and merges equal tensors on the way."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from gpuc import ir
from gpuc.ir import Graph, Tensor
from gpuc.ir.tensor import build

Rule = Callable[[Tensor], Tensor | None]


def rewrite(graph: Graph, rules: Sequence[Rule], uses: Counter[Tensor] | None = None) -> Graph:
    """A rule sees a tensor whose operands are final. `uses` is kept up to date with how often each of those is used."""
    final: dict[Tensor, Tensor] = {}
    known: dict[Hashable, Tensor] = {}

    def visit(x: Tensor) -> Tensor:
        if x not in final:
            operands = tuple(map(visit, x.inputs))
            with ir.source_ops(*x.origin):
                y = x if operands == x.inputs else _rebuild(x, operands)
                y = known.setdefault(_identity(y), y)
                if y not in final:
                    replacement = next((z for rule in rules if (z := rule(y)) is not None), None)
                    final[y] = y if replacement is None else visit(replacement)
            final[x] = final[y]
            final.setdefault(final[x], final[x])
        return final[x]

    before = ir.count_uses(graph.results) if uses is not None else Counter()
    for x in ir.ancestors(graph.results):
        y = visit(x)
        if uses is not None:
            uses[y] += before[x]

    def follow(x: Tensor) -> Tensor | None:
        """A transpose or reshape that has left the graph still says how its operand is arranged in the source."""
        if x in final or not isinstance(x.op, ir.Reshape | ir.Transpose):
            return final.get(x)
        return None if (operand := follow(x.inputs[0])) is None else _rebuild(x, [operand])

    landmarks = [replace(each, tensor=z) for each in graph.landmarks if (z := follow(each.tensor)) is not None]
    return replace(graph.with_results(final[x] for x in graph.results), landmarks=tuple(landmarks))


def array_of(x: Tensor) -> np.ndarray | None:
    return x.op.array if isinstance(x.op, ir.Constant) else None


def _rebuild(x: Tensor, operands: Sequence[Tensor]) -> Tensor:
    if isinstance(x.op, ir.Reshape):
        return ir.reshape(operands[0], x.shape)
    if isinstance(x.op, ir.Transpose):
        return ir.transpose(operands[0], x.op.order)
    assert not isinstance(x.op, ir.Input | ir.Constant)
    return build(x.op, operands, x.shape, x.dtype)


def _identity(x: Tensor) -> Hashable:
    if isinstance(x.op, ir.Constant) and x.size <= 64:
        return x.op.array.tobytes(), x.shape, x.dtype
    return x.op, x.inputs, x.shape, x.dtype
