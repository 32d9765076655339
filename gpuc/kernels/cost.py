"""The cost model, which estimates a stage's cycles under each candidate schedule.

A stage's time has two parts: one thread's chain of dependent loads and instructions, which workgroups on the same core
overlap, and the instructions and bytes that pass through the core, which they do not. Every candidate is estimated at
once, in arrays whose axes are the workgroup's shape, its threads and the stage's tile. The instruction counts here are
fitted to timings, with the constants in the target's record.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from gpuc.kernels.candidates import Grid, Work, direct_tiles, staged_tiles
from gpuc.kernels.chain import Effort
from gpuc.kernels.registers import MOST_FETCHES
from gpuc.kernels.schedule import Tile
from gpuc.kernels.target import Target


def groups_in(grid: Grid) -> np.ndarray:
    return (grid.bands * np.ceil(grid.band / np.array(grid.rows)) * grid.column_groups).reshape(-1, 1, 1)


@dataclass(frozen=True)
class Estimates:
    tiles: list[Tile]
    cycles: np.ndarray
    steps: np.ndarray
    items: np.ndarray
    scratch_quads: np.ndarray


class _Tiling:
    """How a workgroup's threads cover its results, for every candidate."""

    def __init__(self, work: Work, grid: Grid, tiles: list[Tile]) -> None:
        self.tiles = tiles
        self.owned, sharers = np.array([grid.rows, grid.column_groups], np.float32).reshape(2, -1, 1, 1)
        self.threads = np.array(grid.threads, np.float32).reshape(-1, 1)
        fields = [(t.rows, t.quads, t.split, t.depth, t.subgroup, work.loop.slides(t.rows)) for t in tiles]
        self.m, self.n, self.split, self.depth, self.subgroup, self.slides = np.array(fields, np.float32).T
        self.across = np.ceil(work.quads / (self.n * (sharers if work.leaf else np.ones_like(sharers))))
        self.down = np.ceil(self.owned / self.m)
        self.items = self.across * self.down * self.split
        self.results = self.across * self.n * self.owned


@dataclass(frozen=True)
class _Loop:
    """What a stage's loop takes."""

    latency: np.ndarray
    busy: np.ndarray
    quads_moved: np.ndarray
    registers: np.ndarray
    steps: np.ndarray
    loads_in_text: np.ndarray
    scratch_quads: np.ndarray | float = 0
    fits: np.ndarray | bool = True


@lru_cache(maxsize=512)
def estimate(work: Work, grid: Grid, target: Target) -> Estimates:
    kinds = [(direct_tiles(work, target), _direct_loop), (staged_tiles(work, target) * (grid.band >= 8), _staged_loop)]
    tilings = [(_Tiling(work, grid, tiles), loop) for tiles, loop in kinds if tiles]
    parts = [_with_epilogue(work, grid, t, loop(work, t, target), target) for t, loop in tilings]
    arrays = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    return Estimates([tile for tiles, _ in kinds for tile in tiles], *arrays)


