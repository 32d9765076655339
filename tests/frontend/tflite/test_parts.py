"""Which nodes a delegate must leave to the CPU."""

import numpy as np

from gpuc.frontend.tflite.model import read_model
from gpuc.frontend.tflite.parts import triage
from tests.frontend.tflite.builder import Builder


def refusals(m):
    model = read_model(m.build())
    return triage(model, model.subgraphs[0], lambda info: info.shape).refusals


def test_what_follows_a_shape_that_the_data_decides_is_left():
    m = Builder()
    m.op("NEG", m.op("RESHAPE", m.input(6), m.input(2, dtype=np.int32), shape=(2, 3)))
    assert "the shape of an operand is data-dependent" in refusals(m)[1]


def test_that_holds_for_a_shape_from_a_subgraph():
    m = Builder()
    inner = m.subgraph()
    inner.op("WHERE", inner.input(6, dtype=bool), to=np.int64, shape=(1, 1))
    options = {"decomposition_subgraph_index": inner.index, "to": np.int64, "shape": (1, 1)}
    m.op("NEG", m.op("STABLEHLO_COMPOSITE", m.input(6, dtype=bool), **options))
    assert "the shape of an operand is data-dependent" in refusals(m)[1]


def test_what_follows_any_other_refusal_is_taken_whatever_the_names():
    m = Builder()
    m.op("NEG", m.op("data-dependent", m.input(6), custom=b"", shape=(6,)))
    assert list(refusals(m)) == [0]
