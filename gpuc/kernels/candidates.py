"""The schedules that are worth estimating or timing."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod

from gpuc.kernels.chain import Chain, Effort, Loop, Stage, quads_of
from gpuc.kernels.registers import live_quads
from gpuc.kernels.schedule import Tile
from gpuc.kernels.target import SUBGROUPS, Target

_SHAPES = [(1, 1), (2, 1), (4, 1), (7, 1), (8, 1), (1, 2), (2, 2), (4, 2), (7, 2), (8, 2), (2, 4), (4, 4)]
_SPLITS = [1, 2, 3, 4, 5, 6, 8, 12, 16, 32, 64, 128]
_STAGED_SHAPES = [(4, 1), (8, 1), (4, 2), (7, 2), (8, 2)]
_STAGED_LOOPS = [(1, 2), (1, 4), (1, 8), (2, 4), (2, 8), (2, 16), (4, 8), (4, 16), (8, 16), (8, 32), (16, 32)]
"""Splits, each with a depth."""


@dataclass(frozen=True)
class Work:
    """All that the cost of a stage depends on. Equal layers share their estimates."""

    quads: int
    loop: Loop
    operands: tuple[Effort, ...]
    epilogue: Effort
    leaf: bool
    from_shared: bool
    rows_alike: int
    """For a contraction, how many consecutive rows meet the same right operand: 0 if all of a workgroup's do."""

    @property
    def contracts(self) -> bool:
        return len(self.operands) == 2

    def live_quads(self, tile: Tile) -> int:
        return live_quads(self.loop, self.operands, self.rows_alike, tile)


@dataclass(frozen=True)
class Job:
    """All that the cost of a chain depends on."""

    rows: int
    band: int
    works: tuple[Work, ...]
    shared_quads: int
    traffic: int
    """The elements that it must read from other kernels, and leave for them."""
    labour: tuple[float, float]


@dataclass(frozen=True)
class Grid:
    """A workgroup's rows, each with a number of column groups; and its threads."""

    bands: int
    band: int
    rows: tuple[int, ...]
    column_groups: tuple[int, ...]
    threads: tuple[int, ...]


def job_of(chain: Chain) -> Job:
    works = tuple(_work(chain, stage) for stage in chain.stages)
    passed = {*chain.reads, *(stage.root for stage in chain.stages if chain.is_leaf(stage))} - chain.shared.keys()
    return Job(chain.rows, chain.band, works, chain.shared_plan[1], sum(x.size for x in passed), chain.labour)


def _work(chain: Chain, stage: Stage) -> Work:
    alike = stage.rows_alike if stage.rows_alike % chain.band else 0
    from_shared = not chain.shared.keys().isdisjoint(stage.reads)
    return Work(
        quads_of(stage.root), stage.loop, stage.operands, stage.epilogue, chain.is_leaf(stage), from_shared, alike
    )


def grid_for(job: Job, target: Target) -> Grid:
    return _grid(job.rows // job.band, job.band, max(work.quads for work in job.works if work.leaf), target)


@lru_cache(maxsize=1024)
def _grid(bands: int, band: int, quads: int, target: Target) -> Grid:
    """Powers of two, and the sizes that give each core one workgroup."""
    shapes: dict[tuple[int, int], int] = {}
    for sharers in {-(-quads // (1 << n)) for n in range(13)} | {n for n in (2, 3, 4) if n <= quads}:
        even = -(-band // max(target.cores // (bands * sharers), 1))
        sizes = {1 << n for n in range(9) if 1 << n < 2 * band}
        sizes |= {-(-even // m) * m for m in (1, 2, 4, 7, 8) if m <= even <= 512}
        shapes |= {(rows, sharers): bands * -(-band // rows) * sharers for rows in sizes}
    # Leave out those that idle most of the device, and those that flood it with tiny workgroups.
    few = min(target.cores / 8, max(shapes.values()) / 4)
    kept = [
        (rows, sharers)
        for (rows, sharers), groups in sorted(shapes.items())
        if (groups >= few or rows == 1) and (groups <= 4 * target.cores or sharers == 1 or rows * quads >= 16 * sharers)
    ]
    most = min(target.limits.workgroup_invocations, target.limits.workgroup_size[0])
    threads = (target.threads,) if target.threads else tuple(n for n in target.workgroups if n <= most)
    owned, column_groups = zip(*kept, strict=True)
    return Grid(bands, band, owned, column_groups, threads)


def direct_tiles(work: Work, target: Target) -> list[Tile]:
    loop, tiles = work.loop, []
    for m, n in _SHAPES:
        windowed = n == 1 and loop.outer and not loop.columns and (m <= 4 or loop.slides(m))
        if m * n > target.accumulators or n > work.quads or not (work.contracts or windowed or m * n == 1):
            continue
        if m * n > 1 and work.live_quads(Tile(m, n)) > target.live_quads:
            continue
        length = loop.columns // 4 if loop.splits_columns else prod(loop.outer[: -1 if loop.slides(m) else None])
        for split in _SPLITS:
            clusters = loop.columns and not work.contracts and target.subgroup % split == 0 and split > 1
            if split <= max(length, 1):
                tiles.append(Tile(m, n, split, subgroup=bool(clusters) and SUBGROUPS in target.limits.extensions))
    return tiles


def staged_tiles(work: Work, target: Target) -> list[Tile]:
    if not work.contracts or work.rows_alike or work.from_shared or work.quads < 4 or target.sharing:
        return []
    steps = prod(work.loop.outer) * work.loop.columns // 4
    return [
        Tile(m, n, split, depth)
        for (m, n), (split, depth) in product(_STAGED_SHAPES, _STAGED_LOOPS)
        if m * n <= target.accumulators and 2 * depth <= steps
    ]
