"""Patterns that other GPU runtimes have got wrong."""

import numpy as np
import pytest

from tests.frontend.tflite.builder import Builder
from tests.harness import noise

UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}


def test_an_output_that_is_also_used():
    m = Builder()
    a = m.op("ADD", m.input(1, 5, 7, 3), m.input(1, 5, 7, 3))
    m.output(a, m.op("SUM", a, [0, 1, 2, 3]))
    m.check()


def test_broadcasting_across_ranks():
    m = Builder()
    for name, shapes in ("ADD", [(20, 128, 128), (1, 1, 128, 128)]), ("MUL", [(1, 10, 1), (3,)]):
        a, b = (m.input(*shape) for shape in shapes)
        m.op(name, a, b)
        m.op(name, b, a)
    m.check()


def test_padding_an_outer_axis():
    m = Builder()
    m.op("PAD", m.input(16, 32, 8), [[1, 3], [0, 0], [0, 0]])
    m.check()


def test_tiny_shapes():
    m = Builder()
    for n in range(1, 34):
        m.op("CONV_2D", m.input(1, 1, 1, n), noise(n, 1, 1, n), noise(n), **UNIT_STRIDES)
    m.check()


def test_one_tensor_used_twice():
    m = Builder()
    x = m.input(2, 3, 5, 7)
    for axis in range(4):
        m.op("CONCATENATION", x, x, axis=axis)
    m.op("MUL", x, x)
    m.check()


def test_resize_modes():
    m = Builder()
    x = m.input(1, 5, 7, 3)
    for name in "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR":
        for mode in {}, {"align_corners": True}, {"half_pixel_centers": True}:
            m.op(name, x, [13, 9], **mode)
    m.op("RESIZE_NEAREST_NEIGHBOR", x, [13, 9], align_corners=True, half_pixel_centers=True)
    m.check()


def test_overflow_inside_a_function():
    m = Builder()
    m.op("GELU", m.feed(np.array([-13.24, 13.24], np.float32)), approximate=True)
    huge = m.feed(np.array([-1000, 1000], np.float32))
    for name in "TANH", "LOGISTIC", "LOG_SOFTMAX":
        m.op(name, huge)
    m.check()


def test_a_negative_base():
    m = Builder()
    x = m.feed(-abs(noise(13)))
    for power in 2.0, 3.0, m.feed(np.array([3], np.float32)):
        m.op("POW", x, power)
    m.check()


def test_indices_at_run_time():
    m = Builder()
    m.op("GATHER", noise(1000, 64), m.feed(noise(1, 16, dtype=np.int32) * 7 % 1000), to=np.float32)
    peak = m.op("CAST", m.op("ARG_MAX", m.input(17, 35), 1, to=np.int64, output_type=4), to=np.int32)
    places = m.op("PACK", m.op("FLOOR_DIV", peak, 7), m.op("FLOOR_MOD", peak, 7), values_count=2, axis=1)
    m.op("GATHER_ND", m.input(5, 7, 3), places)
    m.check()


def test_high_rank():
    m = Builder()
    x = m.input(1, 2, 4, 8, 16)
    m.op(
        "RESHAPE",
        m.op("DIV", m.op("ADD", x, m.input(1, 2, 1, 8, 1)), abs(noise(4, 1, 16)) + 1),
        [2, 2, 2, 2, 4, 2, 4, 2],
    )
    m.check()


def test_explicit_dequantization():
    m = Builder()
    weights = m.op("DEQUANTIZE", m.constant(noise(576, 576, dtype=np.int8), quant=(0.01, 0)), to=np.float32)
    m.op("FULLY_CONNECTED", m.input(1, 8, 576), weights, None, keep_num_dims=True)
    m.check()


def test_a_batch_that_changes_inside():
    m = Builder()
    x = m.input(1, 16, 16, 128)
    m.op("RESHAPE", m.op("SOFTMAX", m.op("RESHAPE", x, [8, 256, 16]), beta=1.0), [1, 16, 16, 128])
    m.op("CONV_2D", m.op("RESHAPE", x, [16, 16, 16, 8]), noise(5, 3, 3, 8), noise(5), **UNIT_STRIDES)
    m.check()


@pytest.mark.parametrize("shape", [(1, 5, 7, 3), (1, 12, 4, 3)])
def test_shape_arithmetic(shape):
    m = Builder()
    x = m.feed(noise(*shape), shape=(1, 1, 1, 3), shapeSignature=[1, -1, -1, 3], name="image")
    size = m.op("STRIDED_SLICE", m.op("SHAPE", x, to=np.int32, out_type=2), [1], [3], [1])
    m.op("RESIZE_BILINEAR", x, m.op("MUL", size, 2), half_pixel_centers=True)
    m.check(shapes={"image": shape})


def test_too_many_bindings():
    m = Builder()
    x = m.input(1, 5, 7, 3)
    parts = [m.op("CONV_2D", x, noise(1 + n % 5, 1, 1, 3, seed=n), noise(1 + n % 5), **UNIT_STRIDES) for n in range(32)]
    m.op("CONCATENATION", *parts, axis=3)
    m.op("CONCATENATION", *(m.input(1, 3) for _ in range(32)), axis=0)
    m.check()


def test_long_loops():
    m = Builder()
    m.op("MEAN", m.feed(noise(1, 300, 300, 4) + 3), [1, 2])
    m.op("FULLY_CONNECTED", m.input(1, 300_000), noise(3, 300_000), noise(3))
    m.check()
