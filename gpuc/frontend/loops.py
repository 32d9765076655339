"""How many steps a loop takes, found without unrolling it: only the nodes that its condition needs are lowered."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuc.ir import Tensor
from gpuc.ir.limits import MAX_STEPS, probing, spend


@dataclass(frozen=True)
class LoopNode:
    reads: Collection[Hashable]
    writes: Collection[Hashable]
    lower: Callable[[], object]
    """Puts its results among the loop's values."""


@dataclass(frozen=True)
class Loop:
    """A step runs the `test`, ends the loop unless the `condition` holds, runs the `body`, and carries values over.

    Values go by whatever keys the front end has for them.
    """

    test: Sequence[LoopNode]
    condition: Hashable
    body: Sequence[LoopNode]
    carried: Mapping[Hashable, Hashable]
    """For each value that a step starts with, the one that the step before gives it."""
    values: MutableMapping[Any, Any]
    read: Callable[[Any], Any]
    """Gives a value, or says why there is none."""


def measure(loop: Loop, holds: Callable[[Any], object], most: int = MAX_STEPS + 1) -> int:
    """The number of steps, up to `most` or to the first that is past the limit. `holds` reads the condition's value."""
    most = min(most, MAX_STEPS + 1)
    with probing():
        probe = _Probe(loop)
        for step in range(most):
            if step:
                probe.advance()
            if not holds(probe.condition()):
                return step
    return most


class _Probe:
    """Runs the nodes that the condition needs, and after the first step, only those whose operands have changed."""

    def __init__(self, loop: Loop) -> None:
        self._loop, needed = loop, _needed(loop)
        self._test, self._body = (
            [node for node in nodes if not needed.isdisjoint(node.writes)] for nodes in (loop.test, loop.body)
        )
        self._carried = {key: source for key, source in loop.carried.items() if key in needed}
        self._size = sum(1 + len(node.reads) for node in self._test + self._body)
        self._outlines: dict[Hashable, object] = {}
        self._changed: set[Hashable] = set()
        self._first = True

    def condition(self) -> Any:
        self._lower(self._test)
        return self._loop.read(self._loop.condition)

    def advance(self) -> None:
        self._lower(self._body)
        self._loop.values.update({key: self._loop.read(source) for key, source in self._carried.items()})
        self._first, self._changed = False, set()
        self._note(self._carried)
        spend(self._size / 256)  # For the nodes that were passed over.

    def _lower(self, nodes: Iterable[LoopNode]) -> None:
        for node in nodes:
            if self._first or not self._changed.isdisjoint(node.reads):
                spend(1 + len(node.reads) / 8)
                node.lower()
                self._note(node.writes)

    def _note(self, keys: Collection[Hashable]) -> None:
        spend(len(keys) / 4)
        for key in keys:
            x = self._loop.values.get(key)
            # Of what comes at run time, only the shape and the type can decide a condition.
            outline = (x.shape, x.dtype) if isinstance(x, Tensor) and not x.static else x
            if key not in self._outlines or self._outlines[key] != outline:
                self._outlines[key] = outline
                self._changed.add(key)


def _needed(loop: Loop) -> set[Hashable]:
    """The condition, and all that it is made from in this step or an earlier one."""
    makers = defaultdict(list)
    for node in [*loop.test, *loop.body]:
        for key in node.writes:
            makers[key].append(node)
    spend(len(makers) / 8)
    needed, pending = set(), [loop.condition]
    while pending:
        if (key := pending.pop()) not in needed:
            needed.add(key)
            pending += [read for node in makers[key] for read in node.reads]
            pending += [loop.carried[key]] if key in loop.carried else []
    return needed
