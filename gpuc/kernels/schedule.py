"""How a chain's work is spread over threads and workgroups, and which kernels share a dispatch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuc.kernels.chain import Chain, Stage

_MOST_KERNELS = 8
_MOST_STAGES = 16
_LARGEST = 512
"""Kernels, stages and primitives in a shader. Small ones compile sooner and in parallel, and equal ones are shared."""


def fit_one_shader(chains: Sequence[Chain], relay: bool = False) -> bool:
    """A relay saves a dispatch with each level, which is worth twice the stages."""
    sizes = [stage.size for chain in chains for stage in chain.stages]
    return len(chains) <= _MOST_KERNELS and len(sizes) <= _MOST_STAGES * (1 + relay) and sum(sizes) <= _LARGEST


def group_labour(labour: tuple[float, float], rows: Any, column_groups: Any) -> Any:
    """One workgroup's FLOPs and bytes, from its chain's. It takes numbers, or arrays of them."""
    repeated, divided = labour
    return rows * (repeated + divided / column_groups)


@dataclass(frozen=True)
class Tile:
    """A thread computes `rows` by `quads` results, over one of `split` interleaved parts of the loop."""

    rows: int = 1
    quads: int = 1
    split: int = 1
    depth: int = 0
    """If not 0, a contraction's operands pass through shared memory, this many quads of the loop at a time."""
    subgroup: bool = False
    """Whether a reduction's parts are combined within a subgroup, and not in shared memory."""


@dataclass(frozen=True)
class Schedule:
    threads: int
    rows: int
    """How many rows a workgroup owns."""
    column_groups: int
    """How many workgroups own the same rows. They divide the leaf stages' columns, and each repeats the others."""
    tiles: tuple[Tile, ...]
    """One for each stage."""


@dataclass(frozen=True, eq=False)
class Kernel:
    chain: Chain
    schedule: Schedule

    @property
    def groups(self) -> int:
        bands = self.chain.rows // self.chain.band
        return bands * -(-self.chain.band // self.schedule.rows) * self.schedule.column_groups

    @property
    def labour(self) -> float:
        return self.groups * group_labour(self.chain.labour, self.schedule.rows, self.schedule.column_groups)


@dataclass(frozen=True, eq=False)
class Launch:
    """The kernels of one dispatch. Those of a level are independent of each other, and may read the earlier levels.

    A launch of several levels is a relay, whose workgroups wait for each other.
    """

    levels: tuple[tuple[Kernel, ...], ...]

    @staticmethod
    def of(*kernels: Kernel) -> "Launch":
        return Launch((kernels,))

    @property
    def is_relay(self) -> bool:
        return len(self.levels) > 1

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for level in self.levels for kernel in level]

    @property
    def stages(self) -> list[Stage]:
        return [stage for kernel in self.kernels for stage in kernel.chain.stages]

    @property
    def threads(self) -> int:
        return max(kernel.schedule.threads for kernel in self.kernels)

    @property
    def groups(self) -> int:
        return sum(kernel.groups for kernel in self.kernels)

    @property
    def labour(self) -> float:
        return sum(kernel.labour for kernel in self.kernels)

    @property
    def origin(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for stage in self.stages for name in stage.origin))
