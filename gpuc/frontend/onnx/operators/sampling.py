"""Operators that read an image at positions known only at run time."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gpuc import ir
from gpuc.frontend.onnx.operands import channels_first, channels_last, choose, in_float32
from gpuc.frontend.onnx.operators.resize import cubic_weights
from gpuc.frontend.onnx.operators.windows import slides
from gpuc.ir import Tensor
from gpuc.ops import sampling
from gpuc.ops.math import clip, matmul
from gpuc.ops.movement import expand_dims, iota, split, unstack


def _cubic(at: Tensor) -> sampling.Samples:
    places, distance = sampling.around(at, [-1, 0, 1, 2])
    return places, ir.apply("where", distance <= 1, *cubic_weights(distance, -0.75))


@in_float32
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    find = choose(
        "mode", mode.removeprefix("bi"), {"nearest": sampling.nearest, "linear": sampling.linear, "cubic": _cubic}
    )
    fill = choose("padding_mode", padding_mode, {"zeros": 0, "border": None, "reflection": None})
    batch, *points, _ = grid.shape
    taps = []
    for part, extent in zip(unstack(grid, -1)[::-1], x.shape[2:], strict=True):
        at = ir.reshape(part, (batch, prod(points))) + 1
        indices, weights = find(at / 2 * (extent - 1) if align_corners else (at * extent - 1) / 2)
        if padding_mode == "reflection" and extent > 1:
            period = 2 * extent - 2 if align_corners else 2 * extent
            indices = ir.apply("mod", indices, period)
            indices = ir.apply("min", indices, period - (not align_corners) - indices)
        taps.append((indices, weights))
    return channels_first(ir.reshape(sampling.interpolate(channels_last(x), taps, fill), (batch, *points, x.shape[1])))


@in_float32
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    **attributes: Any,
) -> Tensor:
    (batch, channels, *space), (outputs, _, *kernel), steps = x.shape, w.shape, offset.shape[2:]
    planes, points = batch * offset_group, prod(kernel) * prod(steps)
    ir.reserve(points, 4 * len(space))
    offsets = split(ir.reshape(offset, (planes, prod(kernel), len(space), prod(steps))), [1] * len(space), 2)
    grid, taps = np.indices((*kernel, *steps)).reshape(2, len(space), points), []
    for slide, moved, tap, step in zip(slides(space, kernel, **attributes), offsets, *grid, strict=True):
        regular = step * slide.stride + tap * slide.dilation - slide.before
        taps.append(sampling.linear(ir.reshape(moved, (planes, points)) + regular))
    covered = sampling.interpolate(
        channels_last(ir.reshape(x, (planes, channels // offset_group, *space))), taps, fill=0
    )
    if mask is not None:
        covered *= ir.reshape(mask, (planes, points, 1))
    columns = ir.reshape(channels_first(covered), (batch, group, -1, prod(steps)))
    y = matmul(ir.transpose(columns, (0, 1, 3, 2)), channels_last(ir.reshape(w, (group, outputs // group, -1))))
    y = ir.reshape(ir.transpose(y, (0, 2, 1, 3)), (batch, *steps, outputs))
    return channels_first(y if b is None else y + b)


@in_float32
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> Tensor:
    """Both modes are separable, so this pools the rows and then the columns."""
    function = choose("mode", mode, {"avg": "add", "max": "max"})
    centered = choose(
        "coordinate_transformation_mode", coordinate_transformation_mode, {"half_pixel": 1, "output_half_pixel": 0}
    )
    ir.reserve(output_height, output_width, max(sampling_ratio, 1))
    count, (_, channels, height, width) = rois.shape[0], x.shape
    left, top, right, bottom = split(expand_dims(rois * spatial_scale - centered / 2, -1), [1] * 4, 1)

    def taps(start: Tensor, end: Tensor, bins: int, extent: int) -> tuple[Tensor, Tensor]:
        size = (end - start if centered else ir.apply("max", end - start, 1)) / bins
        indices, weights = _bin_taps(start + size * iota((bins, 1), 0, np.float32), size, extent, sampling_ratio, mode)
        return ir.reshape(indices, (count, bins, -1, 1, 1)), ir.reshape(weights, (count, bins, -1, 1, 1))

    indices, weights = taps(top, bottom, output_height, height)
    images = ir.reshape(ir.cast(batch_indices, np.int32), (count, 1, 1, 1, 1))
    shape = (*indices.shape[:3], width, channels)
    rows = ir.view(channels_last(x), shape, lambda *i: [*i[5:], i[3], i[4]], lookups=[images, indices])
    rows = ir.reduce(function, rows * weights, [2])
    indices, weights = taps(left, right, output_width, width)
    shape = (*indices.shape[:3], output_height, channels)
    cells = ir.view(rows, shape, lambda *i: [i[0], i[3], i[5], i[4]], lookups=[indices])
    return ir.transpose(ir.reduce(function, cells * weights, [2]), (0, 3, 2, 1))


def _bin_taps(start: Tensor, size: Tensor, extent: int, sampling_ratio: int, mode: str) -> tuple[Tensor, Tensor]:
    """The taps of the samples in each of RoiAlign's bins, along one axis.

    With no `sampling_ratio` the number of samples depends on the region. They are then over half a pixel apart, and
    those off the image are zero, so a fixed number that starts just before the image covers all that matter.
    """
    count = ir.constant(sampling_ratio, np.float32) if sampling_ratio > 0 else ir.apply("ceil", size)
    spacing = size / ir.apply("max", count, 1)
    sample = iota([sampling_ratio if sampling_ratio > 0 else 2 * extent + 8], 0, np.float32)
    if sampling_ratio <= 0:
        sample += ir.apply("max", ir.apply("floor", (-1 - start) / ir.apply("max", spacing, 0.5)) - 1, 0)
    at = start + (ir.apply("min", sample, count - 1) + 0.5) * spacing
    # A sample past the last repeats it, which only an average must discount.
    counted = (at >= -1) & (at <= extent) & (sample < count if mode == "avg" else count > 0)
    share = ir.cast(counted, np.float32) / (ir.apply("max", count, 1) if mode == "avg" else 1)
    places, distance = sampling.around(clip(at, 0, extent - 1), [0, 1])
    return places, (1 - distance) * expand_dims(share, -1)
