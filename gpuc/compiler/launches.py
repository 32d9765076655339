"""The last step of fusion: orders the chains, schedules them, and gathers their kernels into dispatches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from gpuc.compiler.memory import Footprint
from gpuc.ir import Tensor
from gpuc.kernels.cost import choose_schedule
from gpuc.kernels.kernel import Chain, Kernel, Launch
from gpuc.kernels.storage import Formats
from gpuc.kernels.target import Target

Levels = list[list[Chain]]

_MOST_KERNELS = 48
_MOST_DISTINCT = 8
_LARGEST = 512
"""Kernels in a launch, unlike ones among them, and primitives in those. Small shaders compile sooner, and in parallel."""
_SPARE_BYTES = 6 << 20
"""An arena this small is no reason to do without a faster order or a longer relay."""


def form_launches(chains: Sequence[Chain], target: Target, formats: Formats) -> list[Launch]:
    levels = in_levels(chains, formats)
    footprint = Footprint(levels, formats)
    launches = []
    for way, run in groupby(zip(_ways(levels, target), levels, strict=True), key=lambda pair: pair[0]):
        run_levels = [level for _, level in run]
        if way.relayed:
            for part in _parts(run_levels, footprint):
                launches += [_launch(part, way)] if len(part) > 1 else _side_by_side(part[0], target)
        else:
            launches += [launch for level in run_levels for launch in _side_by_side(level, target)]
    return launches


def one_launch_each(chains: Sequence[Chain], target: Target) -> list[Launch]:
    return [_launch([[chain]], target) for chain in chains]


def in_levels(chains: Sequence[Chain], formats: Formats) -> Levels:
    """Chains that are independent of each other side by side, as early or as late as can be, if memory allows."""
    makers = {x: n for n, chain in enumerate(chains) for stage in chain.stages for x in stage.members}
    needs = [{makers[x] for x in _reads(chain) if makers.get(x, n) != n} for n, chain in enumerate(chains)]
    early: list[int] = []
    for needed in needs:
        early.append(max((early[m] + 1 for m in needed), default=0))
    late = [max(early, default=0)] * len(chains)
    for n in reversed(range(len(chains))):
        for m in needs[n]:
            late[m] = min(late[m], late[n] - 1)
    # Failing those, only neighbours in the given order go together.
    given, first = [], 0
    for n, needed in enumerate(needs):
        first = n if max(needed, default=-1) >= first or n - first == 4 else first
        given.append(first)

    def arranged(numbers: Sequence[int]) -> Levels:
        levels = defaultdict(list)
        for number, chain in zip(numbers, chains, strict=True):
            levels[number].append(chain)
        return [levels[number] for number in sorted(levels)]

    orders = [arranged(numbers) for numbers in (early, late, given, range(len(chains)))]
    peaks = [Footprint(levels, formats).peak for levels in orders]
    return next(
        levels for levels, peak in zip(orders, peaks, strict=True) if peak <= max(1.25 * peaks[-1], _SPARE_BYTES)
    )


def _reads(chain: Chain) -> Iterator[Tensor]:
    return (x for stage in chain.stages for x in stage.reads)


def _cycles(level: Sequence[Chain], way: Target) -> float:
    return way.dispatch + sum(choose_schedule(chain, way)[1] - way.dispatch for chain in level)


def _ways(levels: Levels, target: Target) -> list[Target]:
    """For each level, whether it is in a relay and of what kind. Starting a relay costs a dispatch."""
    ways = target.ways()
    if len(ways) == 1 or len(levels) < 3:
        return [target] * len(levels)
    # The first dispatch zeroes the relays' counters, so it cannot be one. A path is a way and the path before it.
    best: list[tuple[float, tuple]] = [(0 if way is target else float("inf"), (target, None)) for way in ways]
    for level in levels[1:]:
        least, before = min(best, key=lambda pair: pair[0])
        for n, way in enumerate(ways):
            starting = least + target.dispatch - way.dispatch
            cycles, path = best[n] if best[n][0] <= starting else (starting, before)
            fits = not way.relayed or _fits(level)
            best[n] = cycles + _cycles(level, way) if fits else float("inf"), (way, path)
    path, chosen = min(best, key=lambda pair: pair[0])[1], []
    while path:
        way, path = path
        chosen.append(way)
    return chosen[::-1]


def _fits(chains: Sequence[Chain]) -> bool:
    """Whether one shader may hold them all."""
    sizes = {chain.fingerprint: sum(stage.size for stage in chain.stages) for chain in chains}
    return len(chains) <= _MOST_KERNELS and len(sizes) <= _MOST_DISTINCT and sum(sizes.values()) <= _LARGEST


def _parts(levels: Levels, footprint: Footprint) -> Iterator[Levels]:
    """Cuts a run of levels into relays. Within one, no memory is used twice."""
    budget = max(footprint.peak, _SPARE_BYTES)
    part: Levels = []
    for level in levels:
        longer = [*part, level]
        if part and (footprint.of(longer) > budget or not _fits([chain for level in longer for chain in level])):
            yield part
            longer = [level]
        part = longer
    yield part


def _side_by_side(level: Sequence[Chain], target: Target) -> list[Launch]:
    """Independent chains share a dispatch, and so a workgroup size, where that costs less than a dispatch of their own."""

    def best_way(chains: Sequence[Chain]) -> tuple[float, Target]:
        sizes = {choose_schedule(chain, target)[0].threads for chain in chains}
        ways = [replace(target, threads=n) for n in sorted(sizes)] if len(chains) > 1 else [target]
        return min(((_cycles(chains, way), way) for way in ways), key=lambda pair: pair[0])

    launches: list[list[Chain]] = []
    for chain in level:
        joined = [*launches[-1], chain] if launches else []
        if (
            joined
            and _fits(joined)
            and _groups(joined, target) <= min(16 * target.cores, target.limits.workgroup_count[0])
        ):
            if best_way(joined)[0] < best_way(launches[-1])[0] + best_way([chain])[0]:
                launches[-1] = joined
                continue
        launches.append([chain])
    return [_launch([chains], best_way(chains)[1]) for chains in launches]


def _groups(chains: Sequence[Chain], target: Target) -> int:
    return sum(kernel.groups for kernel in _launch([list(chains)], target).kernels)


def _launch(levels: Levels, way: Target) -> Launch:
    return Launch(tuple(tuple(Kernel(chain, choose_schedule(chain, way)[0]) for chain in level) for level in levels))
