"""Convolutions and pooling over any number of spatial axes, on tensors of shape `[batch, *space, channels]`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.ir import Expr, Tensor
from gpuc.ops.movement import move_axis, pad


@dataclass(frozen=True)
class Slide:
    """How a window moves along one spatial axis."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise ModelError("a window's size, stride and dilation must be positive")

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def steps(self, extent: int) -> int:
        if extent + self.before + self.after < self.span:
            raise ModelError(f"a window of {self.span} does not fit an axis of {extent}")
        return (extent + self.before + self.after - self.span) // self.stride + 1

    def same(self, extent: int, extra_before: bool = False) -> "Slide":
        """Padded so that it takes `ceil(extent / stride)` steps."""
        padding = max((extent - 1) // self.stride * self.stride + self.span - extent, 0)
        before = (padding + extra_before) // 2
        return replace(self, before=before, after=padding - before)


def patches(x: Tensor, window: Sequence[Slide], fill: float = 0) -> Tensor:
    """`[batch, *steps, *window, channels]`: what the window covers at each of its positions."""
    if x.rank != len(window) + 2:
        raise ModelError(f"a window of {len(window)} axes does not fit a tensor of shape {list(x.shape)}")
    steps = [slide.steps(extent) for slide, extent in zip(window, x.shape[1:-1], strict=True)]

    def source(batch: Expr, *i: Expr) -> list[Expr]:
        space = [i[n] * s.stride + i[len(window) + n] * s.dilation - s.before for n, s in enumerate(window)]
        return [batch, *space, i[-1]]

    return ir.view(x, [x.shape[0], *steps, *(slide.size for slide in window), x.shape[-1]], source, fill)


def convolve(x: Tensor, weights: Tensor, window: Sequence[Slide]) -> Tensor:
    """`weights` is `[*window, channels in a group, output channels]`, which decides the number of groups."""
    *taps, group_in, outputs = weights.shape
    groups, spare = divmod(x.shape[-1], group_in)
    if spare or not groups or outputs % groups:
        raise ModelError(f"weights for {group_in} to {outputs} channels do not fit an input of {x.shape[-1]} channels")
    covered = patches(x, window)
    if groups == 1:
        return ir.contract(covered, weights, len(window) + 1)
    rows = covered.shape[: x.rank - 1]
    if group_in == 1:
        repeated = ir.view(covered, (*covered.shape[:-1], outputs), lambda *i: [*i[:-1], i[-1] // (outputs // groups)])
        return _over_window("add", repeated * ir.reshape(weights, (*taps, outputs)), window)
    # With the groups outermost, neighbouring rows share their weights.
    covered = move_axis(ir.reshape(covered, (*rows, *taps, groups, group_in)), -2, 0)
    weights = ir.reshape(weights, (*(1 for _ in rows), *taps, group_in, groups, outputs // groups))
    grouped = ir.contract(covered, move_axis(weights, -2, 0), len(window) + 1)
    return ir.reshape(move_axis(grouped, 0, -2), (*rows, outputs))


def convolve_transposed(x: Tensor, weights: Tensor, window: Sequence[Slide]) -> Tensor:
    """The gradient of `convolve`, with `weights` as there but `[*window, inputs in a group, outputs]`.

    The window's padding is cropped from the result; negative padding extends it. Outputs at the same place within a
    stride use the same taps, so this is an ordinary convolution with more channels, which then move into space.
    """
    *_, group_in, outputs = weights.shape
    rank, strides = len(window), [slide.stride for slide in window]
    groups = max(x.shape[-1] // group_in, 1)
    taps = [-(-slide.span // slide.stride) for slide in window]

    def spread(*i: Expr) -> list[Expr]:
        group, *phase, output = ir.unflatten(i[-1], (groups, *strides, outputs // groups))
        offsets = [(taps[n] - 1 - i[n]) * strides[n] + phase[n] for n in range(rank)]
        # An offset between dilated taps indexes out of bounds, and so weighs nothing.
        source = [o // s.dilation + o % s.dilation * s.size for o, s in zip(offsets, window, strict=True)]
        return [*source, i[-2], group * (outputs // groups) + output]

    spread_weights = ir.view(weights, (*taps, group_in, prod(strides) * outputs), spread, fill=0)
    y = convolve(x, spread_weights, [Slide(n, before=n - 1, after=n - 1) for n in taps])
    batch, *steps, _ = y.shape
    y = ir.reshape(y, (batch, *steps, groups, *strides, outputs // groups))
    y = ir.transpose(y, [0, *(axis for n in range(rank) for axis in (1 + n, rank + 2 + n)), rank + 1, -1])
    y = ir.reshape(y, (batch, *(n * stride for n, stride in zip(steps, strides, strict=True)), outputs))
    pads = [(-s.before, s.span - n * s.stride - s.after) for s, n in zip(window, taps, strict=True)]
    return pad(y, [(0, 0), *pads, (0, 0)])


def pool(function: str, x: Tensor, window: Sequence[Slide]) -> Tensor:
    """Reduce each window with `max` or `add`, leaving out its padding."""
    return _over_window(function, patches(x, window, ir.Reduce(function, ()).identity(x.dtype)), window)


def average_pool(x: Tensor, window: Sequence[Slide], counted: Sequence[tuple[int, int]] | None = None) -> Tensor:
    """`counted` is how much padding before and after each axis counts toward the divisor: by default, none."""
    count = np.ones(())
    for s, extent, (before, after) in zip(window, x.shape[1:-1], counted or [(0, 0)] * len(window), strict=True):
        ir.reserve(s.steps(extent) * (s.size + count.size) + s.size, 3)
        covered = np.add.outer(np.arange(s.steps(extent)) * s.stride - s.before, np.arange(s.size) * s.dilation)
        count = np.multiply.outer(count, ((covered >= -before) & (covered < extent + after)).sum(axis=1))
    return pool("add", x, window) * (1 / np.maximum(count, 1))[..., None]


def _over_window(function: str, covered: Tensor, window: Sequence[Slide]) -> Tensor:
    return ir.reduce(function, covered, range(-1 - len(window), -1))
