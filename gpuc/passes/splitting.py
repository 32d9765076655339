"""Cuts work that is too long for one workgroup, and operands that are too much for a shader's storage blocks."""

from functools import partial, reduce
from math import isqrt, prod

import numpy as np

from gpuc import ir
from gpuc.artifact.records import Limits
from gpuc.ir import Graph, Tensor
from gpuc.ops.movement import in_blocks, move_axis, slice_axes
from gpuc.passes.rewrite import rewrite

_LONGEST_LOOP = 2048
"""In steps of one vec4. llvmpipe silently ends a thread's loops after 65,535 steps, and GPUs have watchdogs."""


def split_long_work(graph: Graph, limits: Limits) -> Graph:
    rules = [partial(rule, limits) for rule in (_split_reduction, _split_contraction, _split_table)]
    return rewrite(graph, [*rules, _split_concat])


def _split_concat(x: Tensor) -> Tensor | None:
    """A tree of pairs finds an element's source in few tests, and can be cut where its sources need too many blocks."""
    if not isinstance(x.op, ir.Concat) or len(x.inputs) == 2:
        return None
    half = len(x.inputs) // 2
    return ir.concat([ir.concat(x.inputs[:half], x.op.axis), ir.concat(x.inputs[half:], x.op.axis)], x.op.axis)


def _split_reduction(limits: Limits, x: Tensor) -> Tensor | None:
    if not isinstance(x.op, ir.Reduce):
        return None
    (source,) = x.inputs
    length, last = source.size // x.size, x.rank - 1 in x.op.axes
    steps = length // 4 if last and source.shape[-1] >= 4 else length
    # A long sum with a single row of results, such as a global average, would leave all cores but one idle.
    starved = x.size == x.shape[-1] and steps >= 512 and source.size > 128 * limits.workgroup_invocations
    if steps <= _LONGEST_LOOP and not starved:
        return None
    chunk = min(max(isqrt(length), 256), _LONGEST_LOOP)
    inner = [axis for axis in x.op.axes if prod(source.shape[a] for a in x.op.axes if a >= axis) <= chunk]
    axis = max(set(x.op.axes) - set(inner))
    width = chunk // prod(source.shape[a] for a in inner)
    source = in_blocks(source, axis, width // 4 * 4 or width, x.op.identity(x.dtype))
    parts = ir.reduce(x.op.function, source, [axis + 1, *(a + 1 for a in inner)], keepdims=True)
    return ir.reshape(ir.reduce(x.op.function, parts, [a for a in x.op.axes if a <= axis]), x.shape)


def _split_contraction(limits: Limits, x: Tensor) -> Tensor | None:
    if not isinstance(x.op, ir.Contract):
        return None
    a, b = x.inputs
    k = a.shape[x.rank - 1 :]
    steps = prod(k[:-1]) * -(-k[-1] // 4)
    pieces = max(-(-steps // _LONGEST_LOOP), -(-prod(k) * x.shape[-1] * 4 // limits.storage_block_bytes))
    axis = x.rank - 1 + int(np.argmax(k))
    width = -(-a.shape[axis] // (4 * pieces)) * 4
    if pieces == 1 or width >= a.shape[axis]:
        return None
    a, b = (move_axis(in_blocks(y, axis, width, 0), axis, 0) for y in (a, b))
    return ir.reduce("add", ir.contract(a, b, x.op.depth), [0])


def _split_table(limits: Limits, x: Tensor) -> Tensor | None:
    """A lookup in a large table is the sum of lookups in its pieces, all but one of which miss."""
    if not isinstance(x.op, ir.View) or len(x.inputs) == 1 or x.op.fill or not x.inputs[0].static:
        return None
    (table, *lookups), (first, *rest) = x.inputs, x.op.index
    rows = limits.storage_block_bytes // 2 // (table.size // table.shape[0] * 4)
    if table.size * 4 <= limits.storage_block_bytes or not rows:
        return None
    pieces = [
        ir.view(slice_axes(table, {0: slice(n, n + rows)}), x.shape, lambda *_, n=n: [first - n, *rest], 0, lookups)
        for n in range(0, table.shape[0], rows)
    ]
    return reduce(Tensor.__add__, pieces)
