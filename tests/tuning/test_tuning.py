"""The tuner's choices. Times are made up here, so that no test depends on the clock."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuc
from gpuc import ir
from gpuc.artifact import CompiledModelOptions, Origin
from gpuc.compiler.pipeline import compile_prepared, prepare
from gpuc.kernels import merging
from gpuc.kernels.schedule import Schedule, Tile
from gpuc.kernels.target import Target
from gpuc.ops import math, windows
from gpuc.runtime import describe_device
from gpuc.tuning import compile_tuned, search, trials
from gpuc.tuning.judging import agree, challengers
from tests.frontend.tflite.builder import Builder
from tests.graphs import assert_runs_as_meant, graph_of, relaying, weights
from tests.harness import assert_matches_cpu, noise

OPTIONS = CompiledModelOptions()


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(search, "_RIVALS", 2)
    monkeypatch.setattr(trials, "_SWEEPS", 2)


@pytest.fixture
def rivals_win(monkeypatch):
    """Every rival seems faster than the incumbent, and the last of them fastest."""
    monkeypatch.setattr(trials, "challengers", lambda times: list(range(np.shape(times)[1]))[:0:-1])


def network(layers=2):
    x = ir.placeholder("x", (1, 9, 9, 8), np.float32)
    for _ in range(layers):
        x = math.relu(windows.convolve(x, weights(3, 3, 8, 8), [windows.Slide(3).same(9)] * 2))
    return graph_of(x)


def tuned(graph, target=None, progress=lambda done, total: None):
    return compile_tuned(graph, target or Target(), OPTIONS, Origin(), None, progress)


def plan_of(graph):
    return compile_prepared(prepare(graph, Target()), Target(), OPTIONS, Origin())[0]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 2**32))
def test_a_noisy_host_neither_hides_a_gain_nor_makes_one(seed):
    rng = np.random.default_rng(seed)
    times = np.array([10, 10.5, 8, 12.0]) * rng.lognormal(0, 0.02, (15, 4))
    times *= rng.choice([1, 2, 5], (15, 1))  # Slow spells.
    times[rng.integers(15, size=3), rng.integers(4, size=3)] *= 20  # Interruptions.
    assert challengers(times) == [2]


def test_what_counts_as_the_same_answer():
    x = np.float32([1e-3, -2e-3, np.inf, np.nan])
    assert agree(x * np.float32(1 + 1e-6), x, 1e-5)
    assert not any(agree(np.float32(y), x, 1e-5) for y in ([0, 0, np.inf, np.nan], [1e-3, -2e-3, np.inf, 0]))
    assert not agree(np.int32([1000001]), np.int32([1000000]), 1e-5)


@pytest.mark.parametrize("options", [{}, {"target": "host", "precision": "fp16"}, {"dynamic_batch": True}])
def test_a_tuned_model_matches_the_cpu(options, rivals_win):
    builder, steps = Builder(), []
    x = builder.input(1, 6, 6, 8, name="x")
    for seed in range(2):
        x = builder.op("CONV_2D", x, noise(8, 3, 3, 8, seed=seed), noise(8), shape=(1, 6, 6, 8), stride_h=1, stride_w=1)
    progress = lambda done, total: steps.append((done, total))  # noqa: E731
    assert_matches_cpu(builder.build(), {"x": noise(1, 6, 6, 8)}, 2e-3, tune=True, progress=progress, **options)
    assert steps == [(n, 5) for n in range(6)]


def test_relays_are_tuned_where_the_target_allows_them(rivals_win):
    graph = network(layers=4)
    model = gpuc.load(tuned(graph, replace(relaying(relays=True), relay_threads=())))
    assert len(model.programs) == 2
    assert_runs_as_meant(graph, model)


def test_results_are_remembered_for_each_driver(rivals_win, monkeypatch):
    graph, steps = network(), []
    first = tuned(graph)
    assert first != compile_prepared(prepare(graph, Target()), Target(), OPTIONS, Origin())[1]
    assert tuned(network(), progress=lambda *step: steps.append(step)) == first
    assert not steps
    monkeypatch.setattr(search, "describe_device", lambda name: replace(describe_device(name), version="newer"))
    tuned(graph, progress=lambda *step: steps.append(step))
    assert steps


def test_a_remembered_result_plans_only_its_own_variant(rivals_win, monkeypatch):
    first, planned = tuned(network()), []
    monkeypatch.setattr(search, "compile_prepared", lambda *given: planned.append(given) or compile_prepared(*given))
    assert tuned(network()) == first
    assert len(planned) == 1


def test_a_model_with_another_literal_is_tuned_anew(rivals_win):
    (y,), steps = network().results, []
    for bound in (1, 2):
        tuned(graph_of(ir.apply("min", y, bound)), progress=lambda done, total: steps.append(done))
    assert steps.count(0) == 2


@pytest.mark.parametrize("fault", [("sum1 + ", "0.5 * sum1 + "), ("if (thread < 36)", "if (thread < 35)")])
def test_a_faster_schedule_with_another_answer_is_refused(rivals_win, monkeypatch, fault):
    """As if the driver miscompiled one schedule: into a wrong sum, or so that it leaves a result unwritten."""
    right, wrong = (Schedule(64, 9, 1, (Tile(1, 1, 2),)), Schedule(96, 9, 1, (Tile(1, 1, 2),)))
    generate = merging.generate

    def miscompiled(kernel, *arguments):
        body = generate(kernel, *arguments)
        return replace(body, lines=[line.replace(*fault) for line in body.lines]) if kernel.schedule == wrong else body

    monkeypatch.setattr(merging, "generate", miscompiled)
    plan = plan_of(network())
    kinds = set(trials.kinds_in(plan).values())
    winners, _ = trials.Bench(OPTIONS, None).best_schedules(plan, dict.fromkeys(kinds, (right, wrong)))
    assert winners == dict.fromkeys(kinds, right)


def test_a_faster_plan_with_another_answer_is_refused(rivals_win):
    plans = [plan_of(network(layers)) for layers in (2, 2, 1)]
    assert trials.Bench(OPTIONS, None).fastest(plans) == 1
