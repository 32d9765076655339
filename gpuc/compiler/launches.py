"""The last step of fusion: orders the chains, schedules them, and gathers their kernels into dispatches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gpuc.compiler.memory import SPARE_BYTES, Footprint, Steps
from gpuc.compiler.relays import cut_into_relays
from gpuc.kernels.chain import Chain
from gpuc.kernels.formats import Formats
from gpuc.kernels.schedule import Kernel, Launch, fit_one_shader
from gpuc.kernels.search import choose_schedule, cycles_together
from gpuc.kernels.target import Target


def form_launches(chains: Sequence[Chain], target: Target, formats: Formats) -> list[Launch]:
    launches = []
    for levels, way in cut_into_relays(_in_levels(chains, formats), target, formats):
        launches += [_launch(levels, way)] if len(levels) > 1 else _side_by_side(levels[0], target)
    return launches


def one_launch_each(chains: Sequence[Chain], target: Target) -> list[Launch]:
    return [_launch([[chain]], target) for chain in chains]


def _in_levels(chains: Sequence[Chain], formats: Formats) -> list[list[Chain]]:
    """Chains that are independent of each other side by side, as early or as late as can be, if memory allows."""
    makers = {x: n for n, chain in enumerate(chains) for x in chain.members}
    needs = [{makers[x] for x in chain.reads if makers.get(x, n) != n} for n, chain in enumerate(chains)]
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

    def arranged(numbers: Sequence[int]) -> list[list[Chain]]:
        levels = defaultdict(list)
        for number, chain in zip(numbers, chains, strict=True):
            levels[number].append(chain)
        return [levels[number] for number in sorted(levels)]

    orders = [arranged(numbers) for numbers in (early, late, given, range(len(chains)))]
    peaks = [Footprint(levels, formats).peak for levels in orders]
    return next(
        levels for levels, peak in zip(orders, peaks, strict=True) if peak <= max(1.25 * peaks[-1], SPARE_BYTES)
    )


def _side_by_side(level: Sequence[Chain], target: Target) -> list[Launch]:
    """Independent chains share a dispatch, and so a workgroup size, where that costs less than one each."""

    def best_way(chains: Sequence[Chain]) -> Target:
        sizes = sorted({choose_schedule(chain, target).schedule.threads for chain in chains})
        ways = [replace(target, threads=n) for n in sizes] if len(chains) > 1 else [target]
        return min(ways, key=lambda way: cycles_together(chains, way))

    def gains(chains: Sequence[Chain], chain: Chain) -> bool:
        joined = [*chains, chain]
        if not fit_one_shader(joined):
            return False
        way = best_way(joined)
        launch = _launch([joined], way)
        small = launch.groups <= min(16 * target.cores, target.limits.workgroup_count[0])
        apart = cycles_together(chains, best_way(chains)) + cycles_together([chain], target)
        return small and launch.labour <= target.burst and cycles_together(joined, way) < apart

    launches: list[list[Chain]] = []
    for chain in level:
        if launches and gains(launches[-1], chain):
            launches[-1].append(chain)
        else:
            launches.append([chain])
    return [_launch([chains], best_way(chains)) for chains in launches]


def _launch(levels: Steps, way: Target) -> Launch:
    return Launch(
        tuple(tuple(Kernel(chain, choose_schedule(chain, way).schedule) for chain in level) for level in levels)
    )
