"""Shares memory between values that are not alive at once: in the arena, and in a workgroup's shared memory."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

Key = TypeVar("Key")


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int
    last: int


def allocate(lifetimes: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Each value's offset, and the total size. The largest go first, each into the lowest gap that holds it."""
    taken: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets, size = {}, 0
    for key, lifetime in sorted(lifetimes.items(), key=lambda item: -item[1].size):
        steps = range(lifetime.first, lifetime.last + 1)
        offset = 0
        for start, end in sorted({span for step in steps for span in taken[step]}):
            if offset + lifetime.size <= start:
                break
            offset = max(offset, end)
        for step in steps:
            taken[step].append((offset, offset + lifetime.size))
        offsets[key], size = offset, max(size, offset + lifetime.size)
    return offsets, size
