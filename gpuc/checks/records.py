"""The outcome of one check."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str
    figures: Mapping[str, object] = field(default_factory=dict)
    """What `detail` says, for programs."""


def unless(name: str, faults: Iterable[str], otherwise: str) -> Check:
    """A check that fails with the first of these faults, if there is one."""
    fault = next(iter(faults), None)
    return Check(name, fault is None, fault or otherwise)
