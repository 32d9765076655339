"""A kernel gives the same answer under any schedule, and not only under those that the cost model likes."""

from dataclasses import replace

import numpy as np
import pytest

import gpuc
from gpuc import ir
from gpuc.artifact import CompiledModelOptions, Origin
from gpuc.compiler.assembly import Plan, assemble
from gpuc.compiler.chains import form_chains
from gpuc.compiler.pipeline import prepare
from gpuc.compiler.stages import form_stages
from gpuc.kernels.chain import quads_of
from gpuc.kernels.formats import Formats
from gpuc.kernels.schedule import Kernel, Launch, Schedule, Tile
from gpuc.kernels.target import SUBGROUPS, Target
from gpuc.ops import math, windows
from tests.graphs import assert_runs_as_meant, compile_ir, graph_of, host, large_gpu, random_graph, weights


def run_with(graph, schedule_of):
    target = large_gpu(dispatch=1e9)
    simple = prepare(graph, target)
    chains = form_chains(form_stages(simple.results), target)
    plan = Plan(simple, [Launch.of(Kernel(chain, schedule_of(chain))) for chain in chains], Formats(), target)
    assert_runs_as_meant(graph, gpuc.load(assemble(plan, CompiledModelOptions(), Origin()).data))


@pytest.mark.parametrize("seed", range(60))
def test_any_schedule_gives_the_same_answer(seed):
    rng, subgroups = np.random.default_rng(seed), SUBGROUPS in large_gpu().limits.extensions

    def pick(*options):
        return int(rng.choice(options))

    def random_tile(chain, stage, rows, threads):
        tile = Tile(pick(1, rows, 2 - rows % 2), pick(1, 1, 2), pick(1, 2, 3, 4) if stage.operands else 1)
        if isinstance(stage.root.op, ir.Reduce) and stage.loop.columns and subgroups and threads % 32 == 0:
            return Tile(split=pick(2, 8, 32), subgroup=True)
        items = rows // tile.rows * -(-quads_of(stage.root) // tile.quads) * tile.split
        if isinstance(stage.root.op, ir.Contract) and stage.rows_alike % chain.band == 0 and items <= threads:
            return replace(tile, depth=tile.split * pick(0, 1, 2))
        return tile

    def random_schedule(chain):
        rows, threads = pick(1, 2, 3, 4), pick(5, 32, 128)
        return Schedule(threads, rows, pick(1, 2, 3), tuple(random_tile(chain, s, rows, threads) for s in chain.stages))

    run_with(random_graph(seed), random_schedule)


@pytest.mark.parametrize(("channels", "size", "stride"), [(3, 7, 2), (13, 3, 1), (16, 3, 2), (70, 1, 1)])
def test_a_convolution_through_shared_memory(channels, size, stride):
    x, window = (
        ir.placeholder("x", (2, 9, 11, channels), np.float32),
        [windows.Slide(size, stride).same(n) for n in (9, 11)],
    )
    y = windows.convolve(ir.apply("log", ir.apply("abs", x) + 1), weights(size, size, channels, 45), window)

    def staged(chain):
        return Schedule(64, 16, 2, tuple(Tile(4, 2, 2, 4) if len(s.operands) == 2 else Tile() for s in chain.stages))

    run_with(graph_of(y), staged)


@pytest.mark.parametrize(("size", "stride", "dilation"), [(3, 1, 1), (5, 2, 1), (3, 2, 2), (7, 1, 1)])
def test_the_rows_of_a_tile_share_the_loads_of_a_sliding_window(size, stride, dilation):
    x = ir.placeholder("x", (1, 5, 7 * stride, 6), np.float32)
    y = windows.convolve(
        x, weights(size, size, 1, 6), [windows.Slide(size, stride, dilation).same(n) for n in x.shape[1:3]]
    )
    (stage,) = form_stages(prepare(graph_of(y), Target()).results)
    assert stage.loop.slides(7)
    run_with(graph_of(y), lambda chain: Schedule(32, 14, 1, (Tile(7, 1, 2),)))


@pytest.mark.parametrize("tile", [Tile(4, 1, 2), Tile(2, 2, 1, 2)])
def test_workgroups_stay_within_an_attention_head(tile):
    q, k = (ir.placeholder(name, shape, np.float32) for name, shape in [("q", (3, 13, 10)), ("k", (3, 10, 13))])
    run_with(graph_of(math.matmul(q, k)), lambda chain: Schedule(32, 8, 1, (tile,)))


@pytest.mark.parametrize("seed", range(100, 160))
def test_the_chosen_schedule_gives_it_too(seed):
    graph = random_graph(seed, steps=10)
    assert_runs_as_meant(graph, compile_ir(graph, [Target, large_gpu, host][seed % 3]()))
