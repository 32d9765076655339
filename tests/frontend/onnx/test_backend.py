import numpy as np
import pytest
from onnx import helper

from gpuc import InputError, onnx_backend
from tests.frontend.onnx.models import Model
from tests.harness import noise


def test_only_the_inputs_that_decide_a_shape_are_frozen():
    m, x = Model(), noise(2, 3)
    padded = m.Pad(m.input(x), m.input(np.zeros(4, np.int64), name="pads"), m.input(noise()))
    y = m.Tile(padded, m.input(np.ones(2, np.int64), name="repeats"))
    prepared = onnx_backend.prepare(m.proto(y))
    for before, value in (1, 7), (1, 8), (2, 8):
        outputs = prepared.run([x, np.array([before, 0, 0, 1]), np.float32(value), np.array([1, 2])])
        np.testing.assert_array_equal(outputs[y], np.tile(np.pad(x, [(before, 0), (0, 1)], constant_values=value), 2))
    assert prepared.frozen == {"pads", "repeats"}


def test_open_dimensions_follow_each_run():
    m = Model()
    prepared = onnx_backend.prepare(m.proto(m.Neg(m.input(noise(1, 1), ["rows", "columns"]))))
    for x in noise(2, 3), noise(5, 1):
        np.testing.assert_array_equal(prepared.run({"x0": x})[0], -x)
    with pytest.raises(InputError, match="takes 1 inputs"):
        prepared.run([])


def test_run_node():
    x = noise(3, 5)
    (y,) = onnx_backend.run_node(helper.make_node("Clip", ["x", "", "high"], ["y"]), [x, np.float32(0.5)])
    np.testing.assert_array_equal(y, np.minimum(x, 0.5))
