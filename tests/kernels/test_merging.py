"""Kernels that share a dispatch, side by side or one after another."""

import re

import numpy as np
import pytest

import gpuc
from fixtures.download import fetch
from gpuc import ir
from gpuc.ops import math, windows
from tests.graphs import assert_runs_as_meant, compile_ir, feeds_for, graph_of, meaning, random_graph, relaying, weights
from tests.harness import assert_close


def blur(x, stride=1):
    window = [windows.Slide(3, stride).same(n) for n in x.shape[1:3]]
    return windows.convolve(x, weights(3, 3, 1, x.shape[3]), window)


def test_sibling_branches_of_different_sizes_share_a_dispatch():
    x = ir.placeholder("x", (1, 12, 12, 8), np.float32)
    graph = graph_of(blur(x), blur(x, 2), math.matmul(blur(x, 3), weights(8, 5)))
    model = compile_ir(graph)
    assert len(model.programs) == 1
    assert_runs_as_meant(graph, model)


def test_shaders_do_not_grow_with_the_number_of_siblings():
    """Drivers take minutes over a shader of a hundred small layers."""
    x = ir.placeholder("x", (1, 16), np.float32)
    few, many = (graph_of(*(math.matmul(x, weights(16, 16, seed=n)) for n in range(count))) for count in (16, 128))
    model = compile_ir(many)
    assert max(map(len, model.shaders)) < 1.2 * max(map(len, compile_ir(few).shaders))
    assert len(model.shaders) <= 2
    assert_runs_as_meant(many, model)


def test_a_relay_runs_many_levels_in_one_dispatch_run_after_run():
    x = ir.placeholder("x", (1, 40, 40, 16), np.float32)
    for _ in range(9):
        x = x + blur(x)
    graph = graph_of(x)
    model = compile_ir(graph, relaying())
    assert len(model.programs) == 2
    assert [guard.message[:9] for guard in model.manifest.guards] == ["the GPU's"]
    with gpuc.Session(model) as session:
        for scale in range(1, 30):  # Stale counters, or stale values in a cache, would show in a later run.
            feeds = {"x": feeds_for(graph)["x"] * scale}
            assert_close(session.run(feeds), meaning(graph, feeds))


def test_a_relay_is_refused_by_a_device_that_is_not_known_to_run_one():
    x = ir.placeholder("x", (1, 40, 40, 16), np.float32)
    model = compile_ir(graph_of(blur(blur(blur(blur(x))))), relaying(relays_require=("GL_VENDOR_marker",)))
    with pytest.raises(gpuc.GpucError, match="GL_VENDOR_marker: missing"):
        gpuc.Session(model)


@pytest.mark.parametrize("seed", range(300, 330))
def test_relays_give_the_same_answer(seed):
    graph = random_graph(seed, steps=12)
    assert_runs_as_meant(graph, compile_ir(graph, relaying()))


def test_no_vector_is_indexed_by_a_variable():
    """Drivers do that through memory. Narrow weights in a split window, and single channels, both need a choice."""
    for model in gpuc.compile(fetch("pose_detection.tflite")), *(compile_ir(random_graph(seed)) for seed in range(8)):
        assert not re.search(r"\bv\d+\[", "".join(model.shaders))


def test_no_buffer_is_indexed_by_a_constant():
    """NVIDIA's compiler takes minutes over a large one, such as that of a small bias behind large weights."""
    x = ir.placeholder("x", (1, 64), np.float32)
    model = compile_ir(
        graph_of(math.matmul(math.relu(math.matmul(x, weights(64, 64))), weights(64, 3)) + weights(1, 3))
    )
    source = "".join(model.shaders)
    constant_calls = set(re.findall(r"(\w*(?:load|store)_\w+)\(\d+[,)]", source))
    assert constant_calls
    for name in constant_calls:
        assert re.search(rf"{name}\(int i.*gl_WorkGroupID", source)
