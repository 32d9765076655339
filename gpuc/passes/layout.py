"""Moves transposes and reshapes toward the outputs, where they cancel or become part of a load or a store.

A convolution's result is channels-last whatever the source format, so this carries that layout through the operators
between convolutions, and leaves each pointwise operator next to the reduction that feeds it.
"""

from collections.abc import Sequence

import numpy as np

from gpuc import ir
from gpuc.ir import Index, Tensor
from gpuc.ir.index import axes_of
from gpuc.ir.tensor import build


def transpose_after_map(x: Tensor) -> Tensor | None:
    if not isinstance(x.op, ir.Map) or not (order := _order_among([y for y in x.inputs if y.shape == x.shape])):
        return None
    return ir.transpose(build(x.op, _undo(order, x.inputs), _undo_shape(order, x.shape), x.dtype), order)


def transpose_after_concat(x: Tensor) -> Tensor | None:
    if not isinstance(x.op, ir.Concat) or not (order := _order_among(x.inputs)):
        return None
    return ir.transpose(ir.concat(_undo(order, x.inputs), order[x.op.axis]), order)


def transpose_after_reduce(x: Tensor) -> Tensor | None:
    if not isinstance(x.op, ir.Reduce) or not (order := _order_among(x.inputs)):
        return None
    (source,) = _undo(order, x.inputs)
    return ir.transpose(ir.reduce(x.op.function, source, [order[axis] for axis in x.op.axes], keepdims=True), order)


def transpose_after_view(x: Tensor) -> Tensor | None:
    """For views that treat each axis apart, such as slices and pads."""
    if not isinstance(x.op, ir.View) or len(x.inputs) > 1 or not (order := _order_among(x.inputs)):
        return None
    index = x.op.index
    if x.rank != len(order) or any(expr.variables - {f"i{axis}"} for axis, expr in enumerate(index)):
        return None

    def source(*i: ir.Expr) -> list[ir.Expr]:
        return [index[axis].substitute({f"i{axis}": i[n]}) for n, axis in enumerate(np.argsort(order))]

    return ir.transpose(ir.view(x.inputs[0].inputs[0], _undo_shape(order, x.shape), source, x.op.fill), order)


def reshape_after_map(x: Tensor) -> Tensor | None:
    if not isinstance(x.op, ir.Map) or x.static:
        return None
    sources = [y.inputs[0] if isinstance(y.op, ir.Reshape) else y for y in x.inputs if not y.static]
    shape = sources[0].shape
    movable = all(
        y.shape == shape and isinstance(y.op, ir.Map | ir.Reduce | ir.Contract | ir.Transpose) for y in sources
    )
    if not movable or shape == x.shape or sources[0].size != x.size:
        return None
    if any(y.shape != x.shape for y in x.inputs if not y.static):
        return None
    return ir.reshape(build(x.op, _reshape_operands(x, shape), shape, x.dtype), x.shape)


def move_weights_first(x: Tensor) -> Tensor | None:
    """8-bit weights are dequantized at run time. Rearrange them before that, so that it is done now."""
    if not x.static or not x.inputs or not isinstance((source := x.inputs[0]).op, ir.Map):
        return None
    if isinstance(x.op, ir.Reshape):
        operands = _reshape_operands(source, x.shape)
    elif isinstance(x.op, ir.Transpose):
        operands = [ir.transpose(y, x.op.order) for y in source.inputs]
    elif isinstance(x.op, ir.View) and len(x.inputs) == 1 and x.op.fill is None and x.size <= source.size:
        operands = [_reindex(y, x.shape, x.op.index) for y in source.inputs]
    else:
        return None
    shape = ir.broadcast_shapes(*(y.shape for y in operands))
    return ir.broadcast_to(build(source.op, operands, shape, x.dtype), x.shape)


RULES = (
    transpose_after_map,
    transpose_after_concat,
    transpose_after_reduce,
    transpose_after_view,
    reshape_after_map,
    move_weights_first,
)


def _order_among(operands: Sequence[Tensor]) -> tuple[int, ...] | None:
    """The order to move past these operands, if that leaves fewer of them transposed, or at least the first one not."""

    def transposed(tensors: Sequence[Tensor]) -> list[bool]:
        return [isinstance(x.op, ir.Transpose) for x in tensors]

    # Constants are rearranged beforehand, and an input is read in any order at no cost in dispatches.
    operands = [x for x in operands if not x.static and not isinstance(_untransposed(x).op, ir.Input)]
    order = next((x.op.order for x in operands if isinstance(x.op, ir.Transpose)), None)
    if order is None:
        return None
    before, after = transposed(operands), transposed(_undo(order, operands))
    return order if (sum(after), after[0]) < (sum(before), before[0]) else None


def _untransposed(x: Tensor) -> Tensor:
    return x.inputs[0] if isinstance(x.op, ir.Transpose) else x


def _undo(order: Sequence[int], operands: Sequence[Tensor]) -> list[Tensor]:
    return [ir.transpose(x, np.argsort(order).tolist()) for x in operands]


def _undo_shape(order: Sequence[int], shape: ir.Shape) -> ir.Shape:
    return tuple(shape[axis] for axis in np.argsort(order))


def _reshape_operands(x: Tensor, shape: ir.Shape) -> list[Tensor]:
    """The operands with which the map `x` has this shape."""
    index = ir.unflatten(ir.flatten(axes_of(shape), shape), x.shape)
    return [ir.reshape(y, shape) if y.shape == x.shape else _reindex(y, shape, index) for y in x.inputs]


def _reindex(operand: Tensor, shape: ir.Shape, index: Index) -> Tensor:
    """A map's operand as seen through a view of the map, still broadcasting wherever it can."""
    index = tuple(i if n > 1 else ir.Expr() for i, n in zip(index, operand.shape, strict=True))
    used = frozenset().union(*(i.variables for i in index))
    return ir.view(operand, [n if f"i{axis}" in used else 1 for axis, n in enumerate(shape)], lambda *_: index)