def _with_epilogue(work: Work, grid: Grid, t: _Tiling, loop: _Loop, target: Target) -> Sequence[np.ndarray]:
    parted = (t.split > 1) & (t.subgroup == 0)
    finishers, each = np.where(parted, t.results, t.items), np.where(parted, 1, t.m * t.n)
    finish = each * (3.5 * work.epilogue.operations + 5.6 * work.epilogue.loads + target.store) + 17 * t.m
    finish = finish + parted * (6.8 * t.split + 18) + t.subgroup * 24 * np.log2(t.split)
    finish_loads = (each * (work.epilogue.loads + 1) + parted * 1.9 * t.split) * target.least_load
    passes = np.ceil(finishers / t.threads)
    latency = loop.latency + passes * (finish * target.stall + (work.epilogue.loads > 0) * 0.26 * target.latency)
    latency = latency + target.barrier * (parted + np.float32(not work.leaf))
    quads_moved = loop.quads_moved + t.results * (work.leaf + (work.epilogue.loads > 1))
    busy = loop.busy + np.ceil(finishers / target.subgroup) * np.maximum(finish / target.issue, finish_loads)
    busy = busy + 16 * quads_moved / target.bandwidth
    busy = busy + target.sharing * t.results * (parted * t.split + (not work.leaf)) / target.subgroup

    share = groups_in(grid) / target.cores
    resident = np.minimum(target.registers / (1.4 * loop.registers), target.resident_threads)
    waves = np.maximum(np.ceil(share) / np.maximum(np.floor(resident / t.threads), 1), 1)
    waiting, working = waves * latency, (np.ceil(share) + share * target.thrift) * busy
    cycles = np.maximum(waiting, working) + 0.65 * np.minimum(waiting, working)
    text = loop.loads_in_text + t.m * t.n + each * work.epilogue.loads + parted * t.split
    cycles = cycles + target.code * text
    fits = loop.fits & (t.owned % t.m == 0) & (t.threads * loop.registers <= target.registers)
    return np.broadcast_arrays(
        np.where(fits, cycles, np.inf),
        loop.steps + passes * t.split,
        np.where(t.depth, t.threads, np.maximum(t.items, finishers)),
        np.maximum(t.results * t.split * parted, loop.scratch_quads),
    )


@dataclass(frozen=True)
class _Step:
    """What one turn of a thread's loop takes."""

    arithmetic: np.ndarray
    loads: np.ndarray
    far_loads: np.ndarray
    """Those that go to memory, and not to shared memory."""
    load_cycles: np.ndarray
    """For a subgroup."""


