"""Quantized operators, ONNX's and those that ONNX Runtime's quantizer writes: float ones between two conversions."""

from typing import Any

import numpy as np

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.frontend.onnx.operands import Operator, along, dtype_of, known
from gpuc.frontend.onnx.operators import linear, recurrent, reductions, windows
from gpuc.ir import Operand, Tensor
from gpuc.ops import math, quantization
from gpuc.ops.movement import expand_dims, move_axis, slice_axes

_WIDER = {"int2": np.int8, "int4": np.int8, "uint2": np.uint8, "uint4": np.uint8}


def _spread(parameter: Tensor | None, x: Tensor, axis: int, block_size: int = 0) -> Operand:
    """A scale or zero point for the whole tensor, for each index of `axis`, or for blocks along it, as float32."""
    if parameter is None:
        return 0
    if parameter.size == 1 or not block_size:
        return along(ir.cast(parameter, np.float32), axis, x.rank)
    axis = ir.normalize_axis(axis, x.rank)
    return ir.view(
        ir.cast(parameter, np.float32), x.shape, lambda *i: [*i[:axis], i[axis] // block_size, *i[axis + 1 :]]
    )


def _real(x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int = 1, block_size: int = 0) -> Tensor:
    x = ir.cast(x, _WIDER.get(x.dtype.name, x.dtype))
    return quantization.dequantize(x, _spread(scale, x, axis, block_size), _spread(zero_point, x, axis, block_size))


def _stepped(y: Tensor, scale: Tensor, zero_point: Tensor | None, like: Tensor) -> Tensor:
    dtype = (like if zero_point is None else zero_point).dtype
    return quantization.quantize(y, _spread(scale, y, 1), _spread(zero_point, y, 1), dtype)


def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    return ir.cast(
        _real(x, scale, zero_point, axis, block_size), dtype_of(output_dtype) if output_dtype else scale.dtype
    )


def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """Divides in float32, whatever `precision` says. `saturate` concerns only 8-bit floats."""
    dtype = zero_point.dtype if zero_point is not None else dtype_of(output_dtype) if output_dtype else np.dtype("u1")
    if dtype.kind not in "iu":
        raise UnsupportedError(f"gpuc does not quantize to {dtype}")
    return quantization.quantize(
        x, _spread(scale, x, axis, block_size), _spread(zero_point, x, axis, block_size), dtype
    )


def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = (ir.apply(function, ir.reduce(function, x, range(x.rank)), 0) for function in ("min", "max"))
    scale = ir.apply("where", high > low, (high - low) / 255, 1)
    zero_point = quantization.quantize(-low, scale, 0, np.uint8)
    return quantization.quantize(x, scale, zero_point, np.uint8), scale, zero_point


def _per_row(parameter: Tensor | None) -> Tensor | None:
    """A vector of parameters goes with the rows of a product's left operand, and the columns of its right one."""
    return expand_dims(parameter, -1) if parameter is not None and parameter.rank == 1 < parameter.size else parameter


def _centered(x: Tensor, zero_point: Tensor | None) -> Tensor:
    return ir.cast(x, np.int32) - (0 if zero_point is None else ir.cast(zero_point, np.int32))


def _real_matrix(x: Tensor, scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
    return quantization.dequantize(x, 1 if scale is None else scale, 0 if zero_point is None else zero_point)


def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return math.matmul(_centered(a, _per_row(a_zero)), _centered(b, b_zero))


def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    w_zero = None if w_zero is None else along(ir.cast(w_zero, np.int32), 0, w.rank)
    return windows.conv(_centered(x, x_zero), _centered(w, w_zero), **attributes)


def qlinear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    y = math.matmul(_real_matrix(a, _per_row(a_scale), _per_row(a_zero)), _real_matrix(b, b_scale, b_zero))
    return _stepped(y, scale, zero, a)


def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    b: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    bias = None if b is None else _real(b, x_scale * w_scale, None, 0)
    y = windows.conv(_real(x, x_scale, x_zero), _real(w, w_scale, w_zero, 0), bias, **attributes)
    return _stepped(y, scale, zero, x)


def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    weights = _real(move_axis(b, 0, 1) if transB else b, b_scale, b_zero)
    bias = None if c is None else _real_matrix(c, a_scale * b_scale, None)
    y = linear.gemm(_real(a, a_scale, a_zero), weights, bias, alpha=alpha, beta=alpha, transA=transA)
    return y if scale is None else _stepped(y, scale, zero, a)


def qlinear(operator: Operator, operands: int = 1) -> Operator:
    """The form whose inputs are each operand with its scale and zero point, and then the result's two."""

    def quantized(*inputs: Any, **attributes: Any) -> Tensor:
        scale, *zero = inputs[3 * operands :]
        y = operator(*(_real(*inputs[3 * n : 3 * n + 3]) for n in range(operands)), **attributes)
        return _stepped(y, scale, zero[0] if zero else None, inputs[0])

    return quantized


def either_layout(pool: Operator) -> Operator:
    def operator(x: Tensor, *, channels_last: int = 0, **attributes: Any) -> Tensor:
        if channels_last:
            return move_axis(pool(move_axis(x, -1, 1), **attributes), 1, -1)
        return pool(x, **attributes)

    return operator


def softmax_of_opset(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return reductions.softmax_versions(math.softmax)[1 if opset < 13 else 13](x, axis=axis)


def qlinear_concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    parts = [_real(inputs[n], inputs[n + 1], inputs[n + 2]) for n in range(0, len(inputs), 3)]
    return _stepped(ir.concat(parts, axis), scale, zero, zero)


def qlinear_where(condition: Tensor, *inputs: Tensor) -> Tensor:
    return qlinear(lambda x, y: ir.apply("where", condition, x, y), operands=2)(*inputs)


def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = math.matmul(_real_matrix(a, a_scale, a_zero), _real_matrix(b, b_scale, b_zero))
    y = ir.cast(y, a_scale.dtype)
    return y if bias is None else y + bias


def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, a_scale, a_zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(steps, b, a_scale, b_scale, a_zero, b_zero, bias)


def dynamic_quantize_lstm(x: Tensor, w: Tensor, r: Tensor, *inputs: Any, **attributes: Any) -> tuple[Tensor, ...]:
    """The weights are stored transposed. The activations stay float, where ONNX Runtime rounds them to 8 bits."""
    *rest, w_scale, w_zero, r_scale, r_zero = inputs

    def weights(steps: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (ir.reshape(parameter, (steps.shape[0], -1, 1)) for parameter in (scale, zero))
        return _real_matrix(move_axis(steps, 1, 2), scale, zero)

    return recurrent.lstm(x, weights(w, w_scale, w_zero), weights(r, r_scale, r_zero), *rest, **attributes)


def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """Each column of the weights is stored in blocks, with several values to a byte."""
    if g_idx is not None or bits not in (2, 4, 8) or not b.static:
        raise UnsupportedError("gpuc reads only constant weights of 2, 4 or 8 bits, with no g_idx")

    def columns(x: Tensor, length: int) -> Tensor:
        x = ir.reshape(x, (N, -1))
        if x.dtype == np.uint8:
            fields = known(x)[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
            x = ir.constant(fields.reshape(N, -1) & (1 << bits) - 1)
        return move_axis(slice_axes(x, {1: slice(length)}), 0, 1)

    blocks = -(-K // block_size)
    zeros = ir.constant(1 << bits - 1) if zero_points is None else columns(zero_points, blocks)
    y = math.matmul(ir.cast(a, np.float32), _real(columns(b, K), columns(scales, blocks), zeros, 0, block_size))
    return ir.cast(y, a.dtype) if bias is None else ir.cast(y, a.dtype) + bias
