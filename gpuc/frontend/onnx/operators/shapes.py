"""Operators that make tensors, or rearrange them in ways that constants decide."""

from collections.abc import Callable, Sequence
from math import ceil, prod

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend.onnx.operands import (
    Ints,
    Operator,
    channels_first,
    channels_last,
    choose,
    dtype_of,
    ints,
    known,
)
from gpuc.ir import Tensor
from gpuc.ops import movement


def constant(**attributes: object) -> Tensor:
    ((name, value),) = attributes.items()
    if isinstance(value, Tensor):
        return value
    if name.startswith("value_string"):
        raise UnsupportedError("it holds strings")
    return ir.constant(value, np.int64 if name.startswith("value_int") else np.float32)


def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return ir.broadcast_to(ir.constant(0, np.float32) if value is None else ir.reshape(value, ()), ints(shape))


def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, end, step = (known(x).item() for x in (start, limit, delta))
    length = max(ceil((end - first) / step), 0)
    ir.reserve(length, 2)
    return ir.constant(first + np.arange(length) * step, start.dtype)


def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    diagonal = ir.apply("equal", movement.iota(x.shape, 0) + k, movement.iota(x.shape, 1))
    return ir.cast(diagonal, x.dtype if dtype is None else dtype_of(dtype))


def shape(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return ir.constant(data.shape[start:end], np.int64)


def size(data: Tensor) -> Tensor:
    return ir.constant(data.size, np.int64)


def reshape(data: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return ir.reshape(data, [n if n or allowzero else data.shape[axis] for axis, n in enumerate(ints(shape))])


def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else ir.normalize_axis(axis, x.rank)
    return ir.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:
    return movement.squeeze(data, *(ints(axes) or [axis for axis, n in enumerate(data.shape) if n == 1]))


def unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    return movement.expand_dims(data, *ints(axes))


def transpose(data: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return ir.transpose(data, range(data.rank)[::-1] if perm is None else perm)


def expand(x: Tensor, shape: Tensor) -> Tensor:
    return ir.broadcast_to(x, ir.broadcast_shapes(x.shape, tuple(ints(shape))))


def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return movement.tile(x, ints(repeats))


def concat(*inputs: Tensor, axis: int) -> Tensor:
    return ir.concat(inputs, axis)


def split(x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int) -> tuple[Tensor, ...]:
    extent = x.shape[ir.normalize_axis(axis, x.rank)]
    ends = np.minimum(np.arange(num_outputs + 1) * -(-extent // num_outputs), extent)
    return tuple(movement.split(x, ints(split, num_outputs) or np.diff(ends).tolist(), axis))


def strided_slice(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    begins, slices = ints(starts), {}
    for axis, start, end, step in zip(
        ints(axes) or range(len(begins)), begins, ints(ends), ints(steps) or [1] * len(begins), strict=True
    ):
        # Going backward from before the first element, ONNX still takes that element, and Python does not.
        slices[axis] = slice(max(start, -data.shape[ir.normalize_axis(axis, data.rank)]), end, step)
    return movement.slice_axes(data, slices)


def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return movement.slice_axes(x, {2: slice(top, top + height), 3: slice(left, left + width)})


def pad(
    data: Tensor,
    pads: Ints,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    mode = choose("mode", mode, {name: name for name in ("constant", "edge", "reflect", "wrap")})
    amounts, pairs = ints(pads), [(0, 0)] * data.rank
    padded = range(data.rank) if axes is None else ints(axes)
    if len(amounts) != 2 * len(padded):
        raise ModelError(f"{len(amounts)} pads do not suit {len(padded)} axes")
    for n, axis in enumerate(padded):
        pairs[ir.normalize_axis(axis, data.rank)] = amounts[n], amounts[len(padded) + n]
    if mode != "constant":
        cropped = movement.pad(data, [(min(before, 0), min(after, 0)) for before, after in pairs])
        return movement.pad(cropped, [(max(before, 0), max(after, 0)) for before, after in pairs], mode)
    if isinstance(value, Tensor):
        return movement.pad_with(data, pairs, value) if value.size else movement.pad(data, pairs)
    return movement.pad(data, pairs, fill=value or 0)


def in_blocks_of_pixels(rearrange: Callable[[Tensor, int, bool], Tensor]) -> Operator:
    def operator(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
        return channels_first(rearrange(channels_last(x), blocksize, choose("mode", mode, {"DCR": False, "CRD": True})))

    return operator
