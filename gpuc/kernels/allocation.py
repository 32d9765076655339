"""Shares memory between values that are not alive at once: in the arena, and in a workgroup's shared memory."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Key = TypeVar("Key")
_Edges = list[int]
"""The starts and ends of ranges of memory that do not touch, in order."""


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int
    last: int


def allocate(lifetimes: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Each value's offset, and the total size. The largest go first, each into the lowest gap that holds it.

    What is taken is kept in a segment tree over the steps, so that a long life costs little more than a short one.
    """
    steps = 1 << max((lifetime.last for lifetime in lifetimes.values()), default=0).bit_length()
    throughout: defaultdict[int, _Edges] = defaultdict(list)
    sometimes: defaultdict[int, _Edges] = defaultdict(list)
    offsets, size = {}, 0
    for key, lifetime in sorted(lifetimes.items(), key=lambda item: -item[1].size):
        within, around = _nodes(steps + lifetime.first, steps + lifetime.last + 1)
        offset = _lowest_gap([*(sometimes[n] for n in within), *(throughout[n] for n in around)], lifetime.size)
        for edges in (*(throughout[n] for n in within), *(sometimes[n] for n in within | around)):
            _take(edges, offset, offset + lifetime.size)
        offsets[key], size = offset, max(size, offset + lifetime.size)
    return offsets, size


def _nodes(start: int, stop: int) -> tuple[set[int], set[int]]:
    """The fewest nodes that make up these leaves, and all above them. Node n has the children 2n and 2n + 1."""
    within, around = set(), set()
    while start < stop:
        within |= {n for n, alone in ((start, start % 2), (stop - 1, stop % 2)) if alone}
        start, stop = (start + 1) // 2, stop // 2
    for n in within:
        while (n := n // 2) and n not in around:
            around.add(n)
    return within, around


def _lowest_gap(taken: Iterable[_Edges], size: int) -> int:
    offset = 0
    for start, end in sorted(span for edges in taken for span in zip(edges[::2], edges[1::2], strict=True)):
        if offset + size <= start:
            break
        offset = max(offset, end)
    return offset


def _take(edges: _Edges, start: int, end: int) -> None:
    """An edge at an odd place falls within a range that is there already, and the two become one."""
    low, high = bisect_left(edges, start), bisect_right(edges, end)
    edges[low:high] = [edge for edge, place in ((start, low), (end, high)) if place % 2 == 0]
