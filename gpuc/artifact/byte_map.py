"""Keeps track of what has happened to ranges of a model's buffers."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import Generic, TypeVar

from gpuc.artifact.records import Range, Space

T = TypeVar("T")


class ByteMap(Generic[T]):
    """A value for each byte of the four buffers."""

    def __init__(self, initial: T) -> None:
        self._runs: dict[Space, tuple[list[int], list[T]]] = defaultdict(lambda: ([-1], [initial]))
        """Where each run of equal values starts, and its value."""

    def __setitem__(self, place: Range, value: T) -> None:
        if place.size:
            starts, values = self._runs[place.space]
            first, last = bisect_left(starts, place.offset), bisect_right(starts, place.end)
            before, after = values[first - 1], values[last - 1]
            starts[first:last] = [place.offset] * (value != before) + [place.end] * (value != after)
            values[first:last] = [value] * (value != before) + [after] * (value != after)

    def __getitem__(self, place: Range) -> list[T]:
        """The value of each run that it meets."""
        starts, values = self._runs[place.space]
        return values[bisect_right(starts, place.offset) - 1 : bisect_left(starts, place.end)] if place.size else []
