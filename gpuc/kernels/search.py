"""Picks a chain's schedule by the cost model."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuc.kernels.candidates import Job, grid_for, job_of
from gpuc.kernels.chain import Chain
from gpuc.kernels.cost import estimate, groups_in
from gpuc.kernels.schedule import Schedule, group_labour
from gpuc.kernels.target import Target

_MOST_STEPS = 8192
"""Of all one thread's loops together. llvmpipe silently ends them at 65,535."""


class Choice(NamedTuple):
    schedule: Schedule
    cycles: float
    """With the dispatch. They are infinite if the chain does not fit the target."""


def choose_schedule(chain: Chain, target: Target) -> Choice:
    return _choose(job_of(chain), target)


def cycles_together(chains: Sequence[Chain], target: Target) -> float:
    """For independent chains in one dispatch."""
    return target.dispatch + sum(choose_schedule(chain, target).cycles - target.dispatch for chain in chains)


def draw_schedules(chain: Chain, target: Target, rng: np.random.Generator) -> Iterator[Schedule]:
    """Without end, the schedules that would be best if each estimate were somewhat off."""
    while True:
        schedule, cycles = _search(job_of(chain), target, rng)
        if cycles == np.inf:
            return
        yield schedule


@lru_cache(maxsize=4096)
def _choose(job: Job, target: Target) -> Choice:
    return _search(job, target)


def _search(job: Job, target: Target, rng: np.random.Generator | None = None) -> Choice:
    def doubted(cycles: np.ndarray) -> np.ndarray:
        return cycles * rng.lognormal(0, 0.25, cycles.shape[-1:]) if rng else cycles

    grid = grid_for(job, target)
    room = target.limits.shared_bytes // 16 - job.shared_quads * np.reshape(grid.rows, (-1, 1, 1))
    shape = len(grid.rows), len(grid.threads)
    cycles, steps, choices = np.zeros(shape), np.zeros(shape), []
    for work in job.works:
        estimates = estimate(work, grid, target)
        fitting = np.where(estimates.scratch_quads <= room, doubted(estimates.cycles), np.inf)
        best = fitting.argmin(axis=-1, keepdims=True)
        cycles += np.take_along_axis(fitting, best, -1)[..., 0]
        steps += np.take_along_axis(estimates.steps, best, -1)[..., 0]
        choices.append((estimates, best))
    cycles += np.ceil(groups_in(grid)[..., 0] / target.cores) * target.launch
    cycles[steps > _MOST_STEPS] = np.inf
    # A dispatch can be cut between workgroups, but not within one.
    cycles[group_labour(job.labour, np.array(grid.rows), np.array(grid.column_groups)) > target.burst] = np.inf

    s, t = np.unravel_index(doubted(cycles.ravel()).argmin(), shape)
    tiles = tuple(estimates.tiles[best[s, t, 0]] for estimates, best in choices)
    items = max(int(estimates.items[s, t, best[s, t, 0]]) for estimates, best in choices)
    threads = target.threads or min(grid.threads[t], -(-items // target.subgroup) * target.subgroup)
    total = cycles[s, t] + target.dispatch + 4 * job.traffic / target.traffic
    return Choice(Schedule(threads, grid.rows[s], grid.column_groups[s], tiles), total)
