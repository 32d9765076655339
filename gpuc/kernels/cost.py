"""The cost model, which picks a chain's schedule.

A stage takes as long as the slowest of three things: one thread's chain of dependent loads, the instructions that a
core must issue, and the bytes that must reach it. Every candidate is estimated at once, in arrays whose axes are the
workgroup's rows, its column groups, its threads and the stage's tile.
"""

from dataclasses import dataclass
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


@lru_cache(maxsize=512)
def _estimate(rows: int, work: _Work, grid: _Grid, target: Target) -> _Estimates:
    tiles, loop, subgroup = _candidates(work, target), work.loop, target.subgroup
    owned, column_groups, threads, _ = (
        axis.astype(float) for axis in np.ix_(grid.rows, grid.column_groups, grid.threads, [0])
    )
    m, n, split = np.array([(tile.rows, tile.quads, tile.split) for tile in tiles], float).T

    across = np.ceil(work.quads / (n * (column_groups if work.leaf else np.ones_like(column_groups))))
    down = np.ceil(owned / m)
    items, results = across * down * split, across * n * owned
    outer, inner = prod(loop.outer), max(-(-loop.columns // 4), 1)
    steps = outer * np.ceil(inner / split) if loop.splits_columns else np.ceil(outer / split) * inner

    # One step of the loop: its loads, the cache lines that a subgroup's loads touch, and its arithmetic.
    left = work.operands[0] if work.operands else Effort()
    if len(work.operands) == 2:
        right = work.operands[1]
        copies = np.where(work.rows_alike % m, m, 1)
        left_loads, right_loads = m * left.loads, 4 * n * copies * right.loads
        left_lines = np.minimum(np.ceil(subgroup / across), down) / (8 if work.from_shared else 1)
        right_lines = np.ceil(np.minimum(across, subgroup) / 8) * np.clip(subgroup / (across * down), 1, split)
        load_cycles = left_loads * np.maximum(left_lines * target.load, target.least_load)
        load_cycles = load_cycles + right_loads * np.maximum(right_lines * target.load, target.least_load)
        arithmetic = 16 * m * n + 4 * m * left.operations + 16 * n * copies * right.operations
        loads, far_loads = left_loads + right_loads, right_loads + left_loads * (not work.from_shared)
        batches = np.ceil(owned / work.rows_alike) if work.rows_alike else 1
        traffic = 16 * inner * (outer * 4 * across * n * batches + owned * outer**0.5 * (not work.from_shared))
    else:
        loads = m * left.loads - (m - 1) * (left.loads > 1)
        far_loads = loads * (not work.from_shared)
        lines = subgroup / np.clip(across * (split if loop.columns or rows == 1 else 1), 2, 8)
        load_cycles = loads * np.maximum(lines * target.load, target.least_load)
        arithmetic = 4 * m * (left.operations + 1)
        traffic = 16 * results * inner * (outer if outer > 49 else outer**0.5) * (not work.from_shared)
    instructions = arithmetic + 3 * loads + 4

    # After the loop: the parts are added up, and then comes the epilogue.
    finishers = np.where(split > 1, results, items)
    each = np.where(split > 1, 1, m * n)
    finish = (
        each * (4 * work.epilogue.operations + 6 * work.epilogue.loads + 8) + 20 * m + (split > 1) * (6 * split + 20)
    )
    finish_loads = (each * (work.epilogue.loads + 1) + (split > 1) * 2 * split) * max(
        subgroup / 8 * target.load, target.least_load
    )
    traffic = traffic + 16 * results * (work.leaf + (work.epilogue.loads > 1))

    passes, finish_passes = np.ceil(items / threads), np.ceil(finishers / threads)
    waits = np.ceil(steps * far_loads / np.maximum(far_loads, target.loads_in_flight))
    latency = passes * (waits * target.latency + steps * instructions)
    latency = latency + finish_passes * (finish + target.latency * (work.epilogue.loads > 0))
    barriers = target.barrier * ((split > 1) * 1.0 + (not work.leaf))
    issue = np.ceil(items / subgroup) * steps * np.maximum(instructions / target.issue, load_cycles)
    issue = issue + np.ceil(finishers / subgroup) * np.maximum(finish / target.issue, finish_loads)

    per_core = np.ceil(np.ceil(rows / owned) * column_groups / target.cores)
    registers = 32 + 4 * m * n + 2 * loads
    waves = np.ceil(per_core / np.maximum(target.registers // (threads * np.maximum(registers, 48)), 1))
    cycles = np.sqrt((waves * (latency + barriers)) ** 2 + per_core**2 * (issue**2 + (traffic / target.bandwidth) ** 2))
    cycles = np.where((m <= owned) & (threads * registers <= target.registers), cycles, np.inf)
    return _Estimates(
        tiles,
        cycles.astype(np.float32),
        (passes * steps + finish_passes * split).astype(np.float32),
        np.maximum(items, finishers),
        results * split * (split > 1),
    )
