"""Places the inputs, the outputs and the tensors that pass between kernels."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from gpuc import ir
from gpuc.artifact.records import ALIGNMENT, Range, Space
from gpuc.ir import Tensor
from gpuc.kernels.allocation import Lifetime, allocate
from gpuc.kernels.kernel import Kernel
from gpuc.kernels.storage import arena_bytes


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def lay_out(space: Space, sizes: Iterable[int]) -> tuple[list[Range], int]:
    """Ranges of at least these sizes, one after another, and the size of their buffer."""
    sizes = [aligned(size) for size in sizes]
    offsets = accumulate(sizes, initial=0)
    return [Range(space, offset, size) for offset, size in zip(offsets, sizes, strict=False)], sum(sizes)


def plan_arena(kernels: Sequence[Kernel]) -> tuple[dict[Tensor, Range], int]:
    made = {x: n for n, kernel in enumerate(kernels) for stage in kernel.chain.stages for x in stage.members}
    lifetimes = {
        x: Lifetime(aligned(arena_bytes(x)), made[x], n)
        for n, kernel in enumerate(kernels)
        for stage in kernel.chain.stages
        for x in stage.reads
        if not isinstance(x.op, ir.Input) and made[x] != n
    }
    offsets, size = allocate(lifetimes)
    return {x: Range(Space.ARENA, offsets[x], lifetime.size) for x, lifetime in lifetimes.items()}, size
