"""MediaPipe's custom operators."""

from gpuc.frontend.tflite.operators.base import Operator
from gpuc.ir import Tensor
from gpuc.ops import windows
from gpuc.ops.movement import move_axis
from gpuc.ops.windows import Slide

_SAME = 1
_POOL = ("padding", "stride_w", "stride_h", "filter_width", "filter_height", "fused_activation_function")


def convolution_2d_transpose_bias(
    x: Tensor, weights: Tensor, bias: Tensor, *, padding: int, stride_w: int, stride_h: int
) -> Tensor:
    slides = Slide(weights.shape[1], stride_h), Slide(weights.shape[2], stride_w)
    window = [s.same(n) if padding == _SAME else s for s, n in zip(slides, x.shape[1:3], strict=True)]
    return windows.convolve_transposed(x, move_axis(weights, 0, -1), window) + bias


OPERATORS = {
    "Convolution2DTransposeBias": Operator(convolution_2d_transpose_bias, struct=_POOL[:3]),
}
