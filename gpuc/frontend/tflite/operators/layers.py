"""Convolutions, pools, matrix products, normalisation and resizing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from tflite import Padding

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.frontend.tflite.integer import average, interpolation, product
from gpuc.frontend.tflite.model import Node
from gpuc.frontend.tflite.operators.base import Operator, moved
from gpuc.frontend.tflite.values import integers
from gpuc.ir import Tensor
from gpuc.ops import math, windows
from gpuc.ops.movement import move_axis
from gpuc.ops.resize import Taps, linear_taps, positions, resample
from gpuc.ops.windows import Slide


def window_over(shape: Sequence[int], sizes: Sequence[int], options: Mapping[str, int]) -> list[Slide]:
    """The window that an operator's padding, strides and dilations describe on an input of this shape."""
    slides = [
        Slide(size, options[f"stride_{axis}"], options.get(f"dilation_{axis}_factor", 1))
        for size, axis in zip(sizes, "dhw"[-len(sizes) :], strict=True)
    ]
    return [s.same(n) if options["padding"] == Padding.SAME else s for s, n in zip(slides, shape[1:-1], strict=True)]


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None or not bias.size else x + bias


def convolve(x: Tensor, weights: Tensor, bias: Tensor | None = None, *, node: Node) -> Tensor:
    """`weights` is `[*window, inputs, outputs]`."""
    return add_bias(windows.convolve(x, weights, window_over(x.shape, weights.shape[:-2], node.options)), bias)


def conv_2d(x: Tensor, weights: Tensor, bias: Tensor | None = None, *, node: Node) -> Tensor:
    return convolve(x, move_axis(weights, 0, -1), bias, node=node)


def depthwise_conv_2d(x: Tensor, weights: Tensor, bias: Tensor | None = None, *, node: Node) -> Tensor:
    return convolve(x, move_axis(weights, 0, -2), bias, node=node)


def transpose_conv(shape: Tensor, weights: Tensor, x: Tensor, bias: Tensor | None = None, *, node: Node) -> Tensor:
    """The window is that of the convolution that takes the result's shape to the input's."""
    weights = move_axis(weights, 0 if x.rank == 4 else -2, -1)
    result = integers(shape, "output shape")
    window = [
        replace(s, after=(steps - 1) * s.stride + s.span - s.before - extent)
        for s, steps, extent in zip(
            window_over(result, weights.shape[:-2], node.options), x.shape[1:-1], result[1:-1], strict=True
        )
    ]
    return add_bias(windows.convolve_transposed(x, weights, window), bias)


def _pool_window(x: Tensor, options: Mapping[str, int]) -> list[Slide]:
    return window_over(x.shape, (options["filter_height"], options["filter_width"]), options)


def max_pool_2d(x: Tensor, *, node: Node) -> Tensor:
    return windows.pool("max", x, _pool_window(x, node.options))


def average_pool_2d(x: Tensor, *, node: Node) -> Tensor:
    return windows.average_pool(x, _pool_window(x, node.options))


def l2_pool_2d(x: Tensor, *, node: Node) -> Tensor:
    return ir.apply("sqrt", average_pool_2d(x * x, node=node))


def dense(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """`weights` is `[outputs, inputs]`."""
    return add_bias(ir.contract(x, ir.transpose(weights, (1, 0))), bias)


def fully_connected(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, *, keep_num_dims: bool = False, weights_format: int = 0
) -> Tensor:
    if weights_format:
        raise UnsupportedError("its weights are shuffled for ARM processors. Convert the model without that option")
    return dense(x if keep_num_dims else ir.reshape(x, (-1, weights.shape[-1])), weights, bias)


def batch_matmul(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return math.matmul(move_axis(a, -1, -2) if adj_x else a, move_axis(b, -1, -2) if adj_y else b)


def softmax(x: Tensor, *, beta: float) -> Tensor:
    return math.softmax(x if beta == 1 else x * beta, -1)


def l2_normalization(x: Tensor) -> Tensor:
    return x / ir.apply("max", ir.apply("sqrt", ir.reduce("add", x * x, [-1], keepdims=True)), 1e-6)


def local_response_normalization(x: Tensor, *, radius: int, bias: float, alpha: float, beta: float) -> Tensor:
    return math.local_response_norm(x, 2 * radius + 1, bias, alpha, beta)


def resize_bilinear(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    offset = 0.5 * half_pixel_centers
    taps = {
        axis: linear_taps((positions(n) + offset) * _step(x.shape[axis], n, align_corners) - offset)
        for axis, n in enumerate(integers(size, "size"), 1)
    }
    return resample(x, taps)


def resize_nearest_neighbor(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    def nearest(extent: int, n: int) -> Taps:
        # In float32, as in LiteRT: its rounding decides the positions that fall on a pixel's edge.
        at = (positions(n).astype(np.float32) + 0.5 * half_pixel_centers) * np.float32(_step(extent, n, align_corners))
        return Taps(np.floor(at.astype(np.float64) + 0.5 * align_corners).astype(np.int64))

    return resample(x, {axis: nearest(x.shape[axis], n) for axis, n in enumerate(integers(size, "size"), 1)})


def _step(extent: int, resized: int, align_corners: bool) -> float:
    return (extent - 1) / (resized - 1) if align_corners and resized > 1 else extent / resized


def _image_size(x: Tensor, weights: Tensor) -> int:
    return x.size // x.shape[0]


OPERATORS = {
    "AVERAGE_POOL_2D": Operator(average_pool_2d, integer=average),
    "BATCH_MATMUL": Operator(batch_matmul, integer=product, dynamic=lambda x, _: x.shape[-1]),
    "CONV_2D": Operator(conv_2d, integer=product, dynamic=_image_size, hybrid=True),
    "CONV_3D": Operator(convolve),
    "CONV_3D_TRANSPOSE": Operator(transpose_conv),
    "DEPTHWISE_CONV_2D": Operator(depthwise_conv_2d, integer=product, dynamic=_image_size),
    "FULLY_CONNECTED": Operator(fully_connected, integer=product, dynamic=lambda _, w: w.shape[-1], hybrid=True),
    "L2_NORMALIZATION": Operator(l2_normalization),
    "L2_POOL_2D": Operator(l2_pool_2d),
    "LOCAL_RESPONSE_NORMALIZATION": Operator(local_response_normalization),
    "LOG_SOFTMAX": Operator(lambda x: math.log_softmax(x, -1)),
    "MAX_POOL_2D": moved(max_pool_2d),
    "RESIZE_BILINEAR": Operator(resize_bilinear, integer=interpolation),
    "RESIZE_NEAREST_NEIGHBOR": moved(resize_nearest_neighbor),
    "SOFTMAX": Operator(softmax),
    "TRANSPOSE_CONV": Operator(transpose_conv, integer=partial(product, first=1), dynamic=_image_size),
}
