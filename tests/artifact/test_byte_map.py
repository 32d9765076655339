from itertools import groupby

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuc.artifact import Range, Space
from gpuc.artifact.byte_map import ByteMap
from gpuc.artifact.hazards import Hazards

_RANGES = st.builds(Range, st.sampled_from([Space.ARENA, Space.OUTPUTS]), st.integers(0, 20), st.integers(0, 8))
_SEEDED = settings(max_examples=200, derandomize=True, database=None)


def bytes_of(*places):
    return [(place.space, n) for place in places for n in range(place.offset, place.end)]


@_SEEDED
@given(st.lists(st.tuples(_RANGES, st.integers(0, 2))), _RANGES)
def test_it_is_like_a_dict_of_bytes(changes, asked):
    runs, plain = ByteMap(0), {}
    for place, value in changes:
        runs[place] = value
        plain |= dict.fromkeys(bytes_of(place), value)
    assert runs[asked] == [value for value, _ in groupby(plain.get(byte, 0) for byte in bytes_of(asked))]


@_SEEDED
@given(st.lists(st.tuples(st.lists(_RANGES, max_size=2), st.lists(_RANGES, max_size=2))))
def test_a_barrier_stands_between_two_touches_of_a_byte_unless_both_read(steps):
    hazards, read, written = Hazards(), set(), set()
    for reads, writes in steps:
        reading, writing = set(bytes_of(*reads)), set(bytes_of(*writes))
        races = bool(reading & written or writing & (read | written))
        assert hazards.need_barrier(reads, writes) == races
        read, written = (reading, writing) if races else (read | reading, written | writing)
