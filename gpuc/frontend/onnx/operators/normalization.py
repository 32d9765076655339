"""Normalisations. All take their statistics in float32, whatever `stash_type` says."""

from collections.abc import Sequence

import numpy as np

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.frontend.onnx.operands import along, channels_first, channels_last, choose, in_float32
from gpuc.frontend.onnx.operators import reductions
from gpuc.frontend.onnx.operators.reductions import mean
from gpuc.ir import Tensor
from gpuc.ops import math


def _standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the inverse of the standard deviation."""
    center = mean(x, axes)
    deviation = x - center
    inverse = ir.apply("rsqrt", mean(deviation * deviation, axes) + epsilon)
    return deviation * inverse, center, inverse


def _from_axis(x: Tensor, axis: int) -> range:
    return range(ir.normalize_axis(axis, x.rank), x.rank)


@in_float32
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    b: Tensor,
    input_mean: Tensor,
    input_var: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode:
        raise UnsupportedError("it is in training mode")
    factor = scale / ir.apply("sqrt", input_var + epsilon)
    shift = b - input_mean * factor
    if factor.rank > 1:
        return x * factor + shift
    return x * along(factor, 1, x.rank) + along(shift, 1, x.rank)


@in_float32
def instance_normalization(x: Tensor, scale: Tensor, b: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _standardize(x, range(2, x.rank), epsilon)[0] * along(scale, 1, x.rank) + along(b, 1, x.rank)


@in_float32
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """The scale and bias are for each group in opset 18, and for each channel from 21."""
    groups = ir.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    scale, bias = (ir.reshape(v, (num_groups, -1) + (1,) * (x.rank - 2)) for v in (scale, bias))
    return ir.reshape(_standardize(groups, range(2, groups.rank), epsilon)[0] * scale + bias, x.shape)


def layer_normalization(
    x: Tensor, scale: Tensor, b: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    y, center, inverse = _standardize(ir.cast(x, np.float32), _from_axis(x, axis), epsilon)
    y = ir.cast(y, x.dtype, keep_precision=True) * scale
    return y if b is None else y + b, center, inverse


def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    x = ir.cast(x, np.float32)
    y = x * ir.apply("rsqrt", mean(x * x, _from_axis(x, axis)) + epsilon)
    return ir.cast(y, scale.dtype, keep_precision=True) * scale


@in_float32
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = choose("p", p, {1: reductions.l1, 2: reductions.l2})(x, [axis])
    return x / ir.apply("where", norm > 0, norm, 1)


@in_float32
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    ir.reserve(size)
    return channels_first(math.local_response_norm(channels_last(x), size, bias, alpha / size, beta))
