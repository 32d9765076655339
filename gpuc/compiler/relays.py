"""Decides which runs of levels become relays: dispatches whose workgroups wait for each other between levels."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import inf

from gpuc.compiler.memory import SPARE_BYTES, Footprint, Steps
from gpuc.kernels.chain import Chain
from gpuc.kernels.formats import Formats
from gpuc.kernels.schedule import fit_one_shader
from gpuc.kernels.search import cycles_together
from gpuc.kernels.target import Target


def cut_into_relays(levels: Steps, target: Target, formats: Formats) -> Iterator[tuple[Steps, Target]]:
    """Runs of levels, each with the device as its kernels find it. A run of several levels is a relay."""
    footprint = Footprint(levels, formats)
    budget = max(footprint.peak, SPARE_BYTES)  # Within a relay, no memory is used twice.
    for way, run in groupby(zip(_ways(levels, target), levels, strict=True), key=lambda pair: pair[0]):
        parts: list[list[Sequence[Chain]]] = []
        for _, level in run:
            longer = [*parts[-1], level] if parts and way is not target else []
            chains = [chain for each in longer for chain in each]
            if longer and footprint.of(longer) <= budget and fit_one_shader(chains, relay=True):
                parts[-1] = longer
            else:
                parts.append([level])
        yield from ((part, way if len(part) > 1 else target) for part in parts)


def _ways(levels: Steps, target: Target) -> list[Target]:
    """For each level, whether it is in a relay and of what kind. Starting a relay costs a dispatch."""
    ways = target.ways()
    if len(ways) == 1 or len(levels) < 3:
        return [target] * len(levels)
    # The first dispatch zeroes the relays' counters, so it cannot be one. A path is a way and the path before it.
    best: list[tuple[float, tuple]] = [(0 if way is target else inf, (target, None)) for way in ways]
    for level in levels[1:]:
        least, before = min(best, key=lambda pair: pair[0])
        for n, way in enumerate(ways):
            starting = least + target.dispatch - way.dispatch
            cycles, path = best[n] if best[n][0] <= starting else (starting, before)
            fits = way is target or fit_one_shader(level, relay=True)
            best[n] = cycles + cycles_together(level, way) if fits else inf, (way, path)
    path, chosen = min(best, key=lambda pair: pair[0])[1], []
    while path:
        way, path = path
        chosen.append(way)
    return chosen[::-1]
