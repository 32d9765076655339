"""Places the inputs, the outputs and the tensors that pass between kernels."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from gpuc.artifact.records import ALIGNMENT, Range, Space
from gpuc.ir import Tensor
from gpuc.kernels.allocation import Lifetime, allocate
from gpuc.kernels.chain import Chain
from gpuc.kernels.formats import Formats

SPARE_BYTES = 6 << 20
"""An arena this small is no reason to do without a faster order or a longer relay."""

Steps = Sequence[Sequence[Chain]]
"""The chains of a step may run at the same time, so their tensors share no memory."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def lay_out(space: Space, sizes: Iterable[int]) -> tuple[list[Range], int]:
    """Ranges of at least these sizes, one after another, and the size of their buffer."""
    sizes = [aligned(size) for size in sizes]
    offsets = accumulate(sizes, initial=0)
    return [Range(space, offset, size) for offset, size in zip(offsets, sizes, strict=False)], sum(sizes)


def lifetimes_in(steps: Steps, formats: Formats) -> dict[Tensor, Lifetime]:
    """Of the tensors that pass between kernels."""
    chains = [(n, chain) for n, step in enumerate(steps) for chain in step]
    made = {x: (n, chain) for n, chain in chains for x in chain.members}
    return {
        x: Lifetime(aligned(formats.bytes_of(x)), made[x][0], n)
        for n, chain in chains
        for x in chain.reads
        if x in made and made[x][1] is not chain
    }


def plan_arena(lifetimes: Mapping[Tensor, Lifetime]) -> tuple[dict[Tensor, Range], int]:
    offsets, size = allocate(lifetimes)
    return {x: Range(Space.ARENA, offsets[x], lifetime.size) for x, lifetime in lifetimes.items()}, size


class Footprint:
    """How many bytes would be alive if some consecutive steps were one."""

    def __init__(self, steps: Steps, formats: Formats) -> None:
        self._numbers = {chains[0]: n for n, chains in enumerate(steps)}
        born, dead = [0] * len(steps), [0] * (len(steps) + 1)
        for lifetime in lifetimes_in(steps, formats).values():
            born[lifetime.first] += lifetime.size
            dead[lifetime.last + 1] += lifetime.size
        self._born, self._dead = list(accumulate(born)), list(accumulate(dead))
        self.peak = max((self.of([step]) for step in steps), default=0)

    def of(self, steps: Steps) -> int:
        return self._born[self._numbers[steps[-1][0]]] - self._dead[self._numbers[steps[0][0]]]
