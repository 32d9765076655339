"""Reading an image at positions that are known only at run time."""

from collections.abc import Sequence

import numpy as np

from gpuc import ir
from gpuc.ir import Tensor
from gpuc.ops.math import clip
from gpuc.ops.movement import expand_dims

Samples = tuple[Tensor, Tensor | None]
"""The int32 indices and the weights of the pixels around each position on one axis, along a new last axis."""

_FAR = 1 << 24
"""Beyond any image, and within int32."""


def nearest(at: Tensor) -> Samples:
    return ir.cast(ir.apply("round", expand_dims(clip(at, -_FAR, _FAR), -1)), np.int32), None


def linear(at: Tensor) -> Samples:
    places, distance = around(at, [0, 1])
    return places, 1 - distance


def around(at: Tensor, offsets: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The pixels at these offsets from the one before each position, and how far each is from the position."""
    at = expand_dims(clip(at, -_FAR, _FAR), -1)
    places = ir.apply("floor", at) + np.array(offsets)
    return ir.cast(places, np.int32), ir.apply("abs", places - at)


def interpolate(image: Tensor, samples: Sequence[Samples], fill: float | None) -> Tensor:
    """`[batch, *points, channels]` from `[batch, *space, channels]`, given the points' samples on each spatial axis."""
    rank, rows = len(samples), samples[0][0].shape[:-1]

    def spread(x: Tensor, axis: int) -> Tensor:
        return ir.reshape(x, (*rows, *(x.shape[-1] if n == axis else 1 for n in range(rank)), 1))

    shape = (*rows, *(indices.shape[-1] for indices, _ in samples), image.shape[-1])
    lookups = [spread(indices, axis) for axis, (indices, _) in enumerate(samples)]
    y = ir.view(image, shape, lambda n, *i: [n, *i[-rank:], i[-rank - 1]], fill, lookups)
    for axis, (_, weights) in enumerate(samples):
        y = y if weights is None else y * spread(weights, axis)
    return ir.reduce("add", y, range(-1 - rank, -1))
