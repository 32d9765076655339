"""Operators that combine or rank the elements along axes."""

from collections.abc import Callable
from functools import partial

from gpuc import ir
from gpuc.frontend.tflite.operators.base import Operator, moved
from gpuc.frontend.tflite.values import integer, integers
from gpuc.ir import Tensor
from gpuc.ops import math, order
from gpuc.ops.movement import squeeze


def _reduction(function: str) -> Callable[..., Tensor]:
    return lambda x, axes, *, keep_dims=False: ir.reduce(function, x, integers(axes, "axis"), keep_dims)


def mean(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    return math.mean(x, integers(axes, "axis"), keep_dims)


def arg_extreme(function: str, x: Tensor, axis: Tensor) -> Tensor:
    along = integer(axis, "axis")
    return squeeze(order.arg_extreme(function, x, along), along)


def cumsum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return order.cumulative("add", x, integer(axis, "axis"), exclusive, reverse)


OPERATORS = {
    "ARG_MAX": moved(partial(arg_extreme, "max")),
    "ARG_MIN": moved(partial(arg_extreme, "min")),
    "CUMSUM": Operator(cumsum),
    "MEAN": Operator(mean),
    "REDUCE_ALL": Operator(_reduction("min")),
    "REDUCE_ANY": Operator(_reduction("max")),
    "REDUCE_MAX": moved(_reduction("max")),
    "REDUCE_MIN": moved(_reduction("min")),
    "REDUCE_PROD": Operator(_reduction("mul")),
    "SUM": Operator(_reduction("add")),
    "TOPK_V2": moved(lambda x, k: order.top_k(x, integer(k, "k"), -1)),
}
