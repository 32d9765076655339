"""Operators that work on each element alone."""

import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.frontend.tflite.integer import product, total
from gpuc.frontend.tflite.model import Node
from gpuc.frontend.tflite.operators.base import Operator, moved, stored
from gpuc.frontend.tflite.values import Complex, dtype_of
from gpuc.ir import Tensor
from gpuc.ops import math
from gpuc.ops.movement import expand_dims


def identity(x: Tensor) -> Tensor:
    return x


def _row(function: str) -> Callable[..., Tensor]:
    return partial(ir.apply, function)


def _clip(low: float, high: float) -> Callable[[Tensor], Tensor]:
    return lambda x: math.clip(x, low, high)


_ACTIVATIONS = {0: identity, 1: math.relu, 2: _clip(-1, 1), 3: _clip(0, 6), 4: _row("tanh")}


def activate(x: Tensor, code: int) -> Tensor:
    """Apply one of the schema's ActivationFunctionType."""
    if code not in _ACTIVATIONS:
        raise UnsupportedError(f"fused activation {code} is not supported")
    return _ACTIVATIONS[code](x)


def square(x: Tensor) -> Tensor:
    return x * x


def cast(x: Tensor | Complex, *, node: Node) -> Tensor | Complex:
    dtype = dtype_of(node.outputs[0])
    if isinstance(x, Complex):
        return x if dtype.kind == "c" else ir.cast(x.real, dtype)
    if dtype.kind == "c":
        return Complex(ir.cast(x, np.float32), ir.broadcast_to(ir.constant(0, np.float32), x.shape))
    return ir.cast(x, dtype)


def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A vector of conditions chooses along the first axis."""
    if condition.rank == 1:
        condition = expand_dims(condition, *range(1, a.rank))
    return ir.apply("where", condition, a, b)


def fake_quant(x: Tensor, *, min: float, max: float, num_bits: int) -> Tensor:
    """Round to a grid of `num_bits` that is nudged to hold zero."""
    last = np.float32((1 << num_bits) - 1)
    scale = (np.float32(max) - np.float32(min)) / last
    zero = np.clip(np.floor(0.5 - min / scale), 0, last)
    steps = math.clip(x * (1 / scale), -zero, last - zero)
    return ir.apply("trunc", steps + ir.apply("sign", steps) * 0.5) * scale


def bucketize(x: Tensor, *, boundaries: tuple[float, ...]) -> Tensor:
    passed = expand_dims(ir.cast(x, np.float32), -1) >= np.array(boundaries)
    return ir.reduce("add", ir.cast(passed, np.int32), [-1])


OPERATORS = {
    "ABS": Operator(_row("abs")),
    "ADD": Operator(operator.add, integer=total),
    "ADD_N": Operator(lambda *terms: reduce(operator.add, terms)),
    "ATAN2": Operator(_row("atan2")),
    "BITCAST": stored(lambda x, *, node: ir.bit_cast(x, dtype_of(node.outputs[0]))),
    "BITWISE_XOR": Operator(_row("xor")),
    "BUCKETIZE": Operator(bucketize),
    "CAST": stored(cast),
    "CEIL": Operator(_row("ceil")),
    "COS": Operator(_row("cos")),
    "DENSIFY": stored(identity),  # The reader has done it.
    "DEQUANTIZE": Operator(identity),
    "DIV": Operator(operator.truediv),
    "ELU": Operator(math.elu),
    "EQUAL": moved(_row("equal")),
    "EXP": Operator(_row("exp")),
    "FAKE_QUANT": Operator(fake_quant),
    "FLOOR": Operator(_row("floor")),
    "FLOOR_DIV": Operator(_row("floor_div")),
    "FLOOR_MOD": Operator(_row("mod")),
    "GELU": Operator(lambda x, *, approximate=False: math.gelu(x, approximate)),
    "GREATER": moved(operator.gt),
    "GREATER_EQUAL": moved(operator.ge),
    "HARD_SWISH": Operator(math.hard_swish),
    "LEAKY_RELU": Operator(lambda x, *, alpha=0.0: math.leaky_relu(x, alpha)),
    "LESS": moved(operator.lt),
    "LESS_EQUAL": moved(operator.le),
    "LOG": Operator(_row("log")),
    "LOGICAL_AND": Operator(operator.and_),
    "LOGICAL_NOT": Operator(operator.invert),
    "LOGICAL_OR": Operator(operator.or_),
    "LOGISTIC": Operator(_row("sigmoid")),
    "MAXIMUM": moved(_row("max")),
    "MINIMUM": moved(_row("min")),
    "MUL": Operator(operator.mul, integer=product, complex=True),
    "NEG": Operator(operator.neg),
    "NOT_EQUAL": moved(lambda a, b: ~ir.apply("equal", a, b)),
    "POW": Operator(_row("pow")),
    "PRELU": Operator(math.leaky_relu),
    "QUANTIZE": Operator(identity),
    "RELU": Operator(math.relu),
    "RELU6": Operator(_clip(0, 6)),
    "RELU_0_TO_1": Operator(_clip(0, 1)),
    "RELU_N1_TO_1": Operator(_clip(-1, 1)),
    "RIGHT_SHIFT": Operator(_row("shift_right")),
    "ROUND": Operator(_row("round")),
    "RSQRT": Operator(_row("rsqrt")),
    "SELECT": moved(select),
    "SELECT_V2": moved(_row("where")),
    "SIGN": Operator(_row("sign")),
    "SIN": Operator(_row("sin")),
    "SQRT": Operator(_row("sqrt")),
    "SQUARE": Operator(square),
    "SQUARED_DIFFERENCE": Operator(lambda a, b: square(a - b)),
    "STABLEHLO_ADD": Operator(operator.add),
    "STABLEHLO_AND": Operator(operator.and_),
    "STABLEHLO_MAXIMUM": moved(_row("max")),
    "STABLEHLO_MINIMUM": moved(_row("min")),
    "STABLEHLO_MULTIPLY": Operator(operator.mul),
    "STABLEHLO_SHIFT_LEFT": Operator(_row("shift_left")),
    "SUB": Operator(operator.sub, integer=total),
    "TANH": Operator(_row("tanh")),
}
