"""A loop that only its condition ends is refused without being unrolled."""

from itertools import pairwise

import numpy as np
import pytest

import gpuc
from gpuc import ir
from tests.frontend.onnx.models import Model, subgraph
from tests.frontend.tflite.builder import Builder
from tests.harness import noise

TOO_LONG, TOO_LARGE = "more than 8,192 steps", "more than 250,000 nodes"
TOO_MUCH_EFFORT = "still holds after 60,000 operations"
ALWAYS, LONG = "again = GreaterOrEqual(i, zero)", "again = Less(i, many)"
NOT_EMPTY = "size = Size(b) again = Less(zero, size)"
SIZES = 10, 50, 500


def chain(operator, first, last, nodes, *operands):
    """The text of so many nodes, each of which reads the one before."""
    names = [first, *(f"{last}{n}" for n in range(1, nodes)), last]
    return " ".join(f"{y} = {operator}({', '.join([x, *operands])})" for x, y in pairwise(names))


def loops_with(nodes, loops=1):
    """Loops that only their conditions end. The body makes `again` and `b` from the step `i` and from `a`."""
    constants = "<int64 zero = {0}, int64 many = {4000}, bool yes = {1}>"
    body = subgraph(f"body (i, go, a) => (again, b) {constants} {{ {nodes} }}")
    m = Model()
    x = m.input(noise(1))
    return m.bytes(*(m.Loop(None, True, x, body=body) for _ in range(loops)))


def while_with(nodes, limit, steering=False):
    """A WHILE that counts up to `limit`, and takes either its tensor or its counter through so many nodes."""
    m = Builder()
    test, body = m.subgraph(), m.subgraph()
    test.op("LESS", test.input(dtype=np.int32), limit, to=bool)
    test.input(1)
    counter, x = body.input(dtype=np.int32), body.input(1)
    for _ in range(nodes):
        counter, x = (body.op("ABS", counter), x) if steering else (counter, body.op("NEG", x))
    body.output(body.op("ADD", counter, 1), x)
    subgraphs = {"cond_subgraph_index": test.index, "body_subgraph_index": body.index}
    m.op("WHILE", 0, m.input(1), out=[np.int32, np.float32], **subgraphs)
    return m.build()


def inner_loop(result, start, condition):
    return (
        f'{result} = Loop<body = inner (j, on, c) => (more, d) {{ more = {condition} d = Abs(c) }}>("", yes, {start})'
    )


@pytest.fixture
def assert_refused(monkeypatch):
    """Counts the nodes that are lowered, which tells the time that a refusal takes on any machine."""
    lowered, source_ops = [], ir.source_ops
    monkeypatch.setattr(ir, "source_ops", lambda label: lowered.append(label) or source_ops(label))

    def check(model, message):
        with pytest.raises(gpuc.ModelError, match=message):
            gpuc.compile(model)
        assert 0 < len(lowered) < 30_000

    return check


@pytest.mark.parametrize("size", SIZES)
class TestABodyOfAnySize:
    def test_an_endless_loop(self, assert_refused, size):
        assert_refused(loops_with(f"{ALWAYS} {chain('Neg', 'a', 'b', size)}"), TOO_LONG)

    def test_an_endless_while(self, assert_refused, size):
        assert_refused(while_with(size, 1 << 30), TOO_LONG)

    def test_a_loop_whose_condition_needs_it(self, assert_refused, size):
        assert_refused(loops_with(f"{chain('Abs', 'i', 'j', size)} again = Equal(i, j) b = Neg(a)"), TOO_MUCH_EFFORT)

    def test_a_while_whose_condition_needs_it(self, assert_refused, size):
        assert_refused(while_with(size, 1 << 30, steering=True), TOO_MUCH_EFFORT)


def test_a_loop_that_ends_too_late(assert_refused):
    assert_refused(loops_with(f"{LONG} {chain('Neg', 'a', 'b', 100)}"), TOO_LARGE)


def test_a_while_that_ends_too_late(assert_refused):
    assert_refused(while_with(100, 4000), TOO_LARGE)


def test_many_endless_loops(assert_refused):
    assert_refused(loops_with(f"{ALWAYS} b = Neg(a)", loops=100), TOO_LONG)


def test_a_condition_on_a_steady_shape(assert_refused):
    assert_refused(loops_with(f"{chain('Neg', 'a', 'b', 50)} {NOT_EMPTY}"), TOO_LONG)


def test_a_condition_on_a_growing_shape(assert_refused):
    pads = chain("Pad", "a", "b", 50, "pads")
    assert_refused(loops_with(f"pads = Constant<value_ints = [1, 0]>() {pads} {NOT_EMPTY}"), TOO_MUCH_EFFORT)


def test_an_endless_loop_in_a_long_one(assert_refused):
    assert_refused(loops_with(f"{LONG} {inner_loop('b', 'a', 'GreaterOrEqual(j, zero)')}"), TOO_LONG)


def test_a_long_loop_in_a_long_one(assert_refused):
    assert_refused(loops_with(f"{LONG} {inner_loop('b', 'a', 'Less(j, many)')}"), TOO_LARGE)


def test_a_loop_in_an_endless_condition(assert_refused):
    assert_refused(loops_with(f"{inner_loop('k', 'i', 'Less(j, i)')} again = Equal(i, k) b = Neg(a)"), TOO_MUCH_EFFORT)


def test_small_branches_that_add_up(assert_refused):
    branch = f"branch () => (c) {{ {chain('Neg', 'a', 'c', 20)} }}"
    branches = " ".join(f"b{n} = If<then_branch = {branch}, else_branch = {branch}>(yes)" for n in range(20))
    assert_refused(loops_with(f"{LONG} {branches} b = Neg(b0)"), TOO_LARGE)
