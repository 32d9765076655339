"""Operators that combine or order the elements along axes."""

from collections.abc import Callable, Sequence

import numpy as np

from gpuc import ir
from gpuc.frontend.onnx.operands import Ints, Operator, in_float32, integer, ints
from gpuc.frontend.onnx.operators.shapes import flatten
from gpuc.ir import Tensor
from gpuc.ops import math, order
from gpuc.ops.movement import iota, pad, squeeze

Combine = Callable[[Tensor, Sequence[int]], Tensor]
"""Reduces these axes to length 1."""


def reduction(combine: Combine) -> Operator:
    @in_float32
    def operator(data: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        reduced = ints(axes) or ([] if noop_with_empty_axes else range(data.rank))
        result = ir.cast(combine(data, reduced), data.dtype)
        return result if keepdims else squeeze(result, *reduced)

    return operator


def combining(function: str) -> Combine:
    return lambda x, axes: ir.reduce(function, x, axes, keepdims=True)


total = combining("add")


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return math.mean(x, axes, keepdims=True)


def l1(x: Tensor, axes: Sequence[int]) -> Tensor:
    return total(ir.apply("abs", x), axes)


def sum_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    return total(x * x, axes)


def l2(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ir.apply("sqrt", sum_square(_real(x), axes))


def log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ir.apply("log", total(_real(x), axes))


def log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = _finite(ir.reduce("max", _real(x), axes, keepdims=True))
    return log_sum(ir.apply("exp", _real(x) - peak), axes) + peak


def _finite(peak: Tensor) -> Tensor:
    return ir.apply("where", ir.apply("isinf", peak), 0, peak)


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "f" else ir.cast(x, np.float32)


def arg_extreme(function: str) -> Operator:
    def operator(data: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        index = ir.cast(order.arg_extreme(function, data, axis, bool(select_last_index)), np.int64)
        return index if keepdims else squeeze(index, axis)

    return operator


def cumulative(function: str) -> Operator:
    def operator(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        return order.cumulative(function, x, integer(axis), bool(exclusive), bool(reverse))

    return operator


@in_float32
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    """No one peak suits every prefix, so each round joins two prefixes about their own, doubling the length."""
    axis, reach = ir.normalize_axis(axis, x.rank), 1
    while reach < x.shape[axis]:
        earlier = pad(x, [(reach, -reach) if n == axis else (0, 0) for n in range(x.rank)], fill=-np.inf)
        peak = _finite(ir.apply("max", x, earlier))
        x, reach = ir.apply("log", ir.apply("exp", x - peak) + ir.apply("exp", earlier - peak)) + peak, 2 * reach
    return x


def top_k(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    values, indices = order.top_k(x, integer(k), axis, bool(largest))
    return values, ir.cast(indices, np.int64)


def hardmax(x: Tensor, axis: int) -> Tensor:
    return ir.cast(ir.apply("equal", order.arg_extreme("max", x, axis), iota(x.shape, axis)), x.dtype)


def softmax_versions(function: Callable[[Tensor, int], Tensor]) -> dict[int, Operator]:
    """Before opset 13, Softmax and its kin work on all the axes from `axis` on, as if they were one."""

    def old(x: Tensor, *, axis: int = 1) -> Tensor:
        if axis in (-1, x.rank - 1):
            return function(x, -1)
        return ir.reshape(function(flatten(x, axis=axis), 1), x.shape)

    return {1: old, 13: lambda x, *, axis=-1: function(x, axis)}
