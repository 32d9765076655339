"""The second step of fusion: links stages into chains, one for each kernel, wherever the cost model sees a gain."""

from collections.abc import Container, Sequence
from math import inf

from gpuc.errors import UnsupportedError
from gpuc.ir import Tensor
from gpuc.kernels.chain import Chain, Reach, Stage, rows_of
from gpuc.kernels.search import choose_schedule
from gpuc.kernels.target import Target

_LONGEST = 16
_LARGEST = 256
"""Stages and primitives in a chain. Drivers take more than twice as long to compile a shader of twice the length."""
_LOOK_BACK = 4


def form_chains(stages: Sequence[Stage], target: Target, apart: Container[Tensor] = ()) -> list[Chain]:
    """Each stage joins the chain that made its latest operand, or a later one beside which it can run, or none."""
    ways = target.ways()

    def cycles(chain: Chain) -> float:
        return min(choose_schedule(chain, way).cycles for way in ways)

    chains: list[Chain] = []
    owners: dict[Tensor, int] = {}
    for stage in stages:
        latest = max((owners.get(x, 0) for x in stage.reads), default=0)
        best, best_chain = len(chains), Chain((stage,))
        least = cycles(best_chain)
        if least == inf:
            raise UnsupportedError(f"{', '.join(map(repr, stage.origin))} needs a longer loop than a shader may run.")
        for n in dict.fromkeys([latest, *range(max(latest, len(chains) - _LOOK_BACK), len(chains))] if chains else []):
            reaches = [reach for x, reach in stage.reads.items() if owners.get(x) == n]
            longer = Chain((*chains[n].stages, stage))
            if _can_link(longer, reaches, apart):
                added = cycles(longer) - cycles(chains[n])
                if added < least:
                    best, best_chain, least = n, longer, added
        chains[best : best + 1] = [best_chain]
        owners |= dict.fromkeys(stage.members, best)
    return chains


def _can_link(chain: Chain, reaches: Sequence[Reach], apart: Container[Tensor]) -> bool:
    first, *_, last = chain.stages
    if len(chain.stages) > _LONGEST or sum(stage.size for stage in chain.stages) > _LARGEST:
        return False
    if rows_of(last.root) != chain.rows or first.root in apart or last.root in apart:
        return False
    return chain.rows == 1 or Reach.ANY not in reaches
