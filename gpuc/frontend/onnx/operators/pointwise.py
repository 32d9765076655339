"""Arithmetic, logic, casts and activations."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.frontend.onnx.operands import Operator, choose, dtype_of, full, in_float32, known
from gpuc.ir import Operand, Tensor
from gpuc.ops import math


def row(function: str) -> Operator:
    return lambda *operands: ir.apply(function, *operands)


def variadic(function: str) -> Operator:
    return lambda *operands: reduce(row(function), operands)


def mean(*operands: Tensor) -> Tensor:
    return variadic("add")(*operands) / len(operands)


def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return ir.apply("fmod" if fmod else "mod", a, b)


def power(x: Tensor, y: Tensor) -> Tensor:
    """The exponent may be of another type. The result has the base's."""
    whole = y.dtype.kind != "f" or (y.static and not (known(y) % 1).any())
    common = x.dtype if whole or x.dtype in (y.dtype, np.float64) else np.dtype(np.float32)
    return ir.cast(ir.apply("pow", ir.cast(x, common), ir.cast(y, common)), x.dtype)


def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return ir.apply(choose("direction", direction, {"LEFT": "shift_left", "RIGHT": "shift_right"}), x, y)


def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ir.apply("isinf", x) & ((x < 0) & bool(detect_negative) | (x > 0) & bool(detect_positive))


def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only 8-bit floats."""
    return _convert(x, dtype_of(to))


def cast_like(x: Tensor, target_type: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _convert(x, target_type.dtype)


def _convert(x: Tensor, dtype: np.dtype) -> Tensor:
    if dtype != x.dtype and (dtype.hasobject or (dtype.isbuiltin != 1 and dtype.itemsize == 1)):
        raise UnsupportedError(f"gpuc does not convert to {'strings' if dtype.hasobject else dtype}")
    return ir.cast(x, dtype)


def bit_cast(x: Tensor, *, to: int) -> Tensor:
    return ir.bit_cast(x, dtype_of(to))


def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    x = x if min is None else ir.apply("max", x, min)
    return x if max is None else ir.apply("min", x, max)


def dropout(
    x: Tensor, ratio: Operand | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if training_mode is not None and ((training := ir.value_of(training_mode)) is None or training):
        raise UnsupportedError("it may be in training mode")
    return x, full(x.shape, True, bool)


@in_float32
def expm1(x: Tensor) -> Tensor:
    """Near zero the subtraction would cancel every digit, so a series takes over."""
    return ir.apply("where", ir.apply("abs", x) < 0.03, x * (x * (x * (1 / 6) + 0.5) + 1), ir.apply("exp", x) - 1)


@in_float32
def log1p(x: Tensor) -> Tensor:
    series = x * (x * (x * (x * -0.25 + 1 / 3) - 0.5) + 1)
    return ir.apply("where", ir.apply("abs", x) < 0.03, series, ir.apply("log", x + 1))


@in_float32
def affine(x: Tensor, *, alpha: float = 1, beta: float = 0) -> Tensor:
    return x * alpha + beta


@in_float32
def image_scaler(x: Tensor, *, scale: float = 1, bias: Sequence[float] = (0,)) -> Tensor:
    return x * scale + np.reshape(bias, (-1, 1, 1))


@in_float32
def scaled_tanh(x: Tensor, *, alpha: float = 1, beta: float = 1) -> Tensor:
    return ir.apply("tanh", x * beta) * alpha


@in_float32
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return math.leaky_relu(x, alpha)


def thresholded_relu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return ir.apply("where", x > alpha, x, 0)


@in_float32
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return math.elu(x, alpha) * gamma


@in_float32
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return math.clip(x * alpha + beta, 0, 1)


def softplus(x: Tensor) -> Tensor:
    """In the form that cannot overflow."""
    return math.relu(x) + ir.apply("log", ir.apply("exp", -ir.apply("abs", x)) + 1)


def softsign(x: Tensor) -> Tensor:
    return x / (ir.apply("abs", x) + 1)


@in_float32
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return math.gelu(x, choose("approximate", approximate, {"none": False, "tanh": True}))


@in_float32
def swish(x: Tensor, *, alpha: float = 1) -> Tensor:
    return x * ir.apply("sigmoid", x * alpha)
