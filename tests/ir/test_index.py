"""Simplified index expressions against Python's own integers."""

from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuc.ir.index import axes_of, flatten, unflatten, variable

EXTENTS = {"a": 7, "b": 4, "c": 12}
POINTS = dict(zip(EXTENTS, np.array(list(product(*map(range, EXTENTS.values())))).T, strict=True))


def extend(pairs):
    """Each pair is an expression, and its values at all points by plain arithmetic."""
    numbers, divisors = st.integers(-12, 24), st.sampled_from([1, 2, 3, 4, 6, 8, 12, 28])
    return st.one_of(
        st.builds(lambda x, y: (x[0] + y[0], x[1] + y[1]), pairs, pairs),
        st.builds(lambda x, m, n: (x[0] * m + n, x[1] * m + n), pairs, numbers, numbers),
        st.builds(lambda x, n: (x[0] // n, x[1] // n), pairs, divisors),
        st.builds(lambda x, n: (x[0] % n, x[1] % n), pairs, divisors),
        st.builds(lambda x, n: (x[0].clamp(0, n), x[1].clip(0, n)), pairs, divisors),
    )


PAIRS = st.recursive(st.sampled_from([(variable(n, e), POINTS[n]) for n, e in EXTENTS.items()]), extend, max_leaves=8)


def atoms(expr):
    for atom, _ in expr.terms:
        yield atom
        if atom.kind != "variable":
            yield from atoms(atom.operand)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(PAIRS)
def test_simplifying_keeps_values_and_bounds_them(pair):
    expr, values = pair
    assert (expr.rejoined().evaluate(POINTS) == values).all()
    assert expr.low <= values.min() and values.max() <= expr.high
    assert all(atom.operand.low >= 0 for atom in atoms(expr) if atom.kind in ("div", "mod"))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(PAIRS, PAIRS)
def test_substitution_composes(outer, inner):
    composed = outer[0].substitute({"c": inner[0] % 12})
    assert np.all(composed.evaluate(POINTS) == outer[0].evaluate(POINTS | {"c": inner[1] % 12}))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 9), max_size=5))
def test_flattening_undoes_unflattening_with_no_division_left(shape):
    position = variable("p", int(np.prod(shape)))
    assert flatten(unflatten(position, shape), shape) == position
    assert unflatten(flatten(axes_of(shape), shape), shape) == axes_of(shape)
