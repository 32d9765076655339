"""The primitives that every operator is composed of, each with its NumPy meaning."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from gpuc.ir.index import Index
from gpuc.ir.pointwise import POINTWISE

Shape = tuple[int, ...]
Arrays = Sequence[np.ndarray]


@dataclass(frozen=True)
class Input:
    name: str


@dataclass(frozen=True, eq=False)
class Constant:
    array: np.ndarray


@dataclass(frozen=True)
class Map:
    """A row of the pointwise table, on operands of one rank whose axes of length 1 broadcast."""

    function: str

    def evaluate(self, operands: Arrays, shape: Shape) -> np.ndarray:
        return POINTWISE[self.function].numpy(*operands)


@dataclass(frozen=True)
class Reshape:
    def evaluate(self, operands: Arrays, shape: Shape) -> np.ndarray:
        return operands[0].reshape(shape)


@dataclass(frozen=True)
class Transpose:
    order: tuple[int, ...]

    def evaluate(self, operands: Arrays, shape: Shape) -> np.ndarray:
        return operands[0].transpose(self.order)


@dataclass(frozen=True)
class View:
    """Each element is the first operand's at `index`, or `fill` where that is out of bounds.

    The index is written in the result's axes `i0`, `i1`, ... and in `v0`, `v1`, ...: the values there of the other
    operands, which are integers that broadcast against the result.
    """

    index: Index
    fill: float | None = None

    def evaluate(self, operands: Arrays, shape: Shape) -> np.ndarray:
        source, *lookups = operands
        values = {f"i{axis}": grid for axis, grid in enumerate(np.indices(shape, sparse=True))}
        values |= {f"v{n}": lookup.astype(np.int64) for n, lookup in enumerate(lookups)}
        wanted = [np.asarray(expr.evaluate(values)) for expr in self.index]
        taken = [np.clip(at, 0, extent - 1) for at, extent in zip(wanted, source.shape, strict=True)]
        result = source[tuple(taken)]
        for at, clipped in zip(wanted, taken, strict=True):
            if not np.array_equal(at, clipped):
                result = np.where(at == clipped, result, np.array(self.fill, source.dtype))
        return np.broadcast_to(result, shape)


@dataclass(frozen=True)
class Concat:
    axis: int

    def evaluate(self, operands: Arrays, shape: Shape) -> np.ndarray:
        return np.concatenate(operands, self.axis)


@dataclass(frozen=True)
class Reduce:
    """Combine along `axes`, which keep length 1, with the pointwise `add`, `mul`, `min` or `max`."""

    function: str
    axes: tuple[int, ...]

    def identity(self, dtype: np.dtype) -> float:
        if dtype.kind == "f":
            low, high = -np.inf, np.inf
        else:
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return {"add": 0, "mul": 1, "min": high, "max": low}[self.function]

    def evaluate(self, operands: Arrays, shape: Shape) -> np.ndarray:
        (x,) = operands
        ufunc: np.ufunc = POINTWISE[self.function].numpy  # type: ignore[assignment]
        wide = np.float64 if x.dtype.kind == "f" else x.dtype
        return ufunc.reduce(x, self.axes, dtype=wide, keepdims=True, initial=self.identity(x.dtype))


@dataclass(frozen=True)
class Contract:
    """`a[*rows, *k]` times `b[*rows, *k, n]`, summed over the `depth` axes of k. The rows of `b` may broadcast."""

    depth: int

    def evaluate(self, operands: Arrays, shape: Shape) -> np.ndarray:
        a, b = (x.astype(np.float32) if x.dtype == np.float16 else x for x in operands)
        rank = len(shape) - 1
        k = prod(a.shape[rank:])
        batch = max((axis + 1 for axis in range(rank) if b.shape[axis] != 1), default=0)
        a = a.reshape(*shape[:batch], prod(shape[batch:-1]), k)
        return (a @ b.reshape(*b.shape[:batch], k, shape[-1])).reshape(shape)


Computed = Map | Reshape | Transpose | View | Concat | Reduce | Contract
Primitive = Input | Constant | Computed
