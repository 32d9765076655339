"""Resampling along any axes."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gpuc import ir
from gpuc.ir import Expr, Tensor
from gpuc.ops.movement import move_axis

_TABLES = 16
"""About how many arrays of an axis's new length it takes to work out its taps."""


@dataclass(frozen=True)
class Taps:
    """Output `i` is the sum over `t` of `weights[i, t]` times input `first[i] + t`, clamped to the axis.

    With no weights it is input `first[i]`. Leave `first` unclamped: a regular one costs no table.
    """

    first: np.ndarray
    weights: np.ndarray | None = None


def positions(length: int) -> np.ndarray:
    ir.reserve(length, _TABLES)
    return np.arange(length)


def linear_taps(coordinates: np.ndarray) -> Taps:
    """Interpolate at these positions of the input. Give them in float64, so that whole ones are seen as whole."""
    first = np.floor(coordinates + 1e-9)
    fraction = np.maximum(coordinates - first, 0)
    return Taps(first.astype(np.int64), np.stack([1 - fraction, fraction], axis=1) if fraction.any() else None)


def resample(x: Tensor, taps: Mapping[int, Taps]) -> Tensor:
    """Resample each of these axes, which count from zero."""
    taps = {a: t for a, t in taps.items() if t.weights is not None or not _is_identity(t.first, x.shape[a])}
    untouched = [axis for axis, n in enumerate(x.shape) if n > 1 and axis not in taps]
    if x.rank - 1 in taps and untouched:
        # Kernels work on four neighbours along the last axis at once, which needs them to be sampled alike.
        last = untouched[-1]
        moved = resample(move_axis(x, last, -1), {axis - (axis > last): t for axis, t in taps.items()})
        return move_axis(moved, -1, last)

    # Each axis is followed by an axis for its taps, except the last, which stays last.
    shape: list[int] = []
    places = []
    for axis, n in enumerate(x.shape):
        t, step = taps.get(axis), -1 if axis == x.rank - 1 else 1
        shape += [len(t.first) if t else n, t.weights.shape[1] if t and t.weights is not None else 1][::step]
        places.append((2 * axis, 2 * axis + 1)[::step])

    def along(axis: int, table: np.ndarray) -> np.ndarray:
        table = table.reshape(len(table), -1)
        return np.moveaxis(table.reshape(table.shape + (1,) * (len(shape) - 2)), (0, 1), places[axis])

    lines = {axis: _fit_line(t.first, x.shape[axis]) for axis, t in taps.items()}
    tabled = [axis for axis, line in lines.items() if line is None]

    def source(*i: Expr) -> list[Expr]:
        first = [i[place] for place, _ in places]
        for axis, line in lines.items():
            first[axis] = (first[axis] * line[0] + line[1]) // line[2] if line else i[len(shape) + tabled.index(axis)]
        return [start + i[tap] for start, (_, tap) in zip(first, places, strict=True)]

    y = ir.view(x, shape, source, lookups=[ir.constant(along(axis, taps[axis].first), np.int32) for axis in tabled])
    for axis, each in taps.items():
        if each.weights is not None:
            y *= along(axis, each.weights)
    return ir.reduce("add", y, [tap for _, tap in places])


def _is_identity(table: np.ndarray, extent: int) -> bool:
    return len(table) == extent and np.array_equal(table, np.arange(extent))


def _fit_line(table: np.ndarray, extent: int) -> tuple[int, int, int] | None:
    """`a, b, d` such that `table[i]` is `(a * i + b) // d`, if one of the usual slopes gives that."""
    steps = np.arange(len(table))
    for slope in Fraction(extent, max(len(table), 1)), Fraction(extent - 1, max(len(table) - 1, 1)):
        a, d = slope.as_integer_ratio()
        b = int((table * d - a * steps).max()) if len(table) else 0
        if a * len(table) < 1 << 30 and np.array_equal((a * steps + b) // d, table):
            return a, b, d
    return None
