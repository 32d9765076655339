"""A kernel gives the same answer under any schedule, and not only under those that the cost model likes."""

from dataclasses import replace

import numpy as np
import pytest

import gpuc
from gpuc.artifact import CompiledModelOptions, Limits, Origin
from gpuc.compiler.chains import form_kernels
from gpuc.compiler.pipeline import assemble
from gpuc.compiler.stages import form_stages
from gpuc.kernels.kernel import Schedule, Tile
from gpuc.kernels.target import Target
from gpuc.passes import simplify, split_long_work
from tests.graphs import assert_runs_as_meant, compile_ir, random_graph


def random_schedule(chain, rng):
    def pick(*options):
        return int(rng.choice(options))

    rows = pick(1, 2, 4)
    tiles = [Tile(min(pick(1, 2), rows), pick(1, 1, 2), pick(1, 2, 3) if s.operands else 1) for s in chain.stages]
    return Schedule(pick(5, 32, 128), rows, pick(1, 2, 3), tuple(tiles))


@pytest.mark.parametrize("seed", range(40))
def test_any_schedule_gives_the_same_answer(seed):
    graph, rng = random_graph(seed), np.random.default_rng(seed)
    simple = split_long_work(simplify(graph), Limits())
    kernels = form_kernels(form_stages(simple.results), Target(dispatch=1e9))
    kernels = [replace(kernel, schedule=random_schedule(kernel.chain, rng)) for kernel in kernels]
    assert_runs_as_meant(graph, gpuc.load(assemble(simple, kernels, Limits(), CompiledModelOptions(), Origin())))


@pytest.mark.parametrize("seed", range(100, 130))
def test_the_chosen_schedule_gives_it_too(seed):
    graph = random_graph(seed)
    large_gpu = Target("host", Limits(1024, (1024, 1024, 64), shared_bytes=32 << 10), accumulators=16)
    assert_runs_as_meant(graph, compile_ir(graph, large_gpu if seed % 2 else Target()))
