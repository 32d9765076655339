"""Affine quantization. Quantized operators are their float forms between these two; 8-bit weights stay 8-bit."""

import numpy as np

from gpuc import ir
from gpuc.ir import Operand, Tensor
from gpuc.ops.math import clip


def dequantize(x: Tensor, scale: Operand, zero_point: Operand) -> Tensor:
    """The float32 values. The scale and zero point broadcast against `x`."""
    return (ir.cast(x, np.float32) - _as_float(zero_point)) * _as_float(scale)


def quantize(x: Tensor, scale: Operand, zero_point: Operand, dtype: np.typing.DTypeLike) -> Tensor:
    """Round to the nearest step, ties to even, and saturate."""
    steps = ir.apply("round", ir.cast(x, np.float32) / _as_float(scale)) + _as_float(zero_point)
    limits = np.iinfo(np.dtype(dtype).name)
    return ir.cast(clip(steps, limits.min, limits.max), dtype)


def _as_float(x: Operand) -> Operand:
    return ir.cast(x, np.float32) if isinstance(x, Tensor) else x
