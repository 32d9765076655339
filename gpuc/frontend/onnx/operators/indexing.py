"""Operators that pick or place elements by index, or by a mask."""

from collections.abc import Callable

import numpy as np

from gpuc import ir
from gpuc.frontend.onnx.operands import along, choose, decided, full, integer
from gpuc.ir import Tensor
from gpuc.ops import movement, scatter
from gpuc.ops.movement import iota


def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return movement.gather(data, indices, axis)


def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return movement.gather_elements(data, indices, axis)


def non_zero(x: Tensor) -> Tensor:
    """PyTorch writes `arange` with this before opset 11."""
    return ir.constant(np.nonzero(np.atleast_1d(decided(x))), np.int64)


def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    chosen = movement.squeeze(non_zero(condition), 0)
    return gather(ir.reshape(x, [x.size]), chosen) if axis is None else gather(x, chosen, axis=axis)


def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _reduced(lambda x, u, how: scatter.scatter_elements(x, indices, u, axis, how), data, updates, reduction)


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _reduced(lambda x, u, how: scatter.scatter_nd(x, indices, u, how), data, updates, reduction)


def _reduced(place: Callable[..., Tensor], data: Tensor, updates: Tensor, reduction: str) -> Tensor:
    functions = {"none": None, "add": "add", "mul": "mul", "min": "min", "max": "max", "mean": "add"}
    if reduction != "mean":
        return place(data, updates, choose("reduction", reduction, functions))
    real = data.dtype.kind == "f"
    wide = np.float32 if real else np.int64
    total = place(ir.cast(data, wide), ir.cast(updates, wide), "add")
    count = place(full(data.shape, 1, wide), full(updates.shape, 1, wide), "add")
    return ir.cast(ir.apply("div" if real else "floor_div", total, count), data.dtype)


def tensor_scatter(
    past_cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    source = iota(past_cache.shape, axis)
    if write_indices is not None:
        source -= along(ir.cast(write_indices, np.int32), 0, past_cache.rank)
    if choose("mode", mode, {"linear": False, "circular": True}):
        source = ir.apply("mod", source, past_cache.shape[axis])
    written = (source >= 0) & (source < update.shape[axis])
    return ir.apply(
        "where", written, movement.gather_elements(update, ir.broadcast_to(source, past_cache.shape), axis), past_cache
    )


def reverse_sequence(x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    return movement.reverse_sequence(x, sequence_lens, time_axis, batch_axis)


def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    classes = integer(depth)
    ir.reserve(classes)
    off, on = movement.unstack(values)
    return movement.one_hot(movement.wrap_negative(indices, classes), classes, axis, on, off)


def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    row, column = iota(x.shape, -2), iota(x.shape, -1)
    diagonal = row if k is None else row + ir.reshape(ir.cast(k, np.int32), ())
    return ir.apply("where", column >= diagonal if upper else column <= diagonal, x, 0)
