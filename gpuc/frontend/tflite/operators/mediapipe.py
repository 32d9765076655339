"""MediaPipe's custom operators."""

from collections.abc import Sequence

import numpy as np

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.frontend.tflite.model import Node
from gpuc.frontend.tflite.operators.base import Operator
from gpuc.frontend.tflite.operators.layers import window_over
from gpuc.ir import Tensor
from gpuc.ops import order, sampling, windows
from gpuc.ops.movement import expand_dims, gather, iota, move_axis, slice_axes, split, squeeze, unstack
from gpuc.ops.windows import Slide

_POOL = ("padding", "stride_w", "stride_h", "filter_w", "filter_h", "fused_activation_function")


def _window(x: Tensor, sizes: Sequence[int], padding: int, stride_h: int, stride_w: int) -> list[Slide]:
    """These options count paddings from 1, where the schema counts from 0."""
    return window_over(x.shape, sizes, {"padding": padding - 1, "stride_h": stride_h, "stride_w": stride_w})


def convolution_2d_transpose_bias(
    x: Tensor, weights: Tensor, bias: Tensor, *, padding: int, stride_w: int, stride_h: int
) -> Tensor:
    window = _window(x, weights.shape[1:3], padding, stride_h, stride_w)
    return windows.convolve_transposed(x, move_axis(weights, 0, -1), window) + bias


def max_pooling_with_argmax(
    x: Tensor, *, padding: int, stride_w: int, stride_h: int, filter_w: int, filter_h: int
) -> tuple[Tensor, Tensor]:
    covered = windows.patches(x, _window(x, (filter_h, filter_w), padding, stride_h, stride_w), -np.inf)
    covered = ir.reshape(covered, (*covered.shape[:3], -1, x.shape[-1]))
    index = squeeze(order.arg_extreme("max", covered, 3), 3)
    # MediaPipe adds a tenth, so that the index survives being stored as a float and truncated.
    return ir.reduce("max", covered, [3]), ir.cast(index, np.float32) + 0.1


def max_unpooling(x: Tensor, indices: Tensor, *, stride_w: int, stride_h: int, filter_w: int, filter_h: int) -> Tensor:
    if (stride_h, stride_w) != (filter_h, filter_w):
        raise UnsupportedError("its strides must equal its window")
    batch, height, width, channels = x.shape
    place = ir.reshape(iota([filter_h * filter_w], 0), (filter_h, 1, filter_w, 1))
    chosen = ir.apply("equal", expand_dims(ir.cast(indices, np.int32), 2, 4), place)
    spread = ir.apply("where", chosen, expand_dims(x, 2, 4), 0)
    return ir.reshape(spread, (batch, height * filter_h, width * filter_w, channels))


def resampler(image: Tensor, positions: Tensor) -> Tensor:
    return _sample(image, *split(positions, [1, 1], -1))


def _sample(image: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Bilinear samples of an image that zeros surround, at pixel positions of shape `[batch, ..., 1]`."""
    return sampling.interpolate(image, [sampling.linear(squeeze(at, -1)) for at in (y, x)], fill=0)


def landmarks_to_transform_matrix(
    landmarks: Tensor,
    *,
    node: Node,
    subset_idxs: Sequence[int] = (),
    left_rotation_idx: int = 0,
    right_rotation_idx: int = 0,
    target_rotation_radians: float = 0,
    output_height: int = 0,
    output_width: int = 0,
    scale_x: float = 1,
    scale_y: float = 1,
) -> Tensor:
    """The matrix from a crop's pixels to the box that holds the subset once two landmarks are turned to the target."""
    _require_version_2(node)
    points = ir.reshape(landmarks, (landmarks.shape[0], -1, 3))

    def pick(*indices: int) -> list[Tensor]:
        return unstack(gather(points, ir.constant(indices, np.int32), 1), axis=2)[:2]

    (left_x, left_y), (right_x, right_y) = pick(left_rotation_idx), pick(right_rotation_idx)
    angle = ir.apply("atan2", right_y - left_y, right_x - left_x) - target_rotation_radians
    cos, sin = ir.apply("cos", angle), ir.apply("sin", angle)

    def side(upright: Tensor, scale: float, pixels: int) -> tuple[Tensor, Tensor]:
        """Where the crop starts along one side of the box, and the size of its pixels."""
        low, high = (ir.reduce(function, upright, [1], keepdims=True) for function in ("min", "max"))
        return (low + high - (high - low) * scale) * 0.5, (high - low) * (scale / pixels)

    x, y = pick(*subset_idxs)
    left, width = side(cos * x + sin * y, scale_x, output_width)
    top, height = side(cos * y - sin * x, scale_y, output_height)
    entries = {
        (0, 0): cos * width, (0, 1): -sin * height, (0, 3): cos * left - sin * top,
        (1, 0): sin * width, (1, 1): cos * height, (1, 3): sin * left + cos * top,
    }  # fmt: skip
    matrix = ir.constant(np.diag([0, 0, 1, 1]), np.float32)
    for (row, column), entry in entries.items():
        matrix = ir.apply("where", np.outer(np.arange(4) == row, np.arange(4) == column), expand_dims(entry, 2), matrix)
    return matrix


def transform_tensor_bilinear(
    image: Tensor, matrix: Tensor, *, node: Node, output_height: int, output_width: int
) -> Tensor:
    _require_version_2(node)
    grid = (1, output_height, output_width, 1)
    x, y = (at - 0.5 for at in _transform(matrix, iota(grid, 2, np.float32) + 0.5, iota(grid, 1, np.float32) + 0.5))
    inside = (x >= 0) & (x <= image.shape[2] - 1) & (y >= 0) & (y <= image.shape[1] - 1)
    return ir.apply("where", inside, _sample(image, x, y), 0)


def transform_landmarks(landmarks: Tensor, matrix: Tensor, *, node: Node) -> Tensor:
    _require_version_2(node)
    x, y = _transform(matrix, *(slice_axes(landmarks, {-1: slice(n, n + 1)}) for n in (0, 1)))
    coordinate = iota(landmarks.shape, -1)
    return ir.apply("where", coordinate < 1, x, ir.apply("where", coordinate < 2, y, landmarks))


def _transform(matrix: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
    """Apply each sample's 4x4 matrix to the points `(x, y, 0, 1)`."""
    m = unstack(ir.reshape(matrix, (-1, *[1] * (x.rank - 1), 16)), axis=-1)
    return [m[row] * x + m[row + 1] * y + m[row + 3] for row in (0, 4)]


def _require_version_2(node: Node) -> None:
    if node.version != 2:
        raise UnsupportedError(f"it is version {node.version}, and only version 2 is supported")


OPERATORS = {
    "Convolution2DTransposeBias": Operator(convolution_2d_transpose_bias, struct=_POOL[:3]),
    "Landmarks2TransformMatrix": Operator(landmarks_to_transform_matrix),
    "MaxPoolingWithArgmax2D": Operator(max_pooling_with_argmax, struct=_POOL),
    "MaxUnpooling2D": Operator(max_unpooling, struct=_POOL[:5]),
    "Resampler": Operator(resampler),
    "TransformLandmarks": Operator(transform_landmarks),
    "TransformTensorBilinear": Operator(transform_tensor_bilinear),
}
