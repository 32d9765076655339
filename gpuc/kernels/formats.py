"""How tensors lie in memory.

In the arena a row is padded to whole quads of 32-bit values or of halves, and the padding holds anything. Constants are
padded alike, but keep narrow values narrow: 16 bytes hold a quad from each of two or four consecutive rows. Inputs and
outputs are dense.
"""

from collections.abc import Container

import numpy as np

from gpuc import ir
from gpuc.ir import Tensor
from gpuc.kernels.chain import columns_of, quads_of, rows_of

HALF = np.dtype(np.float16)


def word_type(dtype: np.dtype) -> np.dtype:
    """The type that a computed value has in memory."""
    return np.dtype(np.float32 if dtype.kind == "f" else np.int32)


def input_type(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.itemsize < 4 else word_type(dtype)


def constant_type(array: np.ndarray) -> np.dtype:
    """The narrowest type that is worth unpacking and holds these values exactly."""
    if array.size >= 64 and array.dtype.itemsize == 1:
        return array.dtype
    if array.size >= 4096 and array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            if all(np.array_equal(part, part.astype(np.float16)) for part in (array.flat[:64], array)):
                return np.dtype(np.float16)
    return word_type(array.dtype)


class Formats:
    """The type in which each tensor is stored."""

    def __init__(self, halves: Container[Tensor] = (), narrow: bool = True) -> None:
        """`halves` may be rounded to float16. Unless `narrow`, other floats stay wide even if halves hold them."""
        self.halves, self._narrow = halves, narrow
        self._constants: dict[Tensor, np.dtype] = {}

    def __getitem__(self, x: Tensor) -> np.dtype:
        if x in self.halves:
            return HALF
        if not isinstance(x.op, ir.Constant) or (x.dtype == np.float32 and not self._narrow):
            return word_type(x.dtype)
        if x not in self._constants:
            self._constants[x] = constant_type(x.op.array)
        return self._constants[x]

    def bytes_of(self, x: Tensor) -> int:
        return rows_of(x) * quads_of(x) * 4 * self[x].itemsize


def pack_constant(x: Tensor, dtype: np.dtype) -> np.ndarray:
    assert isinstance(x.op, ir.Constant)
    rows, quads, together = rows_of(x), quads_of(x), 4 // dtype.itemsize
    if rows % together or columns_of(x) % 4:
        padded = np.zeros((rows + -rows % together, quads * 4), dtype)
        padded[:rows].reshape(*x.shape[:-1], -1)[..., : columns_of(x)] = x.op.array
    else:
        padded = np.ascontiguousarray(x.op.array, dtype)
    # NumPy moves a quad several times faster as one element than as four.
    by_quad = padded.reshape(-1, together, quads * 4).view(f"V{4 * dtype.itemsize}")
    return np.ascontiguousarray(by_quad.swapaxes(1, 2)).view(dtype)
