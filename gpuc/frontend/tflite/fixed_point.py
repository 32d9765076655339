"""The fixed-point arithmetic of LiteRT's integer LSTM, to the bit: a recurrence would amplify any difference."""

import math
from functools import cache

import numpy as np

from gpuc import ir
from gpuc.ir import Tensor
from gpuc.ops.math import clip

ONE = 32767
"""What stands for 1 among int16s that have 15 bits of fraction."""


def saturate(x: Tensor) -> Tensor:
    return clip(x, -ONE - 1, ONE)


def shift_rounding(x: Tensor, bits: int) -> Tensor:
    """Divide by `2**bits`, with halves away from zero."""
    return _shift(x + _shift(x, 31) + (1 << bits - 1), bits) if bits else x


def rescale(x: Tensor, factor: float) -> Tensor:
    """Multiply int32s below 2**30 by a factor of 31 bits, in parts small enough that nothing overflows."""
    fraction, exponent = math.frexp(factor)
    if exponent < -30:
        return x * 0
    high, low = divmod(round(fraction * 2**31), 1 << 16)
    x *= 1 << max(exponent, 0)
    upper, lower = _shift(x, 15), x & ONE
    carry = _shift(_shift(upper * low + _shift(lower * low, 15), 1) + lower * high + (1 << 14), 15)
    return shift_rounding(upper * high + carry, max(-exponent, 0))


def sigmoid(x: Tensor) -> Tensor:
    """From 12 bits of fraction to 15."""
    y = _look_up(_sigmoid_table(), x)
    return ir.apply("where", x < 0, ONE - y, y)


def tanh(x: Tensor, fraction_bits: int) -> Tensor:
    """To 15 bits of fraction."""
    return _look_up(_tanh_table(fraction_bits), x) * ir.apply("sign", x)


def _shift(x: Tensor, bits: int) -> Tensor:
    return ir.apply("shift_right", x, bits)


def _look_up(table: Tensor, x: Tensor) -> Tensor:
    return ir.cast(ir.view(table, x.shape, lambda *i: [i[-1]], lookups=[ir.apply("abs", x)]), np.int32)


# The tables hold each function on 0 to 32768, by gemmlowp's method. Built from constants, they fold as they are built.


@cache
def _sigmoid_table() -> Tensor:
    return _table(saturate(_two_over_one_plus(_decay(12)) * 2), at_zero=1 << 14)


@cache
def _tanh_table(fraction_bits: int) -> Tensor:
    return _table(saturate((_two_over_one_plus(_decay(fraction_bits - 1)) - (1 << 13)) * 4), at_zero=0)


def _table(values: Tensor, at_zero: int) -> Tensor:
    """A view clamps its index, so the run of equal values at the end is stored once."""
    (table,) = ir.evaluate([values], {})
    table = np.concatenate([[at_zero], table[1:]])
    return ir.constant(table[: np.flatnonzero(table != table[-1])[-1] + 2], np.int16)


def _times(a: Tensor, b: Tensor | int) -> Tensor:
    return _shift(a * b + (1 << 14), 15)


def _fixed(value: float, fraction_bits: int = 15) -> int:
    return round(value * 2**fraction_bits)


def _decay(fraction_bits: int) -> Tensor:
    """exp(-x): a Taylor series around -1/8 for the last quarter of x, times a constant for each higher bit."""
    x, quarter = ir.constant(np.arange(ONE + 2), np.int32), 1 << fraction_bits - 2
    rest = quarter - (-x & quarter - 1)
    t = (1 << 12) - rest * (1 << 15 - fraction_bits)
    square = _times(t, t)
    higher = _times(shift_rounding(_times(square, square), 2) + _times(square, t), _fixed(1 / 3))
    centre = _fixed(math.exp(-1 / 8))
    y = saturate(_times(t + shift_rounding(higher + square, 1), centre) + centre)
    for power in range(-2, 15 - fraction_bits):
        taken = ((x - rest) & 1 << fraction_bits + power) > 0
        y = ir.apply("where", taken, _times(y, _fixed(math.exp(-(2.0**power)))), y)
    return y


def _two_over_one_plus(x: Tensor) -> Tensor:
    """Three of Newton's steps, from 15 bits of fraction to 13."""
    half = _shift(x + ONE + 1, 1)
    y = _times(half, _fixed(-32 / 17, 13)) + _fixed(48 / 17, 13)
    for _ in range(3):
        y += _times(y, (1 << 13) - _times(half, y)) * 4
    return y
