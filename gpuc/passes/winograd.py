"""Winograd's F(2x2, 3x3): a dense 3x3 convolution with 16 products for each 2x2 results, where it would have 36."""

import numpy as np

from gpuc import ir
from gpuc.ir import Expr, Tensor
from gpuc.ir.index import axes_of
from gpuc.passes.rewrite import array_of

_FEWEST_CHANNELS = 16
_FOR_WEIGHTS = np.array([[2, 0, 0], [1, 1, 1], [-1, 1, -1], [0, 0, 2]], np.float32) / 2


def suits_winograd(y: Tensor) -> bool:
    """Whether `y` is such a convolution, with a stride of 1, many channels and constant float weights."""
    if not isinstance(y.op, ir.Contract) or y.rank != 4 or y.dtype.kind != "f":
        return False
    patches, weights = y.inputs
    if array_of(weights) is None or weights.shape[:-2] != (1, 1, 1, 3, 3) or min(weights.shape[-2:]) < _FEWEST_CHANNELS:
        return False
    if not isinstance(patches.op, ir.View) or patches.op.fill or [x.rank for x in patches.inputs] != [4]:
        return False
    return not any(shift.terms for shift in _shifts(patches))


def by_winograd(y: Tensor) -> Tensor:
    patches, weights = y.inputs
    taps = np.asarray(array_of(weights)).reshape(9, -1)
    spread = (np.kron(_FOR_WEIGHTS, _FOR_WEIGHTS) @ taps).reshape(4, 4, 1, 1, 1, *weights.shape[-2:])
    return _results(ir.contract(_tiles(patches), ir.constant(spread, y.dtype)), y.shape)


def _shifts(patches: Tensor) -> list[Expr]:
    """How far each index is from that of a plain window. Padding makes these negative."""
    assert isinstance(patches.op, ir.View)
    batch, row, column, down, across, channel = axes_of(patches.shape)
    return [i - at for i, at in zip(patches.op.index, (batch, row + down, column + across, channel), strict=True)]


def _tiles(patches: Tensor) -> Tensor:
    """`[4, 4, batch, tiles down, tiles across, channels]`. Along an axis: d0 - d2, d1 + d2, d1 - d2 and d1 - d3."""
    batch, height, width, *_, channels = patches.shape

    def term(second_down: bool, second_across: bool) -> Tensor:
        def source(a: Expr, b: Expr, n: Expr, i: Expr, j: Expr, c: Expr) -> list[Expr]:
            index = n, 2 * i + _tap(a, second_down), 2 * j + _tap(b, second_across), c
            return [at + shift for at, shift in zip(index, _shifts(patches), strict=True)]

        assert isinstance(patches.op, ir.View)
        shape = 4, 4, batch, -(-height // 2), -(-width // 2), channels
        return ir.view(patches.inputs[0], shape, source, patches.op.fill)

    signs = np.array([-1, 1, -1, -1]).reshape(4, 1, 1, 1, 1)
    upper, lower = (term(down, False) + term(down, True) * signs for down in (False, True))
    return upper + lower * signs[:, None]


def _tap(k: Expr, second: bool) -> Expr:
    return k // 3 + 2 if second else (k + 3) // 4


def _results(products: Tensor, shape: ir.Shape) -> Tensor:
    """Along an axis: m0 + m1 + m2, and m1 - m2 - m3."""

    def part(a: int, b: int) -> Tensor:
        return ir.view(products, shape, lambda n, i, j, c: [i % 2 + a, j % 2 + b, n, i // 2, j // 2, c])

    down, across = (np.resize([1, -1], n)[:, None] for n in shape[1:3])
    rows = [part(a, 0) + (part(a, 1) + part(a, 2)) * across for a in range(3)]
    return rows[0] + (rows[1] + rows[2]) * down[:, None]
