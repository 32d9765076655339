"""Scatters, turned around so that each element of the result looks for its updates and no two writes race.

`reduction` is `add`, `mul`, `min` or `max`. With none, the last update to a place wins.
"""

from math import prod

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.ir import Tensor
from gpuc.ops.movement import expand_dims, iota, pad, unstack, wrap_negative
from gpuc.ops.order import neutral


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, reduction: str | None = None) -> Tensor:
    """The last axis of `indices` holds coordinates on the first axes of `data`."""
    count, depth = prod(indices.shape[:-1]), indices.shape[-1]
    if depth > data.rank or updates.size != count * prod(data.shape[depth:]):
        raise ModelError(f"updates {list(updates.shape)} at {list(indices.shape)} do not fit {list(data.shape)}")
    places = ir.broadcast_to(ir.constant(0, np.int32), (1, count, 1))
    for coordinate, extent in zip(unstack(indices, -1), data.shape, strict=False):
        places = places * extent + ir.reshape(_within(coordinate, extent), places.shape)
    rows = ir.reshape(data, (1, prod(data.shape[:depth]), prod(data.shape[depth:])))
    return ir.reshape(_scatter(rows, places, ir.reshape(updates, (1, count, rows.shape[2])), reduction), data.shape)


def scatter_elements(data: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str | None = None) -> Tensor:
    """`np.put_along_axis`. The other axes of `indices` may be shorter than those of `data`."""
    axis = ir.normalize_axis(axis, data.rank)
    if indices.shape != updates.shape or indices.rank != data.rank:
        raise ModelError(f"updates {list(updates.shape)} at {list(indices.shape)} do not fit {list(data.shape)}")
    pads = [(0, 0 if a == axis else n - indices.shape[a]) for a, n in enumerate(data.shape)]
    operands = data, pad(_within(indices, data.shape[axis]), pads, fill=-1), pad(updates, pads)
    rows, places, updates = (
        ir.reshape(x, (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :]))) for x in operands
    )
    return ir.reshape(_scatter(rows, places, updates, reduction), data.shape)


def _within(indices: Tensor, extent: int) -> Tensor:
    if (known := ir.value_of(indices)) is not None and ((known < -extent) | (known >= extent)).any():
        raise ModelError(f"an index is out of range for an axis of {extent}")
    return wrap_negative(indices, extent)


def _scatter(data: Tensor, places: Tensor, updates: Tensor, reduction: str | None) -> Tensor:
    """Scatter along the middle of three axes. The last axis of `places` may broadcast, and -1 goes nowhere."""
    if not updates.size or not data.size:
        return data
    outer, extent, inner = data.shape
    known = ir.value_of(places)
    hits = ir.apply("equal", expand_dims(places, 2), iota((extent, 1), 0))

    def take(sources: Tensor, fill: float | None = None) -> Tensor:
        shape = (outer, sources.shape[1], extent, inner)
        return ir.view(updates, shape, lambda o, _, __, i, source: [o, source, i], fill, [sources])

    if reduction is None:
        if known is None:
            last = ir.reduce("max", ir.apply("where", hits, iota(hits.shape, 1), -1), [1], keepdims=True)
        else:
            last = ir.constant(_sources(known, extent).max(axis=1, keepdims=True))
        return ir.reshape(ir.apply("where", last < 0, expand_dims(data, 1), take(last)), data.shape)
    nothing = neutral(reduction, data.dtype)
    if known is None:
        arriving = ir.apply("where", hits, expand_dims(updates, 2), nothing)
    else:
        arriving = take(ir.constant(_sources(known, extent)), nothing)
    return ir.apply(reduction, data, ir.reduce(reduction, arriving, [1]))


def _sources(places: np.ndarray, extent: int) -> np.ndarray:
    """`[outer, turn, place, inner]`: the updates that go to each place in turn, and then -1."""
    ir.reserve(places.size, 8)
    order = np.argsort(places, axis=1, kind="stable")
    places = np.take_along_axis(places, order, axis=1)
    outer, position, inner = np.broadcast_arrays(*np.indices(places.shape, sparse=True))
    starts = np.where(np.diff(places, axis=1, prepend=-2) != 0, position, 0)
    turn, used = position - np.maximum.accumulate(starts, axis=1), places >= 0
    shape = places.shape[0], int(turn[used].max(initial=0)) + 1, extent, places.shape[2]
    ir.reserve(*shape)
    table = np.full(shape, -1, np.int32)
    table[outer[used], turn[used], places[used], inner[used]] = order[used]
    return table
