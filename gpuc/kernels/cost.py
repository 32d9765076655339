"""The cost model, which picks a chain's schedule.

A stage's time has two parts: one thread's chain of dependent loads and instructions, which workgroups on the same core
overlap, and the instructions and bytes that pass through the core, which they do not. Every candidate is estimated at
once, in arrays whose axes are the workgroup's rows, its column groups, its threads and the stage's tile. The
instruction counts here are fitted to timings, with the constants in the target's record.
"""

from dataclasses import astuple, dataclass
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from gpuc import ir
from gpuc.kernels.kernel import Chain, Effort, Loop, Schedule, Stage, Tile, quads_of
from gpuc.kernels.target import Target

_TILES = [(1, 1), (2, 1), (4, 1), (8, 1), (1, 2), (2, 2), (4, 2), (8, 2), (2, 4), (4, 4)]
_SPLITS = [1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128]
_MOST_STEPS = 8192
"""Of all one thread's loops together. llvmpipe silently ends them at 65,535."""


@dataclass(frozen=True)
class _Work:
    """All that the cost of a stage depends on. Equal layers share their estimates."""

    quads: int
    loop: Loop
    operands: tuple[Effort, ...]
    epilogue: Effort
    leaf: bool
    from_shared: bool
    rows_alike: int
    """For a contraction, how many consecutive rows meet the same right operand: 0 if all do."""


def choose_schedule(chain: Chain, target: Target) -> tuple[Schedule, float]:
    """The best schedule, and its cycles with the dispatch. They are infinite if the chain does not fit the target."""
    return _choose(chain.rows, tuple(_work(chain, stage) for stage in chain.stages), chain.shared_plan[1], target)


def _work(chain: Chain, stage: Stage) -> _Work:
    root, alike = stage.root, 0
    if isinstance(root.op, ir.Contract):
        varying = [axis for axis in range(root.rank - 1) if root.inputs[1].shape[axis] > 1]
        alike = prod(root.shape[varying[-1] + 1 : -1]) if varying else 0
    from_shared = not chain.shared.keys().isdisjoint(stage.reads)
    return _Work(quads_of(root), stage.loop, stage.operands, stage.epilogue, chain.is_leaf(stage), from_shared, alike)


@dataclass(frozen=True)
class _Grid:
    rows: tuple[int, ...]
    column_groups: tuple[int, ...]
    threads: tuple[int, ...]


@dataclass(frozen=True)
class _Estimates:
    tiles: list[Tile]
    cycles: np.ndarray
    steps: np.ndarray
    items: np.ndarray
    partial_quads: np.ndarray


