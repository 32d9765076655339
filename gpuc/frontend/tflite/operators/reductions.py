"""Operators that combine or rank the elements along axes."""

from collections.abc import Callable

from gpuc import ir
from gpuc.frontend.tflite.operators.base import Operator, moved
from gpuc.frontend.tflite.values import integers
from gpuc.ir import Tensor
from gpuc.ops import math


def _reduction(function: str) -> Callable[..., Tensor]:
    return lambda x, axes, *, keep_dims=False: ir.reduce(function, x, integers(axes, "axis"), keep_dims)


def mean(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    return math.mean(x, integers(axes, "axis"), keep_dims)


OPERATORS = {
    "MEAN": Operator(mean),
    "REDUCE_ALL": Operator(_reduction("min")),
    "REDUCE_ANY": Operator(_reduction("max")),
    "REDUCE_MAX": moved(_reduction("max")),
    "REDUCE_MIN": moved(_reduction("min")),
    "REDUCE_PROD": Operator(_reduction("mul")),
    "SUM": Operator(_reduction("add")),
}
