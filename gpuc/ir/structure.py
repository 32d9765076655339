"""The constructors of the primitives that move or combine elements. Each returns the simplest form that it can."""

from collections.abc import Callable, Iterable, Sequence
from math import prod

import numpy as np

from gpuc.errors import ModelError
from gpuc.ir.index import ZERO, Expr, axes_of, flatten, variable
from gpuc.ir.limits import spend
from gpuc.ir.primitives import Concat, Contract, Reduce, Transpose, View
from gpuc.ir.tensor import Tensor, broadcast_shapes, build, constant, reshape, with_rank

LOOKUP_LIMIT = 1 << 29
"""Looked-up indices are clamped to this size, which leaves room for arithmetic on them in 32 bits."""


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return int(axis) % rank


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    order = tuple(normalize_axis(axis, x.rank) for axis in order)
    if sorted(order) != list(range(x.rank)):
        raise ModelError(f"{list(order)} is not an order of {x.rank} axes")
    if isinstance(x.op, Transpose):
        order, x = tuple(x.op.order[axis] for axis in order), x.inputs[0]
    shape = tuple(x.shape[axis] for axis in order)
    moved = [axis for axis in order if x.shape[axis] != 1]
    return reshape(x, shape) if moved == sorted(moved) else build(Transpose(order), [x], shape, x.dtype)


def view(
    x: Tensor,
    shape: Sequence[int],
    index: Callable[..., Sequence[Expr | int]],
    fill: float | None = None,
    lookups: Sequence[Tensor] = (),
) -> Tensor:
    """The tensor whose element `i` is `x[index(*i, *looked_up)]`.

    Each of `lookups` is an integer tensor that broadcasts to `shape`; `index` gets its element there too.
    An index out of bounds gives `fill`, or with no `fill` is clamped.
    """
    shape = tuple(map(int, shape))
    if min(shape, default=0) < 0:
        raise ModelError(f"the result would have the shape {list(shape)}")
    if 0 in shape:
        return constant(np.zeros(shape, x.dtype))
    if x.size == 0:
        if fill is None:
            raise ModelError("it takes elements from an empty tensor")
        return broadcast_to(constant(fill, x.dtype), shape)
    if broadcast_shapes(shape, *(v.shape for v in lookups)) != shape:
        raise ModelError(f"its indices do not broadcast to {list(shape)}")
    spend(4 * (len(shape) + x.rank))  # Index arithmetic is the slow part of lowering.
    axes = axes_of(shape)
    source = tuple(
        ZERO + i
        for i in index(*axes, *(variable(f"v{n}", 2 * LOOKUP_LIMIT + 1, -LOOKUP_LIMIT) for n in range(len(lookups))))
    )
    pairs = list(zip(source, x.shape, strict=True))
    if fill is None or all(i.within(extent) for i, extent in pairs):
        source, fill = tuple(i.clamp(0, extent - 1) for i, extent in pairs), None
        if prod(shape) == x.size and flatten(source, x.shape) == flatten(axes, shape):
            return reshape(x, shape)
    return build(View(source, fill), [x, *(with_rank(v, len(shape)) for v in lookups)], shape, x.dtype)


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    shape = tuple(map(int, shape))
    if broadcast_shapes(x.shape, shape) != shape:
        raise ModelError(f"shape {list(x.shape)} does not broadcast to {list(shape)}")
    return view(x, shape, lambda *i: [j if n > 1 else 0 for j, n in zip(i[len(i) - x.rank :], x.shape, strict=True)])


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [x for x in parts if x.size] or parts
    first = parts[0]
    axis = normalize_axis(axis, first.rank)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    if any(
        (x.rank, x.dtype, x.shape[:axis], x.shape[axis + 1 :]) != (first.rank, first.dtype, before, after)
        for x in parts
    ):
        raise ModelError(f"{', '.join(f'{x.dtype}{list(x.shape)}' for x in parts)} cannot be joined on axis {axis}")
    shape = (*before, sum(x.shape[axis] for x in parts), *after)
    return first if len(parts) == 1 else build(Concat(axis), parts, shape, first.dtype)


def reduce(function: str, x: Tensor, axes: Iterable[int], keepdims: bool = False) -> Tensor:
    """Combine along `axes` with `add`, `mul`, `min` or `max`."""
    axes = sorted({normalize_axis(axis, x.rank) for axis in axes})
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    op = Reduce(function, tuple(axis for axis in axes if x.shape[axis] != 1))
    if x.size == 0:
        x = broadcast_to(constant(op.identity(x.dtype), x.dtype), kept)
    elif op.axes:
        x = build(op, [x], kept, x.dtype)
    return x if keepdims else reshape(x, [n for axis, n in enumerate(kept) if axis not in axes])


def contract(a: Tensor, b: Tensor, depth: int = 1) -> Tensor:
    """`a[*rows, *k]` times `b[*rows, *k, n]`, summed over the `depth` axes of k. The rows of both broadcast."""
    k, n = a.shape[-depth:], b.shape[-1]
    if a.dtype != b.dtype or b.shape[-depth - 1 : -1] != k:
        raise ModelError(f"{a.dtype}{list(a.shape)} cannot be multiplied by {b.dtype}{list(b.shape)}")
    rows = broadcast_shapes(a.shape[:-depth], b.shape[: -depth - 1])
    if 0 in k:
        return broadcast_to(constant(0, a.dtype), (*rows, n))
    b_rows = with_rank(b, len(rows) + depth + 1).shape[: len(rows)]
    a = broadcast_to(a, rows + k)
    k = tuple(extent for extent in k if extent != 1) or (1,)
    return build(Contract(len(k)), [reshape(a, rows + k), reshape(b, (*b_rows, *k, n))], (*rows, n), a.dtype)
