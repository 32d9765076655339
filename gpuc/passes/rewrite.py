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
    rewriter = _Rewriter(rules)
    before = ir.count_uses(graph.results) if uses is not None else Counter()
    for x in ir.ancestors(graph.results):
        y = rewriter.visit(x)
        if uses is not None:
            uses[y] += before[x]
    followed = ((each, rewriter.follow(each.tensor)) for each in graph.landmarks)
    landmarks = tuple(replace(each, tensor=x) for each, x in followed if x is not None)
    return replace(graph.with_results(map(rewriter.visit, graph.results)), landmarks=landmarks)


class _Rewriter:
    """Not closures, which would call themselves and so keep every weight until the next full garbage collection."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._final: dict[Tensor, Tensor] = {}
        self._known: dict[Hashable, Tensor] = {}

    def visit(self, x: Tensor) -> Tensor:
        final = self._final
        if x not in final:
            operands = tuple(map(self.visit, x.inputs))
            with ir.source_ops(*x.origin):
                y = x if operands == x.inputs else _rebuild(x, operands)
                y = self._known.setdefault(_identity(y), y)
                if y not in final:
                    replacement = next((z for rule in self._rules if (z := rule(y)) is not None), None)
                    final[y] = y if replacement is None else self.visit(replacement)
            final[x] = final[y]
            final.setdefault(final[x], final[x])
        return final[x]

    def follow(self, x: Tensor) -> Tensor | None:
        """A transpose or reshape that has left the graph still says how its operand is arranged in the source."""
        if x in self._final or not isinstance(x.op, ir.Reshape | ir.Transpose):
            return self._final.get(x)
        return None if (operand := self.follow(x.inputs[0])) is None else _rebuild(x, [operand])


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
