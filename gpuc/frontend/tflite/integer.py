"""Quantized products, sums and means, rounded as LiteRT rounds them by default on a CPU (mostly through XNNPACK).

One element that rounds the other way spreads through a quantized network until every later tensor differs. So these
keep to whole numbers, which float32 adds without error up to 2**24, in whatever order a device takes them.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpuc import ir
from gpuc.frontend.tflite.model import Node, TensorInfo
from gpuc.frontend.tflite.values import centred, scale_of, zero_of
from gpuc.ir import Tensor
from gpuc.ops.math import clip

Function = Callable[[Sequence[Tensor | None]], Tensor]
Kernel = Callable[[Function, Sequence[Tensor], Node], Tensor | None]
"""From an operator's function and stored operands to its result in whole steps, or None if the types do not suit."""

_HALF = 0.5 + 2**-14
"""With a margin for a half that float32 computes as a little less."""
_TINY = 1e-30


def product(function: Function, operands: Sequence[Tensor], node: Node, first: int = 0) -> Tensor | None:
    """For a function that multiplies operand `first` by the next, and perhaps adds a bias in the product's scale.

    Where one of the two has a scale for each channel, those are the channels of the result's last axis.
    """
    a, b = node.inputs[first : first + 2]
    if not (a and a.quantization and b and b.quantization):
        return None
    pairs = list(zip(operands, node.inputs, strict=True))
    whole = [*operands[:first], *(centred(x, info) if info else None for x, info in pairs[first:])]
    return ir.apply("round", function(whole) * (scale_of(a) * scale_of(b) / scale_of(node.outputs[0])))


def total(function: Function, operands: Sequence[Tensor], node: Node) -> Tensor | None:
    """For a function that adds or subtracts. The larger ratio of scales gets 21 bits, and halves round up."""
    infos = [info for info in node.inputs if info and info.quantization and info.type in ("int8", "uint8")]
    if len(infos) != 2:
        return None
    ratios = [(scale_of(info) / scale_of(node.outputs[0])).item() for info in infos]
    shift = 21 - math.frexp(max(ratios))[1]
    if not 0 < shift <= 30:
        return None
    terms = [centred(x, i, np.int32) * round(r * 2**shift) for x, i, r in zip(operands, infos, ratios, strict=True)]
    return ir.apply("shift_right", function(terms) + (1 << shift - 1), shift)


def interpolation(function: Function, operands: Sequence[Tensor], node: Node) -> Tensor | None:
    """For a weighted mean whose halves round up."""
    if (y := _mean_of_stored(function, operands, node)) is None:
        return None
    return ir.apply("floor", y + _HALF) - zero_of(node.outputs[0])


def average(function: Function, operands: Sequence[Tensor], node: Node) -> Tensor | None:
    """For a mean whose halves round away from the stored 0."""
    if (y := _mean_of_stored(function, operands, node)) is None:
        return None
    return ir.apply("trunc", y + ir.apply("sign", y) * _HALF) - zero_of(node.outputs[0])


def _mean_of_stored(function: Function, operands: Sequence[Tensor], node: Node) -> Tensor | None:
    if not node.inputs[0] or node.inputs[0].quantization != node.outputs[0].quantization:
        return None
    return function([ir.cast(operands[0], np.float32), *operands[1:]])


def dynamic_range(x: Tensor, weights: TensorInfo | None, run: int, asymmetric: bool) -> Tensor:
    """Floats that meet 8-bit weights are first rounded to 8 bits too, with a scale for each `run` of elements."""
    if not (weights and weights.quantization):
        return x
    axes = [axis for axis in range(x.rank) if math.prod(x.shape[axis + 1 :]) < run]
    if not asymmetric:
        peak = ir.apply("max", ir.reduce("max", ir.apply("abs", x), axes, keepdims=True), _TINY)
        return ir.apply("round", x * (127 / peak)) * (peak / 127)
    low, high = (ir.apply(function, ir.reduce(function, x, axes, keepdims=True), 0) for function in ("min", "max"))
    per_unit = 255 / ir.apply("max", high - low, _TINY)
    lowest = ir.apply("round", low * per_unit)
    return clip(ir.apply("round", x * per_unit), lowest, lowest + 255) * (1 / per_unit)
