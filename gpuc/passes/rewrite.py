"""Applies match-or-None rules to a graph until none matches, and merges equal tensors on the way."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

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
        # A rule can set off another at each link of a chain that is longer than Python's stack is deep.
        pending = [iter([x])]
        while pending:
            if (needed := next(pending[-1], None)) is None:
                pending.pop()
            elif needed not in self._final:
                pending.append(self._finish(needed))
        return self._final[x]

    def _finish(self, x: Tensor) -> Iterator[Tensor]:
        """Finds the final form of `x`. It yields each tensor whose own it needs first."""
        final = self._final
        yield from x.inputs
        operands = tuple(final[y] for y in x.inputs)
        with ir.source_ops(*x.origin):
            y = x if operands == x.inputs else _rebuild(x, operands)
            y = self._known.setdefault(_identity(y), y)
            replacement = None if y in final else next((z for rule in self._rules if (z := rule(y)) is not None), None)
        if replacement is not None:
            yield replacement
            final[y] = final[replacement]
        final[x] = final.setdefault(y, y)
        final.setdefault(final[x], final[x])

    def follow(self, x: Tensor) -> Tensor | None:
        """A transpose or reshape that has left the graph still says how its operand is arranged in the source."""
        gone = []
        while x not in self._final and isinstance(x.op, ir.Reshape | ir.Transpose):
            gone.append(x)
            (x,) = x.inputs
        if x not in self._final:
            return None
        return reduce(lambda operand, y: _rebuild(y, [operand]), reversed(gone), self._final[x])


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