def _grid(rows: int, quads: int, target: Target) -> _Grid:
    most = min(target.limits.workgroup_invocations, target.limits.workgroup_size[0])
    counts = {-(-quads // width) for width in (1 << n for n in range(13))}
    return _Grid(
        tuple(1 << n for n in range(9) if 1 << n < 2 * rows),
        tuple(sorted(counts)),
        tuple(n for n in (128, 256, 512, 1024) if n <= most),
    )


@lru_cache(maxsize=4096)
def _choose(rows: int, works: tuple[_Work, ...], shared_quads: int, target: Target) -> tuple[Schedule, float]:
    grid = _grid(rows, max(work.quads for work in works if work.leaf), target)
    room = target.limits.shared_bytes // 16 - shared_quads * np.reshape(grid.rows, (-1, 1, 1, 1))
    shape = (len(grid.rows), len(grid.column_groups), len(grid.threads))
    cycles, steps, choices = np.zeros(shape), np.zeros(shape), []
    for work in works:
        estimates = _estimate(rows, work, grid, target)
        fitting = np.where(estimates.partial_quads <= room, estimates.cycles, np.inf)
        best = fitting.argmin(axis=-1, keepdims=True)
        cycles += np.take_along_axis(fitting, best, -1)[..., 0]
        steps += np.take_along_axis(estimates.steps, best, -1)[..., 0]
        choices.append((estimates, best))
    owned, column_groups, _ = np.ix_(grid.rows, grid.column_groups, grid.threads)
    cycles += np.ceil(np.ceil(rows / owned) * column_groups / target.cores) * target.launch
    cycles[steps > _MOST_STEPS] = np.inf

    r, c, t = np.unravel_index(cycles.argmin(), shape)
    tiles = tuple(estimates.tiles[best[r, c, t, 0]] for estimates, best in choices)
    items = max(int(estimates.items[r, c, 0, best[r, c, t, 0]]) for estimates, best in choices)
    threads = min(grid.threads[t], -(-items // target.subgroup) * target.subgroup)
    return Schedule(threads, grid.rows[r], grid.column_groups[c], tiles), cycles[r, c, t] + target.dispatch


def _candidates(work: _Work, target: Target) -> list[Tile]:
    contracts = len(work.operands) == 2
    shapes = [(m, n) for m, n in _TILES if m * n <= target.accumulators and n <= work.quads]
    if not contracts:
        shapes = [(m, n) for m, n in shapes if n == 1 and m <= (4 if work.loop.outer and not work.loop.columns else 1)]
    length = work.loop.columns // 4 if work.loop.splits_columns else prod(work.loop.outer)
    return [Tile(m, n, split) for (m, n), split in product(shapes, _SPLITS) if split == 1 or split <= length]


@dataclass(frozen=True)
class _Step:
    """What one turn of a thread's loop takes."""

    arithmetic: np.ndarray
    loads: np.ndarray
    far_loads: np.ndarray
    """Those that go to memory, and not to shared memory."""
    load_cycles: np.ndarray
    """For a subgroup."""


@lru_cache(maxsize=512)
def _estimate(rows: int, work: _Work, grid: _Grid, target: Target) -> _Estimates:
    tiles, loop, subgroup = _candidates(work, target), work.loop, target.subgroup
    owned, column_groups, threads, _ = np.ix_(*(np.array(axis, np.float32) for axis in (*astuple(grid), [0])))
    m, n, split = np.array([(tile.rows, tile.quads, tile.split) for tile in tiles], np.float32).T
    across = np.ceil(work.quads / (n * (column_groups if work.leaf else np.ones_like(column_groups))))
    down = np.ceil(owned / m)
    items, results = across * down * split, across * n * owned

    outer, inner = prod(loop.outer), max(-(-loop.columns // 4), 1)
    taps = outer if loop.splits_columns else np.ceil(outer / split)
    steps = taps * (np.ceil(inner / split) if loop.splits_columns else inner)
    # The windows of neighbouring rows overlap, and the cache serves what they share.
    fetched = (outer if outer > 49 else outer**0.5) * inner * (not work.from_shared)
    if len(work.operands) == 2:
        step = _contraction_step(work, m, n, across, down, np.clip(subgroup / (across * down), 1, split), target)
        batches = np.ceil(owned / work.rows_alike) if work.rows_alike else 1
        quads_moved = outer * inner * 4 * across * n * batches + owned * fetched
    else:
        step = _reduction_step(work, m, across * (split if loop.columns or rows == 1 else 1), target)
        quads_moved = results * fetched
    quads_moved = quads_moved + results * (work.leaf + (work.epilogue.loads > 1))
    instructions = step.arithmetic + 10 * step.loads + 32 + 8 * m * taps / steps * (outer > 1)

    # After the loop its parts are added up, and then comes the epilogue.
    parted = split > 1
    finishers, each = np.where(parted, results, items), np.where(parted, 1, m * n)
    finish = each * (4 * work.epilogue.operations + 6 * work.epilogue.loads + 8) + 20 * m + parted * (10 * split + 20)
    finish_loads = (each * (work.epilogue.loads + 1) + parted * 2 * split) * target.least_load

    passes, finish_passes = np.ceil(items / threads), np.ceil(finishers / threads)
    waits = np.maximum(steps * step.far_loads / np.maximum(step.far_loads, target.loads_in_flight), step.far_loads > 0)
    latency = passes * waits * target.latency + (passes * steps * instructions + finish_passes * finish) * target.stall
    latency = latency + target.barrier * (parted + np.float32(not work.leaf))
    busy = np.ceil(items / subgroup) * steps * np.maximum(instructions / target.issue, step.load_cycles)
    busy = busy + np.ceil(finishers / subgroup) * np.maximum(finish / target.issue, finish_loads)
    busy = busy + 16 * quads_moved / target.bandwidth

    share = np.ceil(rows / owned) * column_groups / target.cores
    resident = np.minimum(target.registers / (32 + 24 * m * n + 2 * step.loads), target.resident_threads)
    waves = np.maximum(np.ceil(share) / np.maximum(resident / threads, 1), 1)
    cycles = waves * latency + (np.ceil(share) + share * target.thrift) * busy
    unrolled = np.where(steps * step.loads <= 128, steps, 1)
    cycles = cycles + target.code * (unrolled * step.loads + m * n + each * work.epilogue.loads + parted * split)
    fits = (m <= owned) & (threads * (32 + 4 * m * n + np.minimum(2 * step.loads, 128)) <= target.registers)
    return _Estimates(
        tiles,
        np.where(fits, cycles, np.inf),
        passes * steps + finish_passes * split,
        np.maximum(items, finishers),
        results * split * parted,
    )


def _contraction_step(
    work: _Work, m: np.ndarray, n: np.ndarray, across: np.ndarray, down: np.ndarray, parts: np.ndarray, target: Target
) -> _Step:
    """A subgroup's threads span `across` tiles of columns, then `down` tiles of rows, then `parts` of the loop."""
    left, right = work.operands
    copies = np.where(work.rows_alike % m, m, 1)
    left_loads, right_loads = m * left.loads, 4 * n * copies * right.loads
    left_lines = np.minimum(np.ceil(target.subgroup / across), down) * np.ceil(parts / 8) * (not work.from_shared)
    right_lines = np.ceil(np.minimum(across, target.subgroup) / 8) * parts
    return _Step(
        16 * m * n + 4 * m * left.operations + 16 * n * copies * right.operations,
        left_loads + right_loads,
        left_loads * (not work.from_shared) + right_loads,
        left_loads * _load_cycles(left_lines, target) + right_loads * _load_cycles(right_lines, target),
    )


def _reduction_step(work: _Work, m: np.ndarray, adjacent: np.ndarray, target: Target) -> _Step:
    """`adjacent` threads in a row read adjacent quads. A stage with no loop counts as a reduction of one step."""
    effort = work.operands[0] if work.operands else Effort()
    loads = m * effort.loads - (m - 1) * (effort.loads > 1)  # A tile's rows share their weights.
    lines = target.subgroup / np.clip(adjacent, 2, 8) * (not work.from_shared)
    far_loads = loads * (not work.from_shared)
    return _Step(4 * m * (effort.operations + 1), loads, far_loads, loads * _load_cycles(lines, target))


def _load_cycles(lines: np.ndarray, target: Target) -> np.ndarray:
    return np.maximum(lines * target.line, target.least_load)