def _direct_loop(work: Work, t: _Tiling, target: Target) -> _Loop:
    loop, subgroup = work.loop, target.subgroup
    outer, inner = prod(loop.outer), max(-(-loop.columns // 4), 1)
    line = np.where(t.slides, loop.outer[-1] if loop.outer else 1, 1)
    taps = outer if loop.splits_columns else np.ceil(outer / line / t.split)
    if loop.splits_columns:  # The elements of a last, partial quad take a step each.
        steps = taps * (np.ceil(loop.columns // 4 / t.split) + loop.columns % 4 * 0.29)
    else:
        steps = taps * max(loop.columns // 4 + loop.columns % 4 * 0.29, not loop.columns)
    # The windows of neighbouring rows overlap, and the cache serves what they share.
    fetched = (outer if outer > 49 else outer**0.5) * inner * (not work.from_shared)
    if work.contracts:
        step = _contraction_step(work, t, target)
        batches = np.ceil(t.owned / work.rows_alike) if work.rows_alike else 1
        weights, activations = outer * inner * 4 * t.across * t.n * batches, t.owned * fetched
        sweeps = np.ceil(t.down / np.maximum(t.threads / t.across, 1))
        weights = weights * np.where(16 * weights > target.cache * batches, sweeps, 1)
    else:
        step = _reduction_step(work, t, line, target)
        weights, activations = 0, t.results * fetched
    subgroups, passes = np.ceil(t.items / subgroup), np.ceil(t.items / t.threads)
    instructions = step.arithmetic + target.load * step.loads + 17 + 7.6 * t.m * taps / steps * (outer > 1)
    waits = np.maximum(steps * step.far_loads / np.maximum(step.far_loads, target.loads_in_flight), step.far_loads > 0)
    return _Loop(
        latency=passes * (waits * target.latency + (steps * instructions + 16) * target.stall),
        busy=subgroups * (steps * np.maximum(instructions / target.issue, step.load_cycles) + 16 / target.issue),
        quads_moved=weights + activations,
        registers=24 + 4 * t.m * t.n + np.minimum(2 * step.loads, 128),
        steps=passes * steps,
        loads_in_text=np.where(steps * step.loads <= 128, steps, 1) * step.loads,
    )


def _contraction_step(work: Work, t: _Tiling, target: Target) -> _Step:
    """A subgroup's threads span tiles of columns, then tiles of rows, then parts of the loop."""
    left, right = work.operands
    parts = np.clip(target.subgroup / (t.across * t.down), 1, t.split)
    copies = np.where(work.rows_alike % t.m, t.m, 1)
    left_loads, right_loads = t.m * left.loads, 4 * t.n * copies * right.loads
    rows = np.minimum(np.ceil(target.subgroup / t.across), t.down) * (not work.from_shared)
    right_lines = np.ceil(np.minimum(t.across, target.subgroup) / 8) * parts
    return _Step(
        16 * t.m * t.n + 3.4 * (t.m * left.operations + 4 * t.n * copies * right.operations),
        left_loads + right_loads,
        left_loads * (not work.from_shared) + right_loads,
        left_loads * _load_cycles(rows * np.ceil(parts / 8), target) + right_loads * _load_cycles(right_lines, target),
    )


def _reduction_step(work: Work, t: _Tiling, line: np.ndarray, target: Target) -> _Step:
    """A step takes `line` taps of a window. A stage with no loop counts as a reduction of one step."""
    effort, far = work.operands[0] if work.operands else Effort(), not work.from_shared
    own = np.where(t.slides, (t.m - 1) * work.loop.slide + line, t.m) * (effort.loads > 0)
    loads = own * max(effort.loads - 1, 1) + line * (effort.loads > 1)  # A tile's rows share their weights.
    adjacent = t.across * (t.split if work.loop.columns else 1)
    lines = target.subgroup / np.clip(adjacent, 2, 8) * far
    arithmetic = 4.4 * (t.m * line + own * effort.operations)
    return _Step(arithmetic, loads, loads * far, loads * _load_cycles(lines, target))


def _load_cycles(lines: np.ndarray, target: Target) -> np.ndarray:
    return np.maximum(lines * target.line, target.least_load)


def _staged_loop(work: Work, t: _Tiling, target: Target) -> _Loop:
    (left, right), loop = work.operands, work.loop
    pieces, steps = np.ceil(prod(loop.outer) * loop.columns / (4 * t.depth)), t.depth / t.split
    lefts, rights = t.owned * t.depth, 4 * t.depth * t.across * t.n
    # Quads that straddle two taps of a window are gathered element by element.
    gathers = 3.6 if loop.outer and loop.columns % 4 else 1
    left_work = gathers * (31 * left.loads + 4 * left.operations + 44 * bool(loop.outer))
    right_work = 14 * right.loads + 4 * right.operations
    own_lefts, own_rights = np.ceil(lefts / t.threads), np.ceil(rights / t.threads)
    loads = t.m + 4 * t.n
    multiplying = steps * (16 * t.m * t.n + 1.8 * loads) + 21
    instructions = own_lefts * left_work + own_rights * right_work + multiplying
    piece = np.maximum(instructions * target.stall * 1.4, target.latency * 2.3) + 2 * target.barrier * 1.4
    subgroups, fetches = np.ceil(t.items / target.subgroup), own_lefts + own_rights
    issuing = (
        (subgroups * multiplying + (lefts * left_work + rights * right_work) / target.subgroup) / target.issue * 0.9
    )
    loading = subgroups * steps * loads * target.least_load * 0.4
    copying = (lefts * gathers + rights) / target.subgroup * target.least_load * 3.4
    room = np.array([min(target.live_quads - work.live_quads(tile), MOST_FETCHES) for tile in t.tiles])
    return _Loop(
        latency=pieces * piece + target.latency * 4.2,
        busy=pieces * np.maximum(issuing, loading + copying),
        quads_moved=pieces * (lefts + rights) * 0.88,
        registers=24 + 4 * t.m * t.n + 2 * loads + 5 * fetches,
        steps=pieces * (steps + 1),
        loads_in_text=2 * fetches + steps * loads,
        scratch_quads=lefts + t.owned + rights,
        fits=(t.items <= t.threads) & (4 * t.items >= t.threads) & (fetches <= room),
    )
