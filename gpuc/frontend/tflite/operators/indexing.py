"""Operators whose indices may come at run time."""

from functools import partial

import numpy as np

from gpuc import ir
from gpuc.frontend.tflite.operators.base import Operands, Operator, moved
from gpuc.frontend.tflite.values import integer, integers
from gpuc.ir import Expr, Shape, Tensor
from gpuc.ops import math, movement, scatter
from gpuc.ops.movement import expand_dims, iota, unstack


def gather(x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    return movement.gather(x, indices, axis, batch_dims + indices.rank if batch_dims < 0 else batch_dims)


def embedding_lookup(indices: Tensor, table: Tensor) -> Tensor:
    return gather(table, indices)


def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = 0) -> Tensor:
    return movement.one_hot(indices, integer(depth, "depth"), axis, on, off)


def scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    zeros = ir.broadcast_to(ir.constant(0, updates.dtype), integers(shape, "shape"))
    return scatter.scatter_nd(zeros, indices, updates, "max" if updates.dtype.kind == "b" else "add")


def sparse_to_dense(indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    dense = ir.broadcast_to(ir.reshape(default, ()), integers(shape, "shape"))
    indices = ir.reshape(indices, (-1, dense.rank))
    return scatter.scatter_nd(dense, indices, ir.broadcast_to(values, indices.shape[:1]))


def unsorted_segment(function: str, x: Tensor, segments: Tensor, count: Tensor) -> Tensor:
    """Negative segments are dropped, and an empty one holds the reduction's identity, kept finite."""
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    empty = {"add": 0, "mul": 1, "min": limits.max, "max": limits.min}[function]
    rows = ir.reshape(x, (segments.size, 1, -1))
    wanted = iota((integer(count, "number of segments"), 1), 0, segments.dtype)
    chosen = ir.apply("where", ir.apply("equal", ir.reshape(segments, (-1, 1, 1)), wanted), rows, empty)
    return ir.reshape(ir.reduce(function, chosen, [0]), (wanted.size, *x.shape[segments.rank :]))


def segment_sum(x: Tensor, segments: Tensor) -> Tensor:
    return unsorted_segment("add", x, segments, ir.reduce("max", segments, [0]) + 1)


def dynamic_update_slice(x: Tensor, update: Tensor, start: Tensor) -> Tensor:
    """The start is clamped so that the update fits."""
    starts = unstack(math.clip(ir.cast(start, np.int32), 0, np.subtract(x.shape, update.shape)))
    moving = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]
    inside = ir.constant(True)
    for axis in moving:
        offset = iota(x.shape, axis) - starts[axis]
        inside &= (offset >= 0) & (offset < update.shape[axis])

    def source(*i: Expr) -> list[Expr]:
        return [i[axis] - (i[x.rank + moving.index(axis)] if axis in moving else 0) for axis in range(x.rank)]

    return ir.apply("where", inside, ir.view(update, x.shape, source, lookups=[starts[axis] for axis in moving]), x)


def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int = 0, batch_dim: int = 0) -> Tensor:
    return movement.reverse_sequence(x, lengths, seq_dim, batch_dim)


def matrix_set_diag(x: Tensor, diagonal: Tensor) -> Tensor:
    rows, columns = x.shape[-2:]
    return ir.apply("where", _on_diagonal(rows, columns), expand_dims(diagonal, -1 if rows <= columns else -2), x)


def matrix_diag(diagonal: Tensor) -> Tensor:
    return ir.apply("where", _on_diagonal(*diagonal.shape[-1:] * 2), expand_dims(diagonal, -1), 0)


def _on_diagonal(*shape: int) -> Tensor:
    return ir.apply("equal", iota(shape, 0), iota(shape, 1))


def stablehlo_gather(
    x: Tensor,
    indices: Tensor,
    *,
    offset_dims: Shape,
    collapsed_slice_dims: Shape,
    start_index_map: Shape,
    index_vector_dim: int,
    slice_sizes: Shape,
) -> Tensor:
    """A slice for each index vector, whose start is clamped so that the slice fits."""
    if index_vector_dim == indices.rank:
        indices = expand_dims(indices, -1)
    starts = [
        expand_dims(math.clip(start, 0, x.shape[axis] - slice_sizes[axis]), *offset_dims)
        for start, axis in zip(unstack(ir.cast(indices, np.int32), axis=index_vector_dim), start_index_map, strict=True)
    ]
    sliced = dict(zip((axis for axis in range(x.rank) if axis not in collapsed_slice_dims), offset_dims, strict=True))
    shape = list(starts[0].shape)
    for axis, place in sliced.items():
        shape[place] = slice_sizes[axis]

    def source(*i: Expr) -> list[Expr | int]:
        first = dict(zip(start_index_map, i[len(shape) :], strict=True))
        return [first.get(axis, 0) + (i[sliced[axis]] if axis in sliced else 0) for axis in range(x.rank)]

    return ir.view(x, shape, source, lookups=starts)


OPERATORS = {
    "DYNAMIC_UPDATE_SLICE": moved(dynamic_update_slice),
    "EMBEDDING_LOOKUP": Operator(embedding_lookup, Operands.MOVED, hybrid=True),
    "GATHER": moved(gather),
    "GATHER_ND": moved(movement.gather_nd),
    "MATRIX_DIAG": Operator(matrix_diag),
    "MATRIX_SET_DIAG": moved(matrix_set_diag),
    "ONE_HOT": moved(one_hot),
    "REVERSE_SEQUENCE": moved(reverse_sequence),
    "SCATTER_ND": Operator(scatter_nd),
    "SEGMENT_SUM": Operator(segment_sum),
    "SPARSE_TO_DENSE": moved(sparse_to_dense),
    "STABLEHLO_GATHER": moved(stablehlo_gather),
    "UNSORTED_SEGMENT_MAX": Operator(partial(unsorted_segment, "max")),
    "UNSORTED_SEGMENT_MIN": Operator(partial(unsorted_segment, "min")),
    "UNSORTED_SEGMENT_PROD": Operator(partial(unsorted_segment, "mul")),
    "UNSORTED_SEGMENT_SUM": Operator(partial(unsorted_segment, "add")),
}
