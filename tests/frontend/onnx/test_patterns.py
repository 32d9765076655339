"""Patterns that other GPU runtimes have got wrong."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.frontend.onnx.models import Model, check_node
from tests.harness import assert_close, noise, run_gpuc


def test_an_output_that_is_also_used():
    m = Model()
    a = m.Add(m.input(noise(3, 13)), m.input(noise(3, 13, seed=1)))
    m.check(a, m.ReduceSum(a))


@pytest.mark.parametrize(
    ("op_type", "shapes"), [("Add", [(20, 128, 128), (1, 1, 128, 128)]), ("Mul", [(1, 10, 1), (3,)])]
)
def test_broadcasting_across_ranks(op_type, shapes):
    m = Model()
    a, b = (m.input(noise(*shape)) for shape in shapes)
    m.check(m.node(op_type, a, b), m.node(op_type, b, a))


def test_padding_an_outer_axis():
    check_node("Pad", noise(16, 32, 8), [1, 0, 0, 3, 0, 0])


def test_tiny_convolutions():
    m = Model()
    m.check(*(m.Conv(m.input(noise(1, n, 1, 1)), noise(34 - n, n, 1, 1), noise(34 - n)) for n in range(1, 34)))


def test_one_tensor_used_twice():
    m = Model()
    x = m.input(noise(2, 3, 5, 7))
    m.check(*(m.Concat(x, x, axis=axis) for axis in range(4)), m.Mul(x, x))


def test_overflow_inside_a_function():
    m = Model(20)
    x = m.input(np.float32([-1000, -90, -13.24, 13.24, 90, 1000]))
    bounded = m.Tanh(x), m.Sigmoid(x), m.Softmax(x), m.Erf(x)
    m.check(*bounded, m.Gelu(x, approximate="tanh"), m.Softplus(x), m.Mish(x), m.Elu(x), tolerance=1e-6)


def test_a_negative_base():
    m = Model()
    x = m.input(-abs(noise(13)))
    m.check(m.Pow(x, 2.0), m.Pow(x, 3.0), m.Pow(x, 5), m.Pow(x, m.input(np.array(3, np.float32))))


def test_gather_with_indices_at_run_time():
    m = Model()
    m.check(m.Gather(noise(1000, 64), m.input(noise(1, 16, dtype=np.int32) * 9)))


def test_a_chain_of_index_arithmetic():
    m = Model()
    heatmaps, offsets = m.input(noise(17, 7 * 9)), m.input(noise(7, 9, 2))
    peaks = m.Cast(m.ArgMax(heatmaps, axis=1), to=TensorProto.INT32)
    rows, columns = m.Div(peaks, np.int32(9)), m.Mod(peaks, np.int32(9))
    m.check(m.GatherND(offsets, m.Cast(m.Concat(rows, columns, axis=1), to=TensorProto.INT64)))


def test_high_rank():
    m = Model()
    x, y = m.input(noise(1, 2, 4, 8, 16)), m.input(abs(noise(2, 1, 8, 1)) + 1)
    eight = m.Reshape(m.Div(m.Add(x, y), y), [2, 2, 2, 2, 2, 2, 4, 4])
    m.check(eight, m.Transpose(eight, perm=[7, 0, 5, 2, 3, 6, 1, 4]))


def test_explicit_dequantization():
    """NumPy is the judge: ONNX Runtime fuses this into a product that rounds its input to 8 bits."""
    m, x, weights = Model(), noise(1, 8, 576), noise(576, 576, dtype=np.int8)
    y = m.MatMul(m.input(x), m.Transpose(m.DequantizeLinear(weights, 0.01, np.int8(0))))
    assert_close(run_gpuc(m.bytes(y), m.feeds), {y: x @ (weights.T * np.float32(0.01))})


def test_a_batch_that_changes_inside():
    m = Model()
    x = m.Reshape(m.Softmax(m.Reshape(m.input(noise(1, 16, 16, 128)), [8, 256, 16])), [1, 16, 16, 128])
    m.check(x, m.Conv(m.Reshape(x, [16, 8, 16, 16]), noise(5, 8, 3, 3)))


@pytest.mark.parametrize("size", [(5, 7), (12, 9)])
def test_shape_arithmetic(size):
    m = Model()
    x = m.input(noise(1, 3, *size), [1, 3, "height", "width"])
    sizes = m.Concat([1, 3], m.Mul(m.Slice(m.Shape(x), [2], [4]), 2), axis=0)
    m.check(m.Resize(x, None, None, sizes, mode="linear"), shapes={x: (1, 3, *size)})


def test_more_tensors_than_bindings():
    m = Model()
    x = m.input(noise(1, 3, 5, 5))
    m.check(m.Concat(*(m.Conv(x, noise(1 + n % 3, 3, 1, 1, seed=n)) for n in range(32)), axis=1))
    m = Model()
    inputs = [m.input(noise(2, 3, seed=n)) for n in range(32)]
    m.check(m.Concat(*inputs, axis=1), m.Sum(*inputs))


def test_long_loops():
    check_node("ReduceMean", noise(1, 4, 300, 300) + 1, [2, 3])
    check_node("Gemm", noise(1, 300_000), noise(3, 300_000), transB=1)


def test_empty_tensors_and_scalars():
    m = Model()
    empty, x, scalar = m.input(noise(0, 3)), m.input(noise(2, 3)), m.input(noise())
    m.check(m.Relu(empty), m.Concat(empty, x, axis=0), m.ReduceSum(empty, [0]), m.Mul(scalar, scalar), m.Add(x, scalar))
