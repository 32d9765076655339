"""The fused operators that ONNX Runtime's optimiser writes into transformers, taken apart again."""

from typing import Any

from gpuc.frontend.onnx.operators import linear, normalization, pointwise
from gpuc.ir import Tensor
from gpuc.ops.movement import move_axis


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return pointwise.gelu(x + bias)


def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return pointwise.gelu(x if bias is None else x + bias, approximate="tanh")


def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return pointwise.swish(x, alpha=alpha)


def fused_matmul(a: Tensor, b: Tensor, *, transBatchA: int = 0, transBatchB: int = 0, **attributes: Any) -> Tensor:
    a, b = (move_axis(x, 0, -2) if moved else x for x, moved in ((a, transBatchA), (b, transBatchB)))
    return linear.gemm(a, b, **attributes)


def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = x + skip if bias is None else x + bias + skip
    return *normalization.layer_normalization(total, gamma, beta, epsilon=epsilon), total
