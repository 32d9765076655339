"""Small codes packed into bytes. Both directions are changes of radix, least significant digit first."""

import numpy as np

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.frontend.onnx.operands import dtype_of, integer
from gpuc.ir import Tensor
from gpuc.ops.movement import expand_dims, in_blocks, move_axis, slice_axes


def pack(x: Tensor, *, axis: int = -1, output_type: int = 2, **code: int) -> Tensor:
    radix, size, width = _groups(dtype_of(output_type), **code)
    groups = _numbers(ir.cast(move_axis(x, axis, -1), np.int32), radix, size)
    return ir.cast(move_axis(_numbers(_digits(groups, 2, width), 2, 8), -1, axis), np.uint8)


def unpack(x: Tensor, count: Tensor, *, axis: int = -1, **code: int) -> Tensor:
    radix, size, width = _groups(x.dtype, **code)
    groups = _numbers(_digits(ir.cast(move_axis(x, axis, -1), np.int32), 2, 8), 2, width)
    codes = slice_axes(_digits(groups, radix, size), {-1: slice(integer(count))})
    return ir.cast(move_axis(codes, -1, axis), np.uint8)


def _groups(word: np.dtype, *, bits: int = 0, radix: int = 0, group_size: int = 1) -> tuple[int, int, int]:
    """The radix, the codes in a group, and the bits that a group takes."""
    radix = radix or 1 << min(bits, 32)
    width = (radix ** min(group_size, 32) - 1).bit_length()
    if word != np.uint8 or not 0 < width < 31:
        raise UnsupportedError("gpuc packs only into bytes, in groups of 1 to 30 bits")
    return radix, group_size, width


def _digits(x: Tensor, radix: int, count: int) -> Tensor:
    digits = ir.apply("mod", expand_dims(x, -1) / radix ** np.arange(count), radix)
    return ir.reshape(digits, (*x.shape[:-1], x.shape[-1] * count))


def _numbers(digits: Tensor, radix: int, count: int) -> Tensor:
    return ir.reduce("add", in_blocks(digits, digits.rank - 1, count, fill=0) * radix ** np.arange(count), [-1])
