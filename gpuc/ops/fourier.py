"""Fourier transforms, as products with constant matrices. A complex number is a last axis of length 2."""

import numpy as np

from gpuc import ir
from gpuc.ir import Tensor


def dft(x: Tensor, length: int, bins: int) -> Tensor:
    """The first `bins` frequencies along the last axis but one, which zeros extend to `length`.

    A last axis of length 1 holds real numbers.
    """
    *rows, given, parts = x.shape
    ir.reserve(given * parts * bins + 4 * length)
    roots = np.exp(-2j * np.pi / length * np.arange(length)).astype(np.complex64)
    factors = roots[np.outer(np.arange(given), np.arange(bins)) % length]
    matrix = np.stack([factors, factors * 1j][:parts], axis=1).view(np.float32)
    return ir.reshape(ir.contract(x, ir.constant(matrix), depth=2), (*rows, bins, 2))
