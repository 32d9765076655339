"""Operators that make complex numbers or take them apart."""

from gpuc import ir
from gpuc.frontend.tflite.operators.base import stored
from gpuc.frontend.tflite.values import Complex, integers
from gpuc.ir import Tensor
from gpuc.ops.fourier import dft
from gpuc.ops.movement import expand_dims, move_axis, slice_axes, unstack


def rfft_2d(x: Tensor, lengths: Tensor) -> Complex:
    height, width = integers(lengths, "length")
    y = dft(expand_dims(slice_axes(x, {-2: slice(height), -1: slice(width)}), -1), width, width // 2 + 1)
    if height > 1:
        y = move_axis(dft(move_axis(y, -3, -2), height, height), -2, -3)
    return Complex(*unstack(y, -1))


OPERATORS = {
    "COMPLEX_ABS": stored(lambda z: ir.apply("sqrt", z.real * z.real + z.imag * z.imag)),
    "IMAG": stored(lambda z: z.imag),
    "REAL": stored(lambda z: z.real),
    "RFFT2D": stored(rfft_2d),
}
