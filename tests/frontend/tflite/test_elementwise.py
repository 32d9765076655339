import numpy as np
import pytest

from tests.frontend.tflite.builder import RELU, RELU6, RELU_N1_TO_1, Builder
from tests.harness import noise


def test_unary():
    m = Builder()
    x, positive = m.feed(noise(3, 5, 13) * 4), m.feed(abs(noise(7, 3)) + 0.1)
    for name in "ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG", "RELU", "RELU6":
        m.op(name, x)
    for name in "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH", "ZEROS_LIKE":
        m.op(name, x)
    for name in "LOG", "RSQRT", "SQRT":
        m.op(name, positive)
    m.op("ROUND", m.feed(np.arange(-3, 3, 0.5, np.float32)))
    m.op("GELU", x)
    m.op("GELU", x, approximate=True)
    m.op("LEAKY_RELU", x, alpha=1.7)
    m.op("PRELU", x, noise(1, 1, 13))
    m.op("FAKE_QUANT", x, min=-3.1, max=5.0, num_bits=5)
    m.op("BUCKETIZE", x, boundaries=[-2, 0, 3.5], to=np.int32)
    m.check()


@pytest.mark.parametrize("shapes", [((1, 5, 7, 3), (3,)), ((2, 1, 13), (5, 1)), ((), (5,))])
def test_binary(shapes):
    m = Builder()
    a, b = (m.input(*shape) for shape in shapes)
    for name in "ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE":
        m.op(name, a, b)
    for name in "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL":
        m.op(name, m.op("ROUND", a), m.op("ROUND", b), to=bool)
    m.op("POW", m.op("ABS", a), b)
    m.check()


def test_same_shaped_operands():
    m = Builder()
    a, b, c = (m.input(3, 5) for _ in range(3))
    m.op("ADD_N", a, b, c)
    for name in "ATAN2", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM":
        m.op(name, a, b)
    for activation in RELU, RELU_N1_TO_1, RELU6:
        m.op("MUL", a, noise(5) * 9, activation=activation)
    m.check()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers(dtype):
    m = Builder()
    a, b = m.input(13, 5, dtype=dtype), m.feed(np.array([-7, -1, 2, 3, 48], dtype))
    for name in "ADD", "SUB", "MUL", "FLOOR_MOD", "MAXIMUM", "MINIMUM":
        m.op(name, a, b)
    m.op("NEG", a)
    m.op("LESS", a, b, to=bool)
    if dtype == np.int32:
        small = m.feed(abs(noise(13, 5, dtype=dtype)) % 5)
        for name in "DIV", "FLOOR_DIV", "BITWISE_XOR":
            m.op(name, a, b)
        for name in "RIGHT_SHIFT", "STABLEHLO_SHIFT_LEFT", "STABLEHLO_AND", "POW":
            m.op(name, a, small)
    m.check()


def test_logic_and_selection():
    m = Builder()
    p, q, x, y = m.input(5, 3, dtype=bool), m.input(5, dtype=bool), m.input(5, 3), m.input(5, 3)
    row = m.input(3, dtype=bool)
    m.op("LOGICAL_AND", p, row)
    m.op("LOGICAL_OR", p, row)
    m.op("LOGICAL_NOT", p)
    m.op("SELECT", p, x, y, like=x)
    m.op("SELECT", q, x, y, like=x)
    m.op("SELECT_V2", row, x, 0.5, like=x)
    m.check()


def test_casts():
    m = Builder()
    types = np.float32, np.float16, np.int64, np.int32, np.int16, np.uint16, np.int8, np.uint8, bool
    for source in types:
        x = m.feed((abs(noise(7)) * 30 * (np.arange(7) > 0)).astype(source))
        for target in np.float32, np.int32, np.uint8, bool:
            m.op("CAST", x, to=target)
        m.op("CAST", m.feed(abs(noise(7)) * 30), to=source)
    m.op("BITCAST", m.input(7), to=np.int32)
    m.op("BITCAST", m.input(7, dtype=np.int8), to=np.uint8)
    m.check()
