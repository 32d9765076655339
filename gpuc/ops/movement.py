"""Operators that only move elements."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.ir import Expr, Tensor
from gpuc.ir.limits import count_parts


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(ir.normalize_axis(destination, x.rank), order.pop(ir.normalize_axis(source, x.rank)))
    return ir.transpose(x, order)


def expand_dims(x: Tensor, *axes: int) -> Tensor:
    """Add axes of length 1 at these positions of the result."""
    shape = list(x.shape)
    for axis in sorted(ir.normalize_axis(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return ir.reshape(x, shape)


def squeeze(x: Tensor, *axes: int) -> Tensor:
    dropped = {ir.normalize_axis(axis, x.rank) for axis in axes}
    return ir.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in dropped])


def slice_axes(x: Tensor, slices: Mapping[int, slice]) -> Tensor:
    """Python's slicing, on the given axes."""
    ranges = [range(n) for n in x.shape]
    for axis, part in slices.items():
        ranges[ir.normalize_axis(axis, x.rank)] = ranges[axis][part]
    shape = [len(r) for r in ranges]
    return ir.view(x, shape, lambda *i: [j * r.step + r.start for j, r in zip(i, ranges, strict=True)])


def split(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    if sum(sizes) != x.shape[ir.normalize_axis(axis, x.rank)]:
        raise ModelError(f"axis {axis} of shape {list(x.shape)} cannot be split into {[int(n) for n in sizes]}")
    return [slice_axes(x, {axis: slice(*ends)}) for ends in pairwise(accumulate(sizes, initial=0))]


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return ir.concat([expand_dims(x, axis) for x in parts], axis)


def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    count_parts(parts := x.shape[ir.normalize_axis(axis, x.rank)])
    return [squeeze(part, axis) for part in split(x, [1] * parts, axis)]


def tile(x: Tensor, repeats: Sequence[int]) -> Tensor:
    shape = [n * times for n, times in zip(x.shape, repeats, strict=True)]
    return ir.view(x, shape, lambda *i: [j % n for j, n in zip(i, x.shape, strict=True)])


def pad(x: Tensor, pads: Sequence[tuple[int, int]], mode: str = "constant", fill: float = 0) -> Tensor:
    """NumPy's modes `constant`, `edge`, `wrap`, `reflect` and `symmetric`. Negative pads crop."""

    def source(i: Expr, n: int) -> Expr:
        if mode in ("constant", "edge") or i.within(n) or n == 1:
            return i
        if mode == "wrap":
            return i % n
        i %= 2 * n - 2 if mode == "reflect" else 2 * n
        return i.clamp(0, n - 1) + i.clamp(0, n - 1 if mode == "reflect" else n) - i

    return ir.view(
        x,
        [n + before + after for n, (before, after) in zip(x.shape, pads, strict=True)],
        lambda *i: [source(j - before, n) for j, n, (before, _) in zip(i, x.shape, pads, strict=True)],
        fill if mode == "constant" else None,
    )


def pad_with(x: Tensor, pads: Sequence[tuple[int, int]], value: Tensor) -> Tensor:
    """Pad with one element, which may be known only at run time."""
    if (fill := ir.value_of(value)) is not None:
        return pad(x, pads, fill=fill.item())
    inside = pad(ir.broadcast_to(ir.constant(True), x.shape), pads)
    return ir.apply("where", inside, pad(x, pads), ir.reshape(value, ()))


def in_blocks(x: Tensor, axis: int, block: int, fill: float) -> Tensor:
    """Split an axis, which counts from zero, in two. The second has length `block`."""
    shape = (*x.shape[:axis], -(-x.shape[axis] // block), block, *x.shape[axis + 1 :])
    return ir.view(x, shape, lambda *i: [*i[:axis], i[axis] * block + i[axis + 1], *i[axis + 2 :]], fill)


def depth_to_space(x: Tensor, block: int, channel_first: bool = False) -> Tensor:
    """Each pixel's channels become a block of pixels. They are in order of place, or else of the resulting channel."""
    batch, height, width, _ = x.shape
    depth, order = (
        ((-1, block, block), (0, 1, 4, 2, 5, 3)) if channel_first else ((block, block, -1), (0, 1, 3, 2, 4, 5))
    )
    blocks = ir.transpose(ir.reshape(x, (batch, height, width, *depth)), order)
    return ir.reshape(blocks, (batch, height * block, width * block, -1))


def space_to_depth(x: Tensor, block: int, channel_first: bool = False) -> Tensor:
    batch, height, width, channels = x.shape
    blocks = ir.reshape(x, (batch, height // block, block, width // block, block, channels))
    blocks = ir.transpose(blocks, (0, 1, 3, 5, 2, 4) if channel_first else (0, 1, 3, 2, 4, 5))
    return ir.reshape(blocks, (batch, height // block, width // block, -1))


def wrap_negative(indices: Tensor, extent: int) -> Tensor:
    """Indices as int32, with negative ones counted from the end."""
    indices = ir.cast(indices, np.int32)
    return ir.apply("where", indices < 0, indices + extent, indices)


def gather(x: Tensor, indices: Tensor, axis: int, batch_dims: int = 0) -> Tensor:
    """`np.take`, for each index of the first `batch_dims` axes, which both tensors share."""
    axis = ir.normalize_axis(axis, x.rank)
    indices = wrap_negative(indices, x.shape[axis])
    picks, after = indices.shape[batch_dims:], x.shape[axis + 1 :]
    shape, end = x.shape[:axis] + picks + after, axis + len(picks)
    if (known := ir.value_of(indices)) is not None and known.size:
        if known.min() < 0 or known.max() >= x.shape[axis]:
            raise ModelError(f"an index is out of range for axis {axis} of shape {list(x.shape)}")
        start, step = int(known.flat[0]), int(known.flat[1] - known.flat[0]) if known.size > 1 else 0
        if not batch_dims and np.array_equal(known.ravel(), start + step * np.arange(known.size)):
            return ir.view(x, shape, lambda *i: [*i[:axis], ir.flatten(i[axis:end], picks) * step + start, *i[end:]])
    lookup = ir.reshape(indices, indices.shape[:batch_dims] + (1,) * (axis - batch_dims) + picks + (1,) * len(after))
    return ir.view(x, shape, lambda *i: [*i[:axis], i[-1], *i[end:-1]], lookups=[lookup])


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`np.take_along_axis`."""
    axis = ir.normalize_axis(axis, x.rank)
    lookup = wrap_negative(indices, x.shape[axis])
    return ir.view(x, indices.shape, lambda *i: [*i[:axis], i[-1], *i[axis + 1 : -1]], lookups=[lookup])


def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The last axis of `indices` holds coordinates on the axes of `x` that follow the batch axes."""
    picks, depth = indices.shape[:-1], indices.shape[-1]
    after = x.shape[batch_dims + depth :]
    coordinates = zip(unstack(indices, -1), x.shape[batch_dims:], strict=False)
    lookups = [ir.reshape(wrap_negative(c, extent), picks + (1,) * len(after)) for c, extent in coordinates]
    rank = len(picks + after)
    return ir.view(x, picks + after, lambda *i: [*i[:batch_dims], *i[rank:], *i[len(picks) : rank]], lookups=lookups)


def reverse_sequence(x: Tensor, lengths: Tensor, axis: int, batch_axis: int) -> Tensor:
    """Reverse the first `lengths[n]` elements along `axis`, for each `n` along `batch_axis`."""
    lengths = move_axis(ir.with_rank(ir.cast(lengths, np.int32), x.rank), -1, batch_axis)
    step = iota(x.shape, axis)
    return gather_elements(
        x, ir.broadcast_to(ir.apply("where", step < lengths, lengths - 1 - step, step), x.shape), axis
    )


def one_hot(indices: Tensor, depth: int, axis: int, on: Tensor, off: Tensor) -> Tensor:
    indices = expand_dims(ir.cast(indices, np.int32), axis)
    classes = move_axis(ir.with_rank(iota([depth], 0), indices.rank), -1, axis)
    return ir.apply("where", ir.apply("equal", indices, classes), ir.reshape(on, ()), ir.reshape(off, ()))


def iota(shape: Sequence[int], axis: int, dtype: np.typing.DTypeLike = np.int32) -> Tensor:
    """Each element's index along `axis`, shaped to broadcast against `shape`."""
    axis = ir.normalize_axis(axis, len(shape))
    ir.reserve(shape[axis])
    return ir.constant(np.arange(shape[axis], dtype=dtype).reshape([-1 if a == axis else 1 for a in range(len(shape))]))
