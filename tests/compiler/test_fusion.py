"""How many dispatches and how much memory the usual blocks take, and that each dispatch waits for its operands."""

from itertools import combinations

import numpy as np
import pytest

from gpuc import ir
from gpuc.artifact import Space
from gpuc.compiler.exports import find_exports
from gpuc.ops import math, movement, resize, windows
from tests.graphs import assert_runs_as_meant, compile_ir, graph_of, random_graph, weights
from tests.harness import noise


def convolve(x, channels, size=1, stride=1, depthwise=False):
    window = [windows.Slide(size, stride).same(n) for n in x.shape[1:3]]
    return windows.convolve(x, weights(size, size, 1 if depthwise else x.shape[3], channels), window) + noise(channels)


def inverted_residual(x, expansion, channels, stride):
    wide = x.shape[3] * expansion
    y = math.clip(convolve(x, wide), 0, 6) if expansion > 1 else x
    y = convolve(math.clip(convolve(y, wide, 3, stride, depthwise=True), 0, 6), channels)
    return x + y if y.shape == x.shape else y


def dispatches(*outputs):
    graph = graph_of(*outputs)
    model = compile_ir(graph)
    assert_runs_as_meant(graph, model)
    return len(model.programs)


def test_an_inverted_residual_block_is_one_dispatch():
    x = convolve(ir.placeholder("x", (1, 28, 28, 3), np.float32), 16, 3)
    for _ in range(3):
        x = inverted_residual(x, 4, 16, 1)
    assert dispatches(x) == 1 + 3


def test_padding_and_a_pooled_shortcut_cost_no_dispatch():
    x = ir.placeholder("x", (1, 16, 16, 6), np.float32)
    padded = movement.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    main = convolve(windows.convolve(padded, weights(3, 3, 1, 6), [windows.Slide(3, 2)] * 2), 10)
    shortcut = movement.pad(windows.pool("max", x, [windows.Slide(2, 2)] * 2), [(0, 0)] * 3 + [(0, 4)])
    assert dispatches(math.relu(main + shortcut)) == 1


def test_heads_write_straight_into_their_concatenated_output():
    x = ir.placeholder("x", (1, 8, 8, 6), np.float32)
    assert dispatches(ir.concat([ir.reshape(convolve(x, n), (1, -1, 3)) for n in (6, 18)], 1)) == 1


def test_a_dense_layer_with_its_softmax_is_one_dispatch():
    assert dispatches(math.softmax(math.matmul(ir.placeholder("x", (50, 32), np.float32), weights(32, 21)), -1)) == 1


def test_mobilenet_v2_needs_an_arena_of_at_most_8_mb_and_shares_shaders():
    x = math.clip(convolve(ir.placeholder("x", (1, 224, 224, 3), np.float32), 32, 3, 2), 0, 6)
    layers = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, channels, repeats, stride in layers:
        for n in range(repeats):
            x = inverted_residual(x, expansion, channels, 1 if n else stride)
    model = compile_ir(graph_of(convolve(math.mean(convolve(x, 1280), [1, 2], keepdims=True), 1000)))
    assert model.manifest.arena_size <= 8_000_000
    assert len(model.shaders) < len(model.programs)


@pytest.mark.parametrize("seeds", np.arange(200, 260).reshape(2, -1))
def test_live_tensors_never_overlap_and_every_hazard_has_a_barrier(seeds):
    """llvmpipe finishes each dispatch before the next, so running a model cannot show a missing barrier."""
    for seed in seeds:
        model = compile_ir(random_graph(seed, steps=16))
        for a, b in combinations(model.manifest.allocations, 2):
            together = a.first_program <= b.last_program and b.first_program <= a.last_program
            assert not (together and a.offset < b.offset + b.size and b.offset < a.offset + a.size)
        infos = [program.info for program in model.programs]
        for (m, early), (n, late) in combinations(enumerate(infos), 2):
            pairs = [(early.writes, late.reads + late.writes), (early.reads, late.writes)]
            if any(a.overlaps(b) and a.space == Space.ARENA for old, new in pairs for a in old for b in new):
                assert any(info.barrier for info in infos[m + 1 : n + 1])


def test_shaders_do_not_grow_with_runs_of_rearrangements_or_the_width_of_a_join():
    def graph(length):
        x = shuffled = ir.placeholder("x", (2, 3, 5, 8), np.float32)
        for _ in range(length // 10):
            shuffled = ir.reshape(ir.transpose(shuffled, (2, 0, 3, 1)), x.shape)
        return graph_of(shuffled, ir.concat([x * n for n in range(length)], 1) + 1)

    short, long = compile_ir(graph(128)), compile_ir(graph(512))
    assert max(map(len, long.shaders)) < 2 * max(map(len, short.shaders))
    assert_runs_as_meant(graph(128), short)


def test_squeeze_and_excite_is_one_dispatch_and_its_gate_costs_none():
    x = ir.placeholder("x", (1, 8, 8, 24), np.float32)
    squeezed = math.relu(convolve(math.mean(x, [1, 2], keepdims=True), 8))
    assert dispatches(convolve(x * ir.apply("sigmoid", convolve(squeezed, 24)), 16)) == 2


def test_a_layer_norm_joins_the_dense_layers_around_it():
    x = math.matmul(ir.placeholder("x", (64, 32), np.float32), weights(32, 48))
    centred = x - math.mean(x, [1], keepdims=True)
    normal = centred * ir.apply("rsqrt", math.mean(centred * centred, [1], keepdims=True) + 1e-5)
    assert dispatches(math.matmul(normal, weights(48, 32))) == 1


def test_attention_is_one_dispatch_and_stores_no_scores():
    q, k, v = (ir.placeholder(name, (4, 64, 16), np.float32) for name in "qkv")
    y = math.matmul(math.softmax(math.matmul(q, ir.transpose(k, (0, 2, 1))) * 0.25, -1), v)
    assert dispatches(y) == 1
    assert compile_ir(graph_of(y)).manifest.arena_size == 0


def test_resizing_joining_and_reshaping_cost_no_dispatch():
    small, large = (convolve(ir.placeholder(name, (1, n, n, 8), np.float32), 8, 3) for name, n in [("a", 6), ("b", 12)])
    doubled = resize.resample(small, dict.fromkeys([1, 2], resize.linear_taps(np.linspace(0, 5, 12))))
    assert dispatches(ir.reshape(convolve(ir.concat([doubled, large], 3), 4), (1, -1))) == 2


def test_an_output_may_be_joined_a_thousand_times_over():
    y = x = ir.placeholder("x", (1, 4), np.float32) + 1
    for _ in range(1100):
        y = ir.concat([y, x], 0)
    assert [export.position.low for export in find_exports([y])[x]] == list(range(0, y.size, 4))


def test_shaders_do_not_double_with_each_join_of_an_output_to_itself():
    y = ir.placeholder("x", (1, 3), np.float32) + 1
    for _ in range(14):
        y = ir.concat([y, y], 0)
    model = compile_ir(graph_of(y))
    assert sum(map(len, model.shaders)) < 50_000
    assert_runs_as_meant(graph_of(y), model)
