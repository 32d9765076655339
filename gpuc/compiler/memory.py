"""Places the inputs, the outputs and the tensors that pass between kernels."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from gpuc.artifact.records import ALIGNMENT, Range, Space
from gpuc.ir import Tensor
from gpuc.kernels.allocation import Lifetime, allocate
from gpuc.kernels.kernel import Chain
from gpuc.kernels.storage import Formats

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
    stages = [(n, chain, stage) for n, chains in enumerate(steps) for chain in chains for stage in chain.stages]
    made = {x: (n, chain) for n, chain, stage in stages for x in stage.members}
    return {
        x: Lifetime(aligned(formats.bytes_of(x)), made[x][0], n)
        for n, chain, stage in stages
        for x in stage.reads
        if x in made and made[x][1] is not chain
    }


def plan_arena(lifetimes: Mapping[Tensor, Lifetime]) -> tuple[dict[Tensor, Range], int]:
    offsets, size = allocate(lifetimes)
    return {x: Range(Space.ARENA, offsets[x], lifetime.size) for x, lifetime in lifetimes.items()}, size


def peak_bytes(steps: Steps, formats: Formats) -> int:
    """The most that are alive at once."""
    changes = [0] * (len(steps) + 1)
    for lifetime in lifetimes_in(steps, formats).values():
        changes[lifetime.first] += lifetime.size
        changes[lifetime.last + 1] -= lifetime.size
    return max(accumulate(changes))
