"""Operators that depend on the order of elements along an axis: extremes, sorting and running totals."""

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.ir import Tensor
from gpuc.ops.movement import expand_dims, gather_elements, in_blocks, iota, move_axis, slice_axes

_SORT_BLOCK = 64
_SCAN_BLOCK = 32


def neutral(function: str, dtype: np.dtype) -> float:
    """The value that a reduction ignores. int64 runs as 32 bits, so it takes int32's limits."""
    return ir.Reduce(function, ()).identity(np.dtype(np.int32) if dtype == np.int64 else dtype)


def arg_extreme(function: str, x: Tensor, axis: int, last: bool = False) -> Tensor:
    """The int32 index of the first (or last) `min` or `max` along `axis`, which keeps length 1."""
    axis = ir.normalize_axis(axis, x.rank)
    found = ir.apply("equal", x, ir.reduce(function, x, [axis], keepdims=True))
    candidates = ir.apply("where", found, iota(x.shape, axis), 0 if last else x.shape[axis] - 1)
    return ir.reduce("max" if last else "min", candidates, [axis], keepdims=True)


def top_k(x: Tensor, k: int, axis: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest (or smallest) values, best first, and their int32 indices. Ties keep their order."""
    if not 0 <= k <= x.shape[ir.normalize_axis(axis, x.rank)]:
        raise ModelError(f"{k} elements cannot be taken from axis {axis} of shape {list(x.shape)}")
    indices = move_axis(_best_indices(move_axis(x, axis, -1), k, largest), -1, axis)
    return gather_elements(x, indices, axis), indices


def _best_indices(x: Tensor, k: int, largest: bool) -> Tensor:
    """Ranking is quadratic, so a long last axis is cut into blocks, and only each block's best go on."""
    *rows, n = x.shape
    block = max(4 * k, _SORT_BLOCK)
    if n <= 2 * block or not k:
        return _rank_and_pick(x, k, largest)
    blocks = in_blocks(x, x.rank - 1, block, neutral("max" if largest else "min", x.dtype))
    local = _rank_and_pick(blocks, k, largest)
    flat = (*rows, local.shape[-2] * k)
    winners = _best_indices(ir.reshape(gather_elements(blocks, local, -1), flat), k, largest)
    return gather_elements(ir.reshape(local + iota(local.shape, -2) * block, flat), winners, -1)


def _rank_and_pick(x: Tensor, k: int, largest: bool) -> Tensor:
    """An element's rank is the number of others that go before it."""
    n = x.shape[-1]
    other, own = expand_dims(x, -1), expand_dims(x, -2)
    other_index, own_index = iota((n, n), 0), iota((n, n), 1)
    wins_tie = ir.apply("where", ir.apply("equal", other, own), other_index, own_index) < own_index
    before = (other > own if largest else other < own) | wins_tie
    rank = expand_dims(ir.reduce("add", ir.cast(before, np.int32), [-2]), -1)
    return ir.reduce("max", ir.apply("where", ir.apply("equal", rank, iota((k,), 0)), other_index, 0), [-2])


def cumulative(function: str, x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running sums (`add`) or products (`mul`)."""
    axis = ir.normalize_axis(axis, x.rank)
    n, fill = x.shape[axis], neutral(function, x.dtype)
    if reverse:
        flip = {axis: slice(None, None, -1)}
        return slice_axes(cumulative(function, slice_axes(x, flip), axis, exclusive), flip)
    if n <= _SCAN_BLOCK:
        shape = (*x.shape[:axis], n, *x.shape[axis:])
        earlier = ir.view(x, shape, lambda *i: [*i[:axis], i[axis + 1] - i[axis] - exclusive, *i[axis + 2 :]], fill)
        return ir.reduce(function, earlier, [axis])
    blocks = in_blocks(x, axis, _SCAN_BLOCK, fill)
    carried = cumulative(function, ir.reduce(function, blocks, [axis + 1], keepdims=True), axis, exclusive=True)
    y = ir.apply(function, cumulative(function, blocks, axis + 1, exclusive), carried)
    y = ir.reshape(y, (*x.shape[:axis], y.shape[axis] * _SCAN_BLOCK, *x.shape[axis + 1 :]))
    return slice_axes(y, {axis: slice(n)})
