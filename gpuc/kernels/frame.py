"""What all the parts of a stage's code need: where each thread works, and how it reaches values and sums."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from gpuc import ir
from gpuc.ir import Expr, Index, Tensor
from gpuc.ir.index import variable
from gpuc.kernels.chain import Stage, columns_of, quads_of
from gpuc.kernels.expression import Evaluator, call_pointwise
from gpuc.kernels.schedule import Kernel, Tile
from gpuc.kernels.storage import Storage
from gpuc.kernels.writer import LANE, Value, Writer, literal


@dataclass(frozen=True)
class Place:
    """A row or a quad that a thread computes. The last workgroup's may lie past the end."""

    local: Expr
    """Counted within the workgroup."""
    wanted: Expr
    """Counted within the band of rows, or within the row."""
    safe: Expr
    """Counted within the tensor: the wanted one if that exists, and else one that does."""


Sums = dict[tuple[Place, Place], Value]


class Frame:
    def __init__(
        self, kernel: Kernel, stage: Stage, tile: Tile, writer: Writer, storage: Storage, mediump: Container[Tensor]
    ) -> None:
        self.chain, self.schedule, self.stage, self.root = kernel.chain, kernel.schedule, stage, stage.root
        self.tile, self.writer, self.storage, self._mediump = tile, writer, storage, mediump
        row_group, self.column_group = divmod(variable("group", kernel.groups), self.schedule.column_groups)
        self._band, self._row_group = divmod(row_group, -(-self.chain.band // self.schedule.rows))
        self.leaf = self.chain.is_leaf(stage)
        sharers = self.schedule.column_groups if self.leaf else 1
        self.width = -(-quads_of(self.root) // (tile.quads * sharers)) * tile.quads
        """How many quads of each row the workgroup computes."""
        self.free_scratch = self.chain.shared_plan[1] * self.schedule.rows
        """Where the shared memory starts that the stage has to itself."""
        self.reduction = self.root.op if isinstance(self.root.op, ir.Reduce) else ir.Reduce("add", ())

    @contextmanager
    def items(self, count: int) -> Iterator[Expr]:
        """Share `count` pieces of work among the workgroup's threads."""
        threads = self.schedule.threads
        if count > threads:
            with self.writer.block(f"for (int item = thread; item < {count}; item += {threads})"):
                yield variable("item", count)
        else:
            with self.writer.block(f"if (thread < {count})") if count < threads else self.writer.apart():
                yield variable("thread", count)

    def row(self, tile: Expr, size: int = 1, n: int = 0) -> Place:
        """Row `n` of the workgroup's tile number `tile`, where each has `size` rows."""
        band = self.chain.band
        number = self._row_group * (self.schedule.rows // size) + tile
        # Clamping whole tiles keeps their rows adjacent, so that they share index arithmetic and loads.
        safe = (number * size + n).clamp(0, band - 1) if band % size else number.clamp(0, band // size - 1) * size + n
        return Place(tile * size + n, number * size + n, self._band * band + safe)

    def quad(self, local: Expr) -> Place:
        wanted = local + self.column_group * self.width if self.leaf else local
        return Place(local, wanted, wanted.clamp(0, quads_of(self.root) - 1))

    def tile_quads(self, first: Expr) -> list[Place]:
        """A thread's quads lie apart, so that neighbouring threads have neighbouring ones."""
        return [self.quad(first + n * (self.width // self.tile.quads)) for n in range(self.tile.quads)]

    def index(self, x: Tensor, row: Place, quad: Place) -> Index:
        column = quad.safe * 4 + LANE if columns_of(x) > 1 else Expr()
        return (*ir.unflatten(row.safe, x.shape[:-1]), column) if x.rank else ()

    def shared_row(self, x: Tensor, row: Place) -> Expr | None:
        if x not in self.chain.shared:
            return None
        return row.local * self.chain.shared[x].size + self.chain.shared_plan[0][x] * self.schedule.rows

    def evaluator(self, row: Place) -> Evaluator:
        return Evaluator(self.writer, self.storage, self.stage.reads, lambda x: self.shared_row(x, row), self._mediump)

    def accumulator(self, wide: bool) -> Value:
        dtype = self.root.dtype
        identity = Value(literal(self.reduction.identity(dtype), dtype), dtype)
        return self.writer.variable("sum", Value(identity.widened(wide), dtype, wide))

    def new_sums(self, rows: Sequence[Place], quads: Sequence[Place], wide: bool) -> Sums:
        """Quad by quad: in that order a step needs only one quad's right operands in registers at once."""
        return {(row, quad): self.accumulator(wide) for quad in quads for row in rows}

    def combine(self, total: Value, value: Value) -> None:
        combined = call_pointwise(self.writer, self.reduction.function, [total, value], total.dtype)
        self.writer.line(f"{total.code} = {combined};")

    def add_products(self, total: Value, left: Value, rights: Sequence[Value]) -> None:
        products = " + ".join(f"{left.lane(lane).code} * {right.code}" for lane, right in enumerate(rights))
        self.writer.line(f"{total.code} = {total.code} + {products};")
