"""What a kernel computes: a chain of stages.

Kernels see every tensor as a matrix. Its last axis gives the columns (channels), four to a quad, and all the other
axes give the rows (pixels or tokens). A workgroup owns a few rows and takes them through a chain of stages, keeping
what passes between stages in shared memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from hashlib import sha256
from math import gcd, prod

from gpuc import ir
from gpuc.ir import Expr, Tensor
from gpuc.kernels.allocation import Lifetime, allocate

_WIDEST_WINDOW = 7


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
    slide: int = 0
    """If the last of `outer` is a window, how far it moves from one row to the next, so that rows can share loads."""
    line: int = 1
    """And for how many rows on end it does so."""

    @property
    def length(self) -> int:
        return prod(self.outer) * (self.columns or 1)

    def slides(self, rows: int) -> bool:
        """Whether a tile of so many rows takes a line of the window in each step."""
        return self.slide > 0 and rows > 1 and self.line % rows == 0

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
    def fused(self) -> list[Tensor]:
        """All that it computes, in place or not."""
        found: dict[Tensor, None] = {}
        pending = list(self.members)
        while pending:
            if (x := pending.pop()) not in found and x not in self.reads and x.inputs:
                found[x] = None
                pending += x.inputs
        return list(found)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for stages that do the same to different data."""
        numbers = {x: n for n, x in enumerate(self.fused)}

        def operand(x: Tensor) -> object:
            return numbers.get(x, (x, x.op.array.item() if isinstance(x.op, ir.Constant) and x.size == 1 else None))

        def described(x: Tensor) -> object:
            return x, [operand(y) if y in numbers or not y.inputs else y.shape for y in x.inputs]

        return repr([described(x) for x in self.fused])

    @cached_property
    def loop(self) -> Loop:
        root = self.root
        if isinstance(root.op, ir.Contract):
            *outer, columns = root.inputs[0].shape[root.rank - 1 :]
            return Loop(tuple(outer), columns)
        if isinstance(root.op, ir.Reduce):
            lengths = [root.inputs[0].shape[axis] for axis in root.op.axes]
            if root.rank - 1 in root.op.axes:
                return Loop(tuple(lengths[:-1]), lengths[-1])
            return Loop(tuple(lengths), 0, *self._sliding(root.op.axes[-1]))
        return Loop()

    @cached_property
    def rows_alike(self) -> int:
        """For a contraction, how many consecutive rows meet the same right operand: 0 if all do."""
        root = self.root
        if not isinstance(root.op, ir.Contract):
            return 0
        varying = [axis for axis in range(root.rank - 1) if root.inputs[1].shape[axis] > 1]
        return prod(root.shape[varying[-1] + 1 : -1]) if varying else 0

    @property
    def flops(self) -> int:
        each = 2 if isinstance(self.root.op, ir.Contract) else sum(1 + effort.operations for effort in self.operands)
        return self.root.size * (self.loop.length * each + self.epilogue.operations)

    @cached_property
    def labour(self) -> int:
        """Its FLOPs and its bytes, each of which takes a small GPU about as long."""
        weights = self.root.inputs[1:] if isinstance(self.root.op, ir.Contract) else ()
        read = sum(min(x.size, self.root.size * self.loop.length) for x in {*self.reads, *weights})
        return self.flops + 4 * (read + self.root.size)

    def _sliding(self, tap: int) -> tuple[int, int]:
        x, shape = self.root.inputs[0], self.root.shape
        while isinstance(x.op, ir.Map) and x not in self.reads:
            x = x.inputs[0]
        along = max((axis for axis, n in enumerate(shape[:-1]) if n > 1), default=0)
        for expr in x.op.index if isinstance(x.op, ir.View) and x not in self.reads else ():
            steps = {atom.text: step for atom, step in expr.terms}
            slide, spare = divmod(steps.get(f"i{along}", 0), steps.get(f"i{tap}", 1))
            if f"i{tap}" in steps and not spare and 0 < slide < x.shape[tap] <= _WIDEST_WINDOW:
                return slide, shape[along]
        return 0, 1


@dataclass(frozen=True, eq=False)
class Chain:
    """Stages with the same number of rows, none of which reads another's row."""

    stages: tuple[Stage, ...]

    @property
    def rows(self) -> int:
        return rows_of(self.stages[0].root)

    @cached_property
    def band(self) -> int:
        """A workgroup's rows lie within one band of this many, such as an attention head's, and share its operands."""
        band = gcd(self.rows, *(stage.rows_alike for stage in self.stages))
        return band if band >= 8 else self.rows

    @property
    def members(self) -> list[Tensor]:
        return [x for stage in self.stages for x in stage.members]

    @property
    def reads(self) -> list[Tensor]:
        return [x for stage in self.stages for x in stage.reads]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for chains that any schedule suits alike."""
        links = [(lifetime.first, lifetime.last) for lifetime in self.shared.values()]
        parts = links, [(stage.fingerprint, [x in self.shared for x in stage.reads]) for stage in self.stages]
        return sha256(repr(parts).encode()).hexdigest()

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

    @cached_property
    def labour(self) -> tuple[float, float]:
        """A row's: what each workgroup that has the row repeats, and what they divide."""
        divided = sum(stage.labour for stage in self.stages if self.is_leaf(stage))
        return (sum(stage.labour for stage in self.stages) - divided) / self.rows, divided / self.rows

    def is_leaf(self, stage: Stage) -> bool:
        return self.shared.keys().isdisjoint(stage.members)
