"""The fused operators that ONNX Runtime's optimiser writes into transformers, taken apart again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.frontend.onnx.operands import along, full, in_float32
from gpuc.frontend.onnx.operators import linear, normalization, pointwise
from gpuc.ir import Tensor
from gpuc.ops.math import matmul, softmax
from gpuc.ops.movement import gather, iota, move_axis, split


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


def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The normalised embeddings, each sample's number of tokens, and the embeddings."""
    places = iota(input_ids.shape, 1) if position_ids is None else position_ids
    total = gather(words, input_ids, 0) + gather(positions, places, 0)
    if segments is not None and segment_ids is not None:
        total += gather(segments, segment_ids, 0)
    lengths = full(input_ids.shape[:1], 0, np.int32) if mask is None else ir.reduce("add", mask, [1])
    return normalization.layer_normalization(total, gamma, beta, epsilon=epsilon)[0], lengths, total


@in_float32
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
    unidirectional: int = 0,
) -> Tensor:
    """Self-attention with its projections. The mask is each sample's number of tokens, or a flag for each."""
    batch, length, _ = x.shape
    if past is not None or (mask_index is not None and (mask_index.shape[0] != batch or mask_index.rank > 3)):
        raise UnsupportedError("gpuc compiles it only with no past, and with a mask of lengths or of flags")
    parts = split(linear.gemm(x, weights, bias), qkv_hidden_sizes or [weights.shape[1] // 3] * 3, -1)
    q, k, v = (move_axis(ir.reshape(part, (batch, length, num_heads, -1)), 2, 1) for part in parts)
    scores = linear.gemm(q, k, attention_bias, alpha=scale or q.shape[-1] ** -0.5, transB=1)
    query, key = iota(scores.shape, 2), iota(scores.shape, 3)
    if mask_index is not None:
        seen = key < along(mask_index, 0, 4) if mask_index.rank == 1 else mask_index > 0
        scores += ir.cast(~ir.reshape(seen, (batch, 1, -1, length)), np.float32) * mask_filter_value
    if unidirectional:
        scores = ir.apply("where", key <= query, scores, np.finfo(np.float32).min)
    return ir.reshape(move_axis(matmul(softmax(scores, -1), v), 1, 2), (batch, length, -1))
