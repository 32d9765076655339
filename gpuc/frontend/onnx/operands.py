"""What operators use to read their operands."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import onnx

from gpuc import ir
from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend.constants import NotConstantError, as_list
from gpuc.ir import Tensor
from gpuc.ir.limits import MAX_LIST
from gpuc.ops.movement import move_axis

Value = Tensor | list[Tensor] | None
"""A tensor, a sequence of them, or an optional that is absent."""

Ints = Tensor | Sequence[int]
"""Many operands were attributes in older opsets and are inputs now, under the same name."""

Operator = Callable[..., Any]
"""Takes a node's inputs by position and its attributes by name. Gives a value, or a tuple of several."""

Option = TypeVar("Option")

UNDECIDED = "gpuc compiles it only where constants decide it, not the data"


def known(x: Tensor | Sequence[float] | float) -> np.ndarray:
    """The value of an operand that decides a shape."""
    if not isinstance(x, Tensor):
        return np.asarray(x)
    if (value := ir.value_of(x, needed=True)) is not None:
        return value
    inputs = sorted(y.op.name for y in ir.ancestors([x]) if isinstance(y.op, ir.Input))
    raise NotConstantError(f"its shape depends on the values of {', '.join(map(repr, inputs))}", inputs)


def decided(x: Tensor) -> np.ndarray:
    """The value of an operand that decides a path through the model, or which elements are kept."""
    if not x.static:
        raise UnsupportedError(UNDECIDED)
    return known(x)


def ints(x: Ints | None, most: int = MAX_LIST) -> list[int]:
    return [] if x is None else [int(n) for n in as_list(known(x), most)]


def integer(x: Tensor | int) -> int:
    return int(known(x).item())


def dtype_of(code: int) -> np.dtype:
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise ModelError(f"{code} is not one of ONNX's element types")
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def choose(attribute: str, value: object, options: Mapping[Any, Option]) -> Option:
    if value not in options:
        raise UnsupportedError(f"{attribute} is {value!r}, not one of {', '.join(map(repr, options))}")
    return options[value]


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A scalar or a vector, shaped to broadcast along one axis of a tensor of this rank."""
    if x.size == 1:
        return ir.reshape(x, ())
    return ir.reshape(x, (x.size,) + (1,) * (rank - 1 - ir.normalize_axis(axis, rank)))


def full(shape: Sequence[int], value: object, dtype: np.typing.DTypeLike) -> Tensor:
    return ir.broadcast_to(ir.constant(value, dtype), shape)


def in_float32(operator: Operator) -> Operator:
    """Widen float16 operands, for an operator whose own constants (a count, an epsilon, 1/6) float16 cannot hold."""

    def convert(x: Any, source: type, target: type) -> Any:
        return ir.cast(x, target, keep_precision=True) if isinstance(x, Tensor) and x.dtype == source else x

    @wraps(operator)
    def widened(*inputs: Tensor, **attributes: Any) -> Any:
        result = operator(*(convert(x, np.float16, np.float32) for x in inputs), **attributes)
        if inputs[0].dtype != np.float16:
            return result
        if isinstance(result, tuple):
            return tuple(convert(y, np.float32, np.float16) for y in result)
        return convert(result, np.float32, np.float16)

    return widened


def channels_last(x: Tensor) -> Tensor:
    return move_axis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return move_axis(x, -1, 1)
