"""Finds the tensors that a result only rearranges, so that they can write it directly."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate

from gpuc import ir
from gpuc.ir import Expr, Tensor
from gpuc.ir.index import axes_of
from gpuc.kernels.chain import Export

_LONGEST_POSITION = 400
"""In characters. Each reshape can multiply its length."""
_MOST_PLACES = 4096
"""Of one tensor in one result. Each is a store in the shader, and each join of a tensor to itself doubles them."""


def find_exports(results: Sequence[Tensor]) -> dict[Tensor, list[Export]]:
    exports = defaultdict(list)
    for number, result in enumerate(results):
        for x, position in _sources(result):
            exports[x].append(Export(number, position))
    return exports


def _sources(result: Tensor) -> list[tuple[Tensor, Expr]]:
    """Each with where its elements go."""
    whole = result, ir.flatten(axes_of(result.shape), result.shape)
    sources, pending = [], [whole] if result.size else []
    places: Counter[Tensor] = Counter()
    while pending:
        x, position = pending.pop()
        places[x] += 1
        if places[x] > _MOST_PLACES:
            return [whole]
        if x.static or isinstance(x.op, ir.Input):
            sources.append((Tensor(ir.Map("copy"), (x,), x.shape, x.dtype, static=False), position))
        elif len(repr(position)) <= _LONGEST_POSITION and (parts := _parts(x)):
            for y, index in reversed(parts):
                pending.append((y, position.substitute({f"i{axis}": i for axis, i in enumerate(index)})))
        else:
            sources.append((x, position))
    return sources


def _parts(x: Tensor) -> list[tuple[Tensor, Sequence[Expr]]]:
    """If `x` only rearranges its operands, each of them with the index that its elements have in `x`."""
    match x.op, x.inputs:
        case ir.Reshape(), [y]:
            return [(y, ir.unflatten(ir.flatten(axes_of(y.shape), y.shape), x.shape))]
        case ir.Transpose(order), [y]:
            return [(y, [axes_of(y.shape)[axis] for axis in order])]
        case ir.Concat(along), operands:
            starts = accumulate((y.shape[along] for y in operands), initial=0)
            return [
                (y, [i + start * (axis == along) for axis, i in enumerate(axes_of(y.shape))])
                for y, start in zip(operands, starts, strict=False)
            ]
    return []
