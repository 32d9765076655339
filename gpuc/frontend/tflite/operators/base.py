"""What an entry in the registry of operators is."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from gpuc.frontend.tflite.integer import Kernel
from gpuc.ir import Tensor


class Operands(Enum):
    """The form in which an operator's function takes quantized tensors and returns its results."""

    REAL = auto()
    """As the numbers that they mean."""
    MOVED = auto()
    """As stored where all scales agree, and else as REAL: the function only moves or compares elements."""
    STORED = auto()
    """As stored, and complex tensors and resources as they are."""


@dataclass(frozen=True)
class Operator:
    """`lower` takes the inputs in order, with None for one left out, and returns a tensor or a sequence of them.

    It gets the options that it names as keyword-only parameters, and may likewise ask for `node`, for `scope`, and for
    `zero`, which is the element that means 0. Unless its operands are STORED, the conversion to each output's element
    type is done for it, as is the fused activation if it does not name that option.
    """

    lower: Callable[..., Any]
    operands: Operands = Operands.REAL
    struct: tuple[str, ...] = ()
    """For custom options that are a row of int32s rather than a FlexBuffer map, their names."""
    integer: Kernel | None = None
    """How to apply the function to whole numbers when its result is quantized."""
    hybrid: bool = False
    """Whether the first converters could give it 8-bit weights with a float input."""
    dynamic: Callable[[Tensor, Tensor], int] | None = None
    """From a float input and its quantized weights, to how many of the input's elements are rounded to one scale."""
    complex: bool = False
    """Whether the function takes complex tensors too."""

    @cached_property
    def keywords(self) -> frozenset[str]:
        return frozenset(inspect.getfullargspec(self.lower).kwonlyargs)


def moved(lower: Callable[..., Any]) -> Operator:
    return Operator(lower, Operands.MOVED)


def stored(lower: Callable[..., Any]) -> Operator:
    return Operator(lower, Operands.STORED)
