"""Operators that move elements to places that are fixed when the model is compiled, and those on shapes."""

from math import prod

import numpy as np

from gpuc import ir
from gpuc.frontend.tflite.model import Node
from gpuc.frontend.tflite.operators.base import Operator, moved, stored
from gpuc.frontend.tflite.values import Complex, dtype_of, integer, integers, known
from gpuc.ir import Shape, Tensor
from gpuc.ops import movement


def reshape(x: Tensor, shape: Tensor | None = None, *, new_shape: tuple[int, ...] = ()) -> Tensor:
    if shape is not None and shape.rank == 1:
        return ir.reshape(x, integers(shape, "shape"))
    # The first converters wrote a scalar's shape as [0].
    return ir.reshape(x, () if new_shape == (0,) else new_shape or ())


def squeeze(x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    return movement.squeeze(x, *(squeeze_dims or (axis for axis, n in enumerate(x.shape) if n == 1)))


def split(axis: Tensor, x: Tensor, *, node: Node) -> list[Tensor]:
    along, parts = integer(axis, "axis"), len(node.outputs)
    return movement.split(x, [x.shape[along] // parts] * parts, along)


def split_v(x: Tensor, sizes: Tensor, axis: Tensor, *, node: Node) -> list[Tensor]:
    along, lengths = integer(axis, "axis"), integers(sizes, "list of sizes", len(node.outputs))
    return movement.split(x, [x.shape[along] - sum(lengths) - 1 if n == -1 else n for n in lengths], along)


def slice_(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    sizes = integers(size, "size")
    if not begin.static and -1 not in sizes:
        starts = movement.unstack(ir.cast(begin, np.int32))
        return ir.view(x, sizes, lambda *i: [i[axis] + i[x.rank + axis] for axis in range(x.rank)], lookups=starts)
    ranges = zip(integers(begin, "start"), sizes, strict=True)
    return movement.slice_axes(x, {axis: slice(at, None if n == -1 else at + n) for axis, (at, n) in enumerate(ranges)})


def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    """Python's indexing, with a bit in a mask for each of its special forms."""
    entries = list(zip(integers(begin, "start"), integers(end, "end"), integers(strides, "stride"), strict=True))
    slices, dropped, axis = {}, [], 0
    for n, (start, stop, step) in enumerate(entries):
        bit = 1 << n
        if ellipsis_mask & bit:
            axis = x.rank - sum(not new_axis_mask >> later & 1 for later in range(n + 1, len(entries)))
            continue
        if new_axis_mask & bit:
            x = movement.expand_dims(x, axis)
        elif shrink_axis_mask & bit:
            start = 0 if begin_mask & bit else range(x.shape[axis])[start]
            slices[axis] = slice(start, start + 1)
            dropped.append(axis)
        else:
            stop += start % x.shape[axis] if offset else 0
            slices[axis] = slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
        axis += 1
    return movement.squeeze(movement.slice_axes(x, slices), *dropped)


def reverse(x: Tensor, axes: Tensor) -> Tensor:
    return movement.slice_axes(x, dict.fromkeys(integers(axes, "axis"), slice(None, None, -1)))


def pad(x: Tensor, paddings: Tensor, value: Tensor | None = None, *, zero: int = 0) -> Tensor:
    return movement.pad_with(x, _pairs(paddings), ir.constant(zero, x.dtype) if value is None else value)


def mirror_pad(x: Tensor, paddings: Tensor, *, mode: int = 0) -> Tensor:
    return movement.pad(x, _pairs(paddings), "symmetric" if mode else "reflect")


def stablehlo_pad(
    x: Tensor, value: Tensor, *, edge_padding_low: Shape, edge_padding_high: Shape, interior_padding: Shape
) -> Tensor:
    spread = _spread(x, [n + 1 for n in interior_padding], value)
    return movement.pad_with(spread, list(zip(edge_padding_low, edge_padding_high, strict=True)), value)


def _spread(x: Tensor, steps: list[int], value: Tensor) -> Tensor:
    """Put `value` between the elements, so that they are `steps` apart."""
    cells = movement.expand_dims(x, *range(1, 2 * x.rank, 2))
    cells = movement.pad_with(cells, [pair for step in steps for pair in ((0, 0), (0, step - 1))], value)
    joined = ir.reshape(cells, [n * step for n, step in zip(x.shape, steps, strict=True)])
    return movement.pad(joined, [(0, 1 - step) for step in steps])


def _pairs(paddings: Tensor) -> list[tuple[int, int]]:
    amounts = integers(paddings, "padding")
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def space_to_batch_nd(x: Tensor, block_shape: Tensor, paddings: Tensor, *, zero: int = 0) -> Tensor:
    block = integers(block_shape, "block shape")
    rank = len(block)
    x = movement.pad(x, [(0, 0), *_pairs(paddings), (0, 0)], fill=zero)
    steps = [extent // n for extent, n in zip(x.shape[1:-1], block, strict=True)]
    x = ir.reshape(x, (x.shape[0], *(n for pair in zip(steps, block, strict=True) for n in pair), x.shape[-1]))
    x = ir.transpose(x, (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), -1))
    return ir.reshape(x, (-1, *steps, x.shape[-1]))


def batch_to_space_nd(x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    block = integers(block_shape, "block shape")
    rank, (batch, *steps, channels) = len(block), x.shape
    x = ir.reshape(x, (*block, batch // prod(block), *steps, channels))
    x = ir.transpose(x, (rank, *(axis for n in range(rank) for axis in (rank + 1 + n, n)), -1))
    x = ir.reshape(x, (x.shape[0], *(extent * n for extent, n in zip(steps, block, strict=True)), channels))
    return movement.pad(x, [(0, 0), *((-before, -after) for before, after in _pairs(crops)), (0, 0)])


def shape_of(x: Tensor | Complex, *, node: Node) -> Tensor:
    return ir.constant((x.real if isinstance(x, Complex) else x).shape, dtype_of(node.outputs[0]))


def broadcast_args(a: Tensor, b: Tensor) -> Tensor:
    return ir.constant(ir.broadcast_shapes(tuple(integers(a, "shape")), tuple(integers(b, "shape"))), a.dtype)


def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, last, step = (known(x, "length").item() for x in (start, limit, delta))
    ir.reserve((last - first) / step)
    return ir.constant(np.arange(first, last, step), start.dtype)


OPERATORS = {
    "BATCH_TO_SPACE_ND": moved(batch_to_space_nd),
    "BROADCAST_ARGS": Operator(broadcast_args),
    "BROADCAST_TO": moved(lambda x, shape: ir.broadcast_to(x, integers(shape, "shape"))),
    "CONCATENATION": moved(lambda *parts, axis=0: ir.concat(parts, axis)),
    "DEPTH_TO_SPACE": moved(lambda x, *, block_size: movement.depth_to_space(x, block_size)),
    "DILATE": moved(lambda x, dilations, value: _spread(x, integers(dilations, "dilation"), value)),
    "EXPAND_DIMS": moved(lambda x, axis: movement.expand_dims(x, integer(axis, "axis"))),
    "FILL": moved(lambda shape, value: ir.broadcast_to(value, integers(shape, "shape"))),
    "MIRROR_PAD": moved(mirror_pad),
    "PACK": moved(lambda *parts, axis=0: movement.stack(parts, axis)),
    "PAD": moved(pad),
    "PADV2": moved(pad),
    "RANGE": Operator(range_),
    "RANK": moved(lambda x: ir.constant(x.rank)),
    "RESHAPE": moved(reshape),
    "REVERSE_V2": moved(reverse),
    "SHAPE": stored(shape_of),
    "SLICE": moved(slice_),
    "SPACE_TO_BATCH_ND": moved(space_to_batch_nd),
    "SPACE_TO_DEPTH": moved(lambda x, *, block_size: movement.space_to_depth(x, block_size)),
    "SPLIT": moved(split),
    "SPLIT_V": moved(split_v),
    "SQUEEZE": moved(squeeze),
    "STABLEHLO_PAD": moved(stablehlo_pad),
    "STRIDED_SLICE": moved(strided_slice),
    "TILE": moved(lambda x, multiples: movement.tile(x, integers(multiples, "number of repeats"))),
    "TRANSPOSE": moved(lambda x, order: ir.transpose(x, integers(order, "order of axes"))),
    "UNPACK": moved(lambda x, *, axis=0: movement.unstack(x, axis)),
    "ZEROS_LIKE": Operator(lambda x: ir.broadcast_to(ir.constant(0, x.dtype), x.shape)),
}
