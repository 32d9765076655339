"""Convolutions and pools. Each moves the channels last and back; the compiler cancels those transposes."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend.onnx.operands import channels_first, channels_last, choose, full, in_float32, ints
from gpuc.frontend.onnx.operators.reductions import mean
from gpuc.ir import Tensor
from gpuc.ops import windows
from gpuc.ops.movement import gather, iota
from gpuc.ops.scatter import scatter_nd
from gpuc.ops.windows import Slide

_EXTRA_BEFORE = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": False, "SAME_LOWER": True}


def slides(
    space: Sequence[int],
    kernel_shape: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> list[Slide]:
    """The window that these attributes describe, on an input with these spatial lengths."""
    rank = len(space)
    ones, pads = [1] * rank, pads or [0] * 2 * rank
    columns = kernel_shape, strides or ones, dilations or ones, pads[:rank], pads[rank:]
    if any(len(column) != rank for column in columns):
        raise ModelError(f"its window does not have the input's {rank} spatial axes")
    window = [Slide(*row) for row in zip(*columns, strict=True)]
    if (extra_before := choose("auto_pad", auto_pad, _EXTRA_BEFORE)) is not None:
        return [slide.same(extent, extra_before) for slide, extent in zip(window, space, strict=True)]
    return [_rounded_up(slide, extent) if ceil_mode else slide for slide, extent in zip(window, space, strict=True)]


def _rounded_up(slide: Slide, extent: int) -> Slide:
    """Pad for one more, partial, step, unless that would start beyond the input."""
    last = -(-(extent + slide.before + slide.after - slide.span) // slide.stride) * slide.stride
    if last >= extent + slide.before:
        last -= slide.stride
    return replace(slide, after=last + slide.span - extent - slide.before)


def conv(
    x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int = 1, kernel_shape: Sequence[int] = (), **window: Any
) -> Tensor:
    if x.shape[1] != w.shape[1] * group:
        raise ModelError(f"weights {list(w.shape)} in {group} groups do not fit an input of shape {list(x.shape)}")
    weights = ir.transpose(w, [*range(2, w.rank), 1, 0])
    y = windows.convolve(channels_last(x), weights, slides(x.shape[2:], w.shape[2:], **window))
    return channels_first(y if b is None else y + b)


def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **attributes: Any,
) -> Tensor:
    (inputs, group_out, *taps), space = w.shape, x.shape[2:]
    if x.shape[1] != inputs:
        raise ModelError(f"weights {list(w.shape)} do not fit an input of shape {list(x.shape)}")
    window, same = slides(space, taps, **attributes), choose("auto_pad", auto_pad, _EXTRA_BEFORE) is not None
    for axis, (slide, extent) in enumerate(zip(window, space, strict=True)):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or same:
            natural = (extent - 1) * slide.stride + slide.span + extra
            excess = natural - (
                output_shape[axis - len(space)] if output_shape else min(extent * slide.stride, natural)
            )
            before = (max(excess, 0) + (auto_pad != "SAME_UPPER")) // 2
            slide = replace(slide, before=before, after=excess - before)
        window[axis] = replace(slide, after=slide.after - extra)
    weights = ir.transpose(ir.reshape(w, (group, inputs // group, group_out, *taps)), [*range(3, w.rank + 1), 1, 0, 2])
    weights = ir.reshape(weights, (*taps, inputs // group, group * group_out))
    y = windows.convolve_transposed(channels_last(x), weights, window)
    return channels_first(y if b is None else y + b)


def max_pool(x: Tensor, *, storage_order: int = 0, **attributes: Any) -> tuple[Tensor, Tensor]:
    image, space = channels_last(x), x.shape[2:]
    window, area = slides(space, **attributes), prod(space)
    y = windows.pool("max", image, window)

    ir.reserve(area)
    places = np.arange(area, dtype=np.int32)
    covered = windows.patches(ir.constant(places.reshape(1, *space, 1)), window, fill=area - 1)
    peaks = ir.apply("equal", windows.patches(image, window), ir.reshape(y, (*y.shape[:-1], *[1] * len(space), -1)))
    place = ir.reduce("min", ir.apply("where", peaks, covered, area - 1), range(-1 - len(space), -1))
    if storage_order:
        place = gather(ir.constant(places.reshape(space[::-1]).T.ravel()), place, 0)
    planes = iota(y.shape, 0) * x.shape[1] + iota(y.shape, -1)
    return channels_first(y), ir.cast(channels_first(planes * area + place), np.int64)


@in_float32
def average_pool(x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any) -> Tensor:
    """What `ceil_mode` adds beyond the padding is never counted, as in PyTorch and ONNX Runtime."""
    padded, window = (slides(x.shape[2:], ceil_mode=mode, **attributes) for mode in (0, ceil_mode))
    # ONNX's reference does count it. PyTorch has no dilated average pool to say which of the two a model means.
    if count_include_pad and any(s.dilation > 1 and s.after > p.after for s, p in zip(window, padded, strict=True)):
        raise UnsupportedError("runtimes disagree on count_include_pad with both ceil_mode and dilations")
    counted = [(s.before, s.after) for s in padded] if count_include_pad else None
    return channels_first(windows.average_pool(channels_last(x), window, counted))


@in_float32
def lp_pool(x: Tensor, *, p: int = 2, **attributes: Any) -> Tensor:
    powers = ir.apply("pow", ir.apply("abs", channels_last(x)), p)
    return channels_first(ir.apply("pow", windows.pool("add", powers, slides(x.shape[2:], **attributes)), 1 / p))


@in_float32
def global_average_pool(x: Tensor) -> Tensor:
    return channels_first(mean(channels_last(x), range(1, x.rank - 1)))


def global_max_pool(x: Tensor) -> Tensor:
    return channels_first(ir.reduce("max", channels_last(x), range(1, x.rank - 1), keepdims=True))


def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return lp_pool(x, p=p, kernel_shape=x.shape[2:])


def max_unpool(x: Tensor, indices: Tensor, output_shape: Tensor | None = None, **attributes: Any) -> Tensor:
    window = slides(x.shape[2:], **attributes)
    space = [(n - 1) * s.stride + s.size - s.before - s.after for s, n in zip(window, x.shape[2:], strict=True)]
    shape = ints(output_shape) or [*x.shape[:2], *space]
    flat = scatter_nd(full([prod(shape)], 0, x.dtype), ir.reshape(indices, (x.size, 1)), x)
    return ir.reshape(flat, shape)


def col2im(x: Tensor, image_shape: Tensor, block_shape: Tensor, **attributes: Any) -> Tensor:
    space, block = ints(image_shape), ints(block_shape)
    ir.reserve(*space)
    places = windows.patches(
        ir.constant(np.arange(prod(space), dtype=np.int32).reshape(1, *space, 1)),
        slides(space, block, **attributes),
        fill=prod(space),
    )
    # What falls on the padding lands in one more place, which is then dropped.
    places = ir.transpose(ir.reshape(places, (-1, prod(block))), (1, 0))
    columns = ir.transpose(ir.reshape(x, (-1, places.size)), (1, 0))
    zeros = full((prod(space) + 1, columns.shape[1]), 0, x.dtype)
    image = scatter_nd(zeros, ir.reshape(places, (-1, 1)), columns, "add")
    shape = (x.shape[0], x.shape[1] // prod(block), *space)
    return ir.view(image, shape, lambda n, c, *i: [ir.flatten(i, space), n * shape[1] + c])
