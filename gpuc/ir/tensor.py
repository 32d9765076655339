"""Tensors, and the constructors of constants, pointwise maps and reshapes. Constants fold as they are built."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuc.errors import ModelError, UnsupportedError
from gpuc.ir.limits import afford, spend
from gpuc.ir.pointwise import POINTWISE
from gpuc.ir.primitives import (
    Computed,
    Constant,
    Contract,
    Input,
    Map,
    Primitive,
    Reduce,
    Reshape,
    Shape,
    Transpose,
    View,
)

_SMALL = 1 << 16
"""A constant of up to this many elements is folded even if it is larger than what it is made from."""

_origin: ContextVar[tuple[str, ...]] = ContextVar("origin", default=())


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Tensor:
    """A value of static shape, and how it is made. `==` compares identity: use `apply("equal", ...)` for values."""

    op: Primitive
    inputs: tuple[Tensor, ...]
    shape: Shape
    dtype: np.dtype
    static: bool
    """Whether it is made from constants alone."""
    origin: tuple[str, ...] = ()
    """The source model's operators that it stands for."""

    __array_ufunc__ = None  # Makes `array + tensor` call __radd__.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} {'Constant' if isinstance(self.op, Constant) else self.op}"

    def __add__(self, other: Operand) -> Tensor:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return apply("sub", self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return apply("div", self, other)

    def __and__(self, other: Operand) -> Tensor:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return apply("or", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Tensor:
        return apply("sub", other, self)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return apply("div", other, self)

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __invert__(self) -> Tensor:
        return apply("xor", self, ~np.zeros((), self.dtype))

    def __lt__(self, other: Operand) -> Tensor:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return apply("less_equal", other, self)

    def __bool__(self) -> bool:
        raise TypeError("A tensor has no truth value: compare it with None, or read it with value_of")


Operand = Tensor | np.ndarray | np.generic | float
"""Numbers and arrays take the element type of the tensors beside them."""


@contextmanager
def source_ops(*names: str) -> Iterator[None]:
    """Record these source operators as the origin of every tensor built inside."""
    token = _origin.set(tuple(dict.fromkeys(names)))
    try:
        yield
    finally:
        _origin.reset(token)


def placeholder(name: str, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
    return Tensor(Input(name), (), tuple(map(int, shape)), np.dtype(dtype), static=False)


def constant(value: Any, dtype: DTypeLike | None = None) -> Tensor:
    array = np.asarray(value, dtype)
    return Tensor(Constant(array), (), array.shape, array.dtype, static=True)


def compute(op: Computed, operands: Sequence[np.ndarray], shape: Shape, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(op.evaluate(operands, shape)).astype(dtype, copy=False)


def folding_cost(op: Primitive, inputs: Sequence[Tensor], shape: Shape) -> int:
    """What NumPy goes through for the primitive, in elements."""
    match op:
        case Constant() | Transpose():
            return 0
        case View():
            return 4 * prod(shape)  # With its arrays of indices.
        case Reduce():
            return inputs[0].size
        case Contract():
            # A matrix product takes some sixty terms in the time that a map takes for one element.
            return inputs[0].size * shape[-1] // 64 + inputs[0].size + prod(shape)
    return prod(shape)


def build(op: Computed, inputs: Sequence[Tensor], shape: Shape, dtype: np.dtype) -> Tensor:
    """Apply a primitive, or fold it where the constant would not be much larger than its operands.

    What the model's allowance does not cover is left to the GPU.
    """
    spend(1)
    if 0 in shape:
        return constant(np.zeros(shape, dtype))
    arrays = [x.op.array for x in inputs if isinstance(x.op, Constant)]
    if len(arrays) == len(inputs) and prod(shape) <= max(_SMALL, 4 * sum(array.size for array in arrays)):
        widens_weights = inputs[0].dtype.kind in "iu" and inputs[0].dtype.itemsize == 1 < dtype.itemsize
        if not (widens_weights and len(shape) > 1 and prod(shape) >= 64) and afford(folding_cost(op, inputs, shape)):
            return constant(compute(op, arrays, shape, dtype))
    return Tensor(op, tuple(inputs), shape, dtype, all(x.static for x in inputs), _origin.get())


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Not NumPy's, which refuses a shape for being too large, before the limits can say so."""
    axes = [set(lengths) - {1} or {1} for lengths in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(lengths) > 1 or min(lengths) < 0 for lengths in axes):
        raise ModelError(f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
    return tuple(int(lengths.pop()) for lengths in reversed(axes))


def apply(function: str, *operands: Operand) -> Tensor:
    """A row of the pointwise table, with NumPy's broadcasting but no promotion of types."""
    conditions = 1 if function == "where" else 0
    dtype = next(x.dtype for x in operands[conditions:] if isinstance(x, Tensor))
    types = [np.dtype(bool)] * conditions + [dtype] * (len(operands) - conditions)
    with np.errstate(over="ignore"):
        inputs = [x if isinstance(x, Tensor) else constant(x, t) for x, t in zip(operands, types, strict=True)]
    row = POINTWISE[function]
    if [x.dtype for x in inputs] != types or not (row.floats if dtype.kind == "f" else row.ints):
        raise ModelError(f"{function} is not defined on {' and '.join(str(x.dtype) for x in inputs)}")
    shape = broadcast_shapes(*(x.shape for x in inputs))
    inputs = [with_rank(x, len(shape)) for x in inputs]
    return build(Map(function), inputs, shape, np.dtype(bool) if row.predicate else dtype)


def cast(x: Tensor, dtype: DTypeLike, keep_precision: bool = False) -> Tensor:
    """Convert as C does: floats truncate, and narrow integers wrap.

    The GPU holds float16 in 32 bits. With `keep_precision`, a conversion to it need not round the extra ones away.
    """
    dtype = np.dtype(dtype)
    if dtype == x.dtype:
        return x
    if dtype == np.float16 and not keep_precision:
        x, function = x if x.dtype.kind == "f" else cast(x, np.float32), "to_half"
    elif dtype.kind == "b":
        function = "to_bool"
    elif (dtype.kind == "f") == (x.dtype.kind == "f"):
        function = "copy"
    else:
        function = "to_float" if dtype.kind == "f" else "to_int"
    return build(Map(function), [x], x.shape, dtype)


def bit_cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Read the same bits as another type of the same width."""
    dtype = np.dtype(dtype)
    if dtype == x.dtype or (dtype.itemsize == x.dtype.itemsize < 8 and {dtype.kind, x.dtype.kind} <= set("biu")):
        return cast(x, dtype)
    if {dtype.name, x.dtype.name} != {"float32", "int32"}:
        raise UnsupportedError(f"gpuc does not read the bits of {x.dtype} as {dtype}")
    return build(Map("to_bits" if x.dtype.kind == "f" else "from_bits"), [x], x.shape, dtype)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """One length may be -1."""
    known = prod(int(n) for n in shape if n != -1)
    resolved = tuple(x.size // max(known, 1) if n == -1 else int(n) for n in shape)
    if prod(resolved) != x.size or min(resolved, default=0) < 0:
        raise ModelError(f"shape {list(x.shape)} cannot be reshaped to {[int(n) for n in shape]}")
    if isinstance(x.op, Reshape):
        (x,) = x.inputs
    return x if resolved == x.shape else build(Reshape(), [x], resolved, x.dtype)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Add leading axes of length 1."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)
