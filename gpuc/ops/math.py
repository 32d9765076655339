"""Activations, matrix products and normalisation."""

import math
from collections.abc import Sequence

from gpuc import ir
from gpuc.ir import Operand, Tensor
from gpuc.ops.movement import expand_dims, squeeze


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return ir.apply("min", ir.apply("max", x, low), high)


def relu(x: Tensor) -> Tensor:
    return ir.apply("max", x, 0)


def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return relu(x) + ir.apply("min", x, 0) * slope


def elu(x: Tensor, alpha: float = 1) -> Tensor:
    return relu(x) + (ir.apply("exp", ir.apply("min", x, 0)) - 1) * alpha


def hard_swish(x: Tensor) -> Tensor:
    return x * clip(x * (1 / 6) + 0.5, 0, 1)


def gelu(x: Tensor, approximate: bool) -> Tensor:
    if approximate:
        return x * (ir.apply("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) * 0.5 + 0.5)
    return x * (ir.apply("erf", x * math.sqrt(0.5)) * 0.5 + 0.5)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`np.matmul`."""
    if b.rank == 1:
        return squeeze(ir.contract(a, expand_dims(b, -1)), -1)
    return ir.contract(a, b if a.rank == 1 else expand_dims(b, -3))


def mean(x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    total = ir.reduce("add", x, axes, keepdims)
    return total / (x.size // max(total.size, 1))


def softmax(x: Tensor, axis: int) -> Tensor:
    weights = ir.apply("exp", _below_peak(x, axis))
    return weights / ir.reduce("add", weights, [axis], keepdims=True)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    x = _below_peak(x, axis)
    return x - ir.apply("log", ir.reduce("add", ir.apply("exp", x), [axis], keepdims=True))


def local_response_norm(x: Tensor, size: int, bias: float, alpha: float, beta: float) -> Tensor:
    """Over the `size` nearest channels, which are last."""
    near = ir.view(x, (size, *x.shape), lambda tap, *i: [*i[:-1], i[-1] + tap - (size - 1) // 2], fill=0)
    return x * ir.apply("pow", ir.reduce("add", near * near, [0]) * alpha + bias, -beta)


def _below_peak(x: Tensor, axis: int) -> Tensor:
    return x - ir.reduce("max", x, [axis], keepdims=True)
