from dataclasses import replace

import numpy as np
import pytest

from gpuc import ir
from gpuc.artifact import Limits
from gpuc.ops import math, quantization, windows
from gpuc.passes import passes_for, simplify
from tests.graphs import feeds_for, graph_of, meaning, random_graph, weights
from tests.harness import assert_close, noise

WINDOW = [windows.Slide(3).same(6)] * 2


def optimised(graph):
    """The tensors left after all passes, each of which must keep the graph's meaning and every tensor's shape true."""
    feeds = feeds_for(graph)
    want = meaning(graph, feeds)
    for run_pass in passes_for(Limits()):
        graph = run_pass(graph)
        assert_close(meaning(graph, feeds), want)
        tensors = ir.ancestors(graph.results)
        assert [(x.shape, x.dtype) for x in tensors] == [(a.shape, a.dtype) for a in ir.evaluate(tensors, feeds)]
    return tensors


def functions(tensors):
    return [x.op.function for x in tensors if isinstance(x.op, ir.Map)]


@pytest.mark.parametrize("seeds", np.arange(200).reshape(4, -1))
def test_passes_keep_the_meaning_of_random_graphs(seeds):
    for seed in seeds:
        assert optimised(random_graph(seed, steps=10))


@pytest.mark.parametrize(("kernel", "left"), [((3, 3, 5, 5), ["add"]), ((3, 3, 1, 5), ["mul", "add"])])
def test_batch_norm_and_scales_fold_into_weights(kernel, left):
    y = windows.convolve(ir.placeholder("x", (1, 6, 6, 5), np.float32), weights(*kernel), WINDOW) + noise(5)
    y = ((y - noise(5, seed=1)) / (2 + abs(noise(5, seed=2))) + noise(5, seed=3)) * 0.3
    assert functions(optimised(graph_of(y))) == left


def test_a_layer_with_two_users_is_not_copied_to_fold_a_scale():
    y = windows.convolve(ir.placeholder("x", (1, 6, 6, 5), np.float32), weights(3, 3, 5, 5), WINDOW)
    assert sum(isinstance(x.op, ir.Contract) for x in optimised(graph_of(y * noise(5), y))) == 1


def test_transposes_between_convolutions_cancel():
    x = ir.placeholder("x", (1, 5, 6, 6), np.float32)
    for _ in range(3):
        y = ir.transpose(windows.convolve(ir.transpose(x, (0, 2, 3, 1)), weights(3, 3, 5, 5), WINDOW), (0, 3, 1, 2))
        x = math.relu(y * math.mean(y, [2, 3], keepdims=True) + noise(5, 1, 1))
    assert sum(isinstance(y.op, ir.Transpose) for y in optimised(graph_of(x))) == 2


def test_8_bit_weights_stay_8_bit_and_are_rearranged_beforehand():
    w = quantization.dequantize(ir.constant(noise(24, 3, 3, 5, dtype=np.int8)), noise(24, 1, 1, 1) / 100, 0)
    y = windows.convolve(ir.placeholder("x", (1, 6, 6, 5), np.float32), ir.transpose(w, (1, 2, 3, 0)), WINDOW)
    static = [x for x in optimised(graph_of(y)) if x.static and x.size > 24]
    assert [(type(x.op), x.dtype) for x in static] == [(ir.Constant, np.int8), (ir.Map, np.float32)]


def test_a_transpose_moves_through_a_thousand_steps_to_8_bit_weights():
    w = ir.cast(ir.constant(noise(8, 16, dtype=np.int8)), np.float32)
    for _ in range(1100):
        w = -w
    tensors = optimised(graph_of(math.matmul(ir.placeholder("x", (2, 16), np.float32), ir.transpose(w, (1, 0)))))
    assert not any(isinstance(x.op, ir.Transpose) for x in tensors)


def test_a_landmark_is_followed_through_a_thousand_rearrangements_that_no_output_needs():
    y = x = ir.placeholder("x", (2, 3), np.float32)
    for _ in range(1100):
        y = ir.reshape(ir.transpose(y, (1, 0)), x.shape)
    graph = replace(graph_of(-x), landmarks=(ir.Landmark("y", "shuffle", y),))
    (landmark,), feeds = simplify(graph).landmarks, feeds_for(graph)
    np.testing.assert_array_equal(*ir.evaluate([landmark.tensor, y], feeds))
