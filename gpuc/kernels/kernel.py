"""What one dispatch computes, and the schedule by which it does.

Kernels see every tensor as a matrix. Its last axis gives the columns (channels), four to a quad, and all the other
axes give the rows (pixels or tokens). A workgroup owns a few rows and takes them through a chain of stages, keeping
what passes between stages in shared memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from math import prod

from gpuc import ir
from gpuc.ir import Expr, Tensor
from gpuc.kernels.allocation import Lifetime, allocate


def rows_of(x: Tensor) -> int:
    return prod(x.shape[:-1])


def columns_of(x: Tensor) -> int:
    return x.shape[-1] if x.shape else 1


def quads_of(x: Tensor) -> int:
    return -(-columns_of(x) // 4)


class Reach(IntEnum):
    """Which elements of a tensor it takes to compute one element of another."""

    ELEMENT = 0
    ROW = 1
    ANY = 2


@dataclass(frozen=True)
class Export:
    """A tensor's elements go to `position`, written in the tensor's axes, of the graph's result number `result`."""

    result: int
    position: Expr


@dataclass(frozen=True)
class Effort:
    """What evaluating an expression takes for each quad."""

    loads: int = 0
    operations: int = 0

    def __add__(self, other: "Effort") -> "Effort":
        return Effort(self.loads + other.loads, self.operations + other.operations)


@dataclass(frozen=True)
class Loop:
    """The axes that a reduction or contraction runs over, by their lengths."""

    outer: tuple[int, ...] = ()
    columns: int = 0
    """The length of the operand's last axis, if the loop runs over it. It goes a quad at a time."""

    @property
    def splits_columns(self) -> bool:
        """Threads that share the loop divide either its columns or its outer axes, whichever are more."""
        return self.columns // 4 >= prod(self.outer)


@dataclass(frozen=True, eq=False)
class Stage:
    """Tensors of one size that a thread computes together: a root, then the pointwise maps that follow from it.

    All that lies between them and `reads` is evaluated in place.
    """

    members: tuple[Tensor, ...]
    reads: Mapping[Tensor, Reach]
    """The inputs, and the members of earlier stages, that it loads."""
    exports: tuple[tuple[Tensor, Export], ...]
    operands: tuple[Effort, ...]
    """For each operand of a root that has a loop."""
    epilogue: Effort
    size: int
    """How many primitives it evaluates."""
    origin: tuple[str, ...]

    @property
    def root(self) -> Tensor:
        return self.members[0]

    @cached_property
    def loop(self) -> Loop:
        root = self.root
        if isinstance(root.op, ir.Contract):
            *outer, columns = root.inputs[0].shape[root.rank - 1 :]
            return Loop(tuple(outer), columns)
        if isinstance(root.op, ir.Reduce):
            lengths = [root.inputs[0].shape[axis] for axis in root.op.axes]
            return Loop(tuple(lengths[:-1]), lengths[-1]) if root.rank - 1 in root.op.axes else Loop(tuple(lengths))
        return Loop()

    @property
    def flops(self) -> int:
        steps = prod(self.loop.outer) * (self.loop.columns or 1)
        each = 2 if isinstance(self.root.op, ir.Contract) else sum(1 + effort.operations for effort in self.operands)
        return self.root.size * (steps * each + self.epilogue.operations)


@dataclass(frozen=True, eq=False)
class Chain:
    """Stages with the same number of rows, none of which reads another's row."""

    stages: tuple[Stage, ...]

    @property
    def rows(self) -> int:
        return rows_of(self.stages[0].root)

    @property
    def origin(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for stage in self.stages for name in stage.origin))

    @cached_property
    def shared(self) -> dict[Tensor, Lifetime]:
        """What one stage leaves for a later one, with the quads that a row of it takes."""
        last = {x: n for n, stage in enumerate(self.stages) for x in stage.reads}
        # An odd pitch puts the same column of neighbouring rows in different banks.
        return {
            x: Lifetime(quads_of(x) | (self.rows > 1), n, last[x])
            for n, stage in enumerate(self.stages)
            for x in stage.members
            if x in last
        }

    @cached_property
    def shared_plan(self) -> tuple[dict[Tensor, int], int]:
        """Each shared tensor's offset, and their total size, in quads for each row of a workgroup."""
        return allocate(self.shared)

    def is_leaf(self, stage: Stage) -> bool:
        return self.shared.keys().isdisjoint(stage.members)


@dataclass(frozen=True)
class Tile:
    """A thread computes `rows` by `quads` results, over one of `split` interleaved parts of the loop."""

    rows: int = 1
    quads: int = 1
    split: int = 1


@dataclass(frozen=True)
class Schedule:
    threads: int
    rows: int
    """How many rows a workgroup owns."""
    column_groups: int
    """How many workgroups own the same rows. They divide the leaf stages' columns, and each repeats the others."""
    tiles: tuple[Tile, ...]
    """One for each stage."""


@dataclass(frozen=True, eq=False)
class Kernel:
    chain: Chain
    schedule: Schedule

    @property
    def groups(self) -> int:
        return -(-self.chain.rows // self.schedule.rows) * self.schedule.column_groups
