"""No dispatch, and no run of dispatches between flushes, is longer than the target's burst."""

from dataclasses import replace

import numpy as np
import pytest

import gpuc
from gpuc import ir
from gpuc.artifact import CompiledModelOptions, Origin
from gpuc.compiler.assembly import assemble
from gpuc.compiler.pipeline import make_plan, prepare
from gpuc.kernels.families import TARGETS
from gpuc.kernels.formats import Formats
from gpuc.kernels.target import Target
from gpuc.ops import math
from gpuc.runtime import Probe, describe_device
from gpuc.runtime.replay import bursts_at_once
from tests.graphs import assert_runs_as_meant, compile_ir, graph_of, host, meaning, random_graph, weights
from tests.harness import assert_close, noise


def layers(rows=64, count=3):
    y = ir.placeholder("x", (1, rows, 32), np.float32)
    for n in range(count):
        y = math.relu(math.matmul(y, weights(32, 32, seed=n)))
        y = y + ir.reduce("max", y, [1], keepdims=True)
    return graph_of(y)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("shape", [(1024, 2048, 1024), (1, 4096, 4096), (200_000, 64, 64), (8, 2_000_000, 8)])
def test_a_large_product_is_cut_up(name, shape):
    m, k, n = shape
    y = math.matmul(ir.placeholder("a", (m, k), np.float32), ir.placeholder("b", (k, n), np.float32))
    model = compile_ir(graph_of(y), TARGETS[name])
    assert all(program.info.flops <= TARGETS[name].burst * program.info.burst for program in model.programs)
    assert max(program.info.burst for program in model.programs) <= 1
    assert sum(program.info.flops for program in model.programs) >= 0.999 * 2 * m * k * n
    assert len(model.shaders) <= 4


def test_the_parts_of_a_layer_need_no_barrier_between_them():
    y = math.matmul(ir.placeholder("x", (4096, 512), np.float32), weights(512, 512))
    first, *rest = compile_ir(graph_of(y)).programs
    assert first.info.barrier and len(rest) >= 4 and not any(program.info.barrier for program in rest)


@pytest.mark.parametrize("seed", range(600, 620))
def test_tiny_bursts_give_the_same_answer(seed):
    graph = random_graph(seed)
    model = compile_ir(graph, replace(TARGETS["mali" if seed % 2 else "portable"], burst=20_000))
    assert max(program.info.burst for program in model.programs) <= 1
    assert_runs_as_meant(graph, model)


def test_siblings_that_tuning_made_too_long_still_record_all_that_they_write():
    xs = [ir.placeholder(f"x{rows}", (rows, 32), np.float32) for rows in (256, 384)]
    graph = graph_of(*(math.matmul(x, weights(32, 32)) for x in xs))
    plan = make_plan(prepare(graph, Target()), Target(), Formats())
    assert [len(launch.kernels) for launch in plan.launches] == [2]
    model = gpuc.load(assemble(replace(plan, target=Target(burst=4e5)), CompiledModelOptions(), Origin()).data)
    assert len(model.programs) > 2
    assert all(sum(place.size for place in program.info.writes) == 640 * 32 * 4 for program in model.programs)
    assert_runs_as_meant(graph, model)


def test_a_large_gpu_or_a_processor_has_no_bound():
    assert {program.info.burst for program in compile_ir(layers(), host()).programs} == {0}


@pytest.mark.parametrize("batch", [1, 2, 7])
def test_a_batch_is_cut_up_and_flushed(batch, monkeypatch):
    graph, limit = layers(), 400_000
    model = compile_ir(graph, replace(TARGETS["adreno"], burst=limit), dynamic_batch=True)
    monkeypatch.setattr("gpuc.runtime.replay.bursts_at_once", lambda device: 1)
    with gpuc.Session(model) as session:
        session.run({"x": noise(8, 64, 32)})
        gl, calls = session.context.gl, []
        for name in "Flush", "DispatchCompute":
            call = getattr(gl, name)
            monkeypatch.setattr(gl, name, lambda *arguments, call=call: (calls.append(arguments), call(*arguments)))
        x = noise(batch, 64, 32)
        session._executor._routes.clear()
        session._executor._wirings.clear()
        got = session.run({"x": x})
    assert_close(got, {"y0": np.concatenate([meaning(graph, {"x": sample[None]})["y0"] for sample in x])})

    samples = iter([program for program in model.programs for _ in range(batch)])
    jobs = [0]
    for arguments in calls:
        if arguments:
            jobs[-1] += sum(next(samples).info.flops for _ in range(arguments[2]))
        else:
            jobs.append(0)
    assert next(samples, None) is None
    assert max(jobs) <= limit < sum(jobs)


@pytest.mark.parametrize(("cores", "bursts"), [(None, 1), (1, 1), (132, 66)])
def test_only_a_gpu_with_many_cores_gets_several_bursts_at_once(cores, bursts):
    assert bursts_at_once(replace(describe_device(), cores=cores)) == bursts


def test_a_probe_times_a_programs_parts_as_one():
    model = compile_ir(layers(), replace(TARGETS["mali"], burst=400_000), dynamic_batch=True)
    with Probe(model) as probe:
        probe.feed({"x": noise(7, 64, 32)})
        assert len(probe.time_each(1)) == len(model.programs)
