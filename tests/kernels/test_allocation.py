from hypothesis import given, settings
from hypothesis import strategies as st

from gpuc.kernels.allocation import Lifetime, allocate


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 20), st.integers(0, 20)), max_size=25))
def test_the_largest_go_first_each_into_the_lowest_gap(values):
    lifetimes = {n: Lifetime(size, *sorted(ends)) for n, (size, *ends) in enumerate(values)}
    taken, offsets = set(), {}

    def cells(life, offset):
        return {(step, offset + n) for step in range(life.first, life.last + 1) for n in range(life.size)}

    for key, life in sorted(lifetimes.items(), key=lambda item: -item[1].size):
        offsets[key] = next(offset for offset in range(200) if taken.isdisjoint(cells(life, offset)))
        taken |= cells(life, offsets[key])
    assert allocate(lifetimes) == (offsets, max((address + 1 for _, address in taken), default=0))


def test_thousands_of_nested_lifetimes_lie_end_to_end():
    offsets, size = allocate({n: Lifetime(3, n, 20_000 - n) for n in range(10_000)})
    assert (list(offsets.values()), size) == (list(range(0, 30_000, 3)), 30_000)
