"""int64 runs as 32 bits, and whatever that would change is refused."""

import numpy as np
import pytest

import gpuc
from gpuc import ir
from tests.graphs import assert_runs_as_meant, compile_ir, graph_of

X = ir.placeholder("x", (4,), np.int64)
HUGE = np.iinfo(np.int64).max


@pytest.mark.parametrize("y", [X + (1 << 40), ir.apply("max", X, HUGE), ir.constant(np.int64([1 << 31]))])
def test_a_constant_that_would_change_the_result_is_refused(y):
    with pytest.raises(gpuc.UnsupportedError, match="beyond 32 bits"):
        compile_ir(graph_of(y))


def test_extremes_that_only_bound_or_compare_are_exact():
    clipped = ir.apply("min", ir.apply("max", X, -HUGE), HUGE)
    graph = graph_of(clipped, X < HUGE, ir.apply("equal", X, np.int64([HUGE, 0, -HUGE, 1 << 32])))
    assert_runs_as_meant(graph, feeds={"x": np.int64([(1 << 31) - 1, 0, -(1 << 31), 0])})


@pytest.mark.parametrize(
    "y",
    [X * X, X + X + X, ir.reduce("add", X, [0]), ir.apply("pow", X, 5), ir.cast(ir.cast(X, np.float32) * 4, np.int64)],
)
def test_overflow_at_run_time_is_an_error_and_leaves_the_session_sound(y):
    graph, small = graph_of(y), {"x": np.int64([3, -4, 5, 60])}
    with gpuc.Session(compile_ir(graph)) as session:
        with pytest.raises(gpuc.InputError, match="beyond 32 bits"):
            session.run({"x": np.full(4, 10**9)})
        np.testing.assert_array_equal(session.run(small)["y0"], ir.evaluate([y], small)[0])


def test_arithmetic_that_cannot_overflow_needs_no_guard():
    count = ir.reduce("add", ir.cast(X < 3, np.int64), [0]) * 1000 + 1
    assert compile_ir(graph_of(count)).manifest.guards == ()


def test_other_types_are_refused_by_name():
    with pytest.raises(gpuc.UnsupportedError, match="Input 'd' has the type float64"):
        compile_ir(graph_of(ir.placeholder("d", (2,), np.float64) + 1))
