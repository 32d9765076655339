"""Generates the body of a kernel's shader: for each stage, its tiles, its loop, and its epilogue with its stores."""

from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import prod

from gpuc import ir
from gpuc.artifact.records import Range, Space
from gpuc.ir import Expr, Index, Tensor
from gpuc.ir.index import variable
from gpuc.kernels.allocation import Hazards
from gpuc.kernels.expression import Evaluator, broadcast_index, call_pointwise
from gpuc.kernels.kernel import Kernel, Stage, Tile, columns_of, quads_of
from gpuc.kernels.storage import Accessor, Storage
from gpuc.kernels.writer import LANE, Value, Writer, literal


@dataclass(frozen=True)
class Body:
    """A shader but for its bindings. Its lines use the ints `group` and `thread`, and the shared array `scratch`."""

    lines: tuple[str, ...]
    functions: tuple[str, ...]
    accessors: tuple[Accessor, ...]
    shared_quads: int


def generate(kernel: Kernel, in_arena: Container[Tensor]) -> Body:
    """`in_arena` holds the tensors that other kernels read."""
    writer = Writer()
    storage, hazards = Storage(writer), Hazards()
    stages = [
        _StageWriter(kernel, stage, tile, in_arena, writer, storage, hazards)
        for stage, tile in zip(kernel.chain.stages, kernel.schedule.tiles, strict=True)
    ]
    for stage in stages:
        stage.write()
    shared_quads = max(stage.partial_sums.end for stage in stages)
    return Body(tuple(writer.lines), tuple(writer.functions), tuple(storage.accessors.values()), shared_quads)


@dataclass(frozen=True)
class _Place:
    """A row or a quad that a thread computes. The last workgroup's may lie past the tensor's end."""

    local: Expr
    """Counted within the workgroup."""
    wanted: Expr
    """Counted within the tensor."""
    safe: Expr
    """`wanted` if that exists, and else one that does."""


_Sums = dict[tuple[_Place, _Place], Value]


class _StageWriter:
    def __init__(
        self,
        kernel: Kernel,
        stage: Stage,
        tile: Tile,
        in_arena: Container[Tensor],
        writer: Writer,
        storage: Storage,
        hazards: Hazards,
    ) -> None:
        self.chain, self.schedule, self.stage, self.root, self.tile = (
            kernel.chain,
            kernel.schedule,
            stage,
            stage.root,
            tile,
        )
        self.in_arena, self.writer, self.storage, self.hazards = in_arena, writer, storage, hazards
        self.row_group, self.column_group = divmod(variable("group", kernel.groups), self.schedule.column_groups)
        self.leaf = self.chain.is_leaf(stage)
        self.width = (
            -(-quads_of(self.root) // (tile.quads * (self.schedule.column_groups if self.leaf else 1))) * tile.quads
        )
        """How many quads of each row the workgroup computes."""
        rows = self.schedule.rows
        parts = tile.split * rows * self.width if tile.split > 1 else 0
        self.partial_sums = Range(Space.ARENA, self.chain.shared_plan[1] * rows, parts)

    def write(self) -> None:
        tile, rows, sums_at = self.tile, self.schedule.rows, self.partial_sums.offset
        reads, writes = self._shared_ranges(self.stage.reads), self._shared_ranges(self.stage.members)
        kind = type(self.root.op).__name__
        self.writer.line(
            f"// {kind} {list(self.root.shape)}: {tile.rows} x {tile.quads} quads a thread, split {tile.split}"
        )

        self._synchronise(reads, writes if tile.split == 1 else [self.partial_sums])
        counts = {"part": tile.split, "row": rows // tile.rows, "quad": self.width // tile.quads}
        if isinstance(self.root.op, ir.Reduce):
            # Neighbouring threads should read neighbouring addresses, which here are in the same row.
            counts = {name: counts[name] for name in ("row", "part", "quad")}
        with self._items(prod(counts.values())) as item:
            at = dict(zip(counts, ir.unflatten(item, list(counts.values())), strict=True))
            tile_rows = [self._row(at["row"], tile.rows, n) for n in range(tile.rows)]
            tile_quads = [self._quad(at["quad"] + n * counts["quad"]) for n in range(tile.quads)]
            sums = self._accumulate(tile_rows, tile_quads, at["part"])
            if tile.split == 1:
                self._finish([(row, quad) for row in tile_rows for quad in tile_quads], sums)
                return
            for (row, quad), value in sums.items():
                self.storage.store_shared((at["part"] * rows + row.local) * self.width + quad.local + sums_at, value)

        self._synchronise([*reads, self.partial_sums], writes)
        with self._items(rows * self.width) as item:
            element = self._row(item // self.width, 1, 0), self._quad(item % self.width)
            total = self._accumulator(wide=True)
            with self.writer.loop("part", tile.split) as part:
                self._combine(total, self.storage.load_shared(part * (rows * self.width) + item + sums_at, total.dtype))
            self._finish([element], {element: total if columns_of(self.root) > 1 else total.lane(0)})

    # Where each thread works.

    @contextmanager
    def _items(self, count: int) -> Iterator[Expr]:
        """Share `count` pieces of work among the workgroup's threads."""
        threads = self.schedule.threads
        if count > threads:
            with self.writer.block(f"for (int item = thread; item < {count}; item += {threads})"):
                yield variable("item", count)
        else:
            with self.writer.block(f"if (thread < {count})" if count < threads else ""):
                yield variable("thread", count)

    def _row(self, tile: Expr, size: int, n: int) -> _Place:
        rows = self.chain.rows
        number = self.row_group * (self.schedule.rows // size) + tile
        # Clamping whole tiles keeps their rows adjacent, so that they share index arithmetic and loads.
        safe = (number * size + n).clamp(0, rows - 1) if rows % size else number.clamp(0, rows // size - 1) * size + n
        return _Place(tile * size + n, number * size + n, safe)

    def _quad(self, local: Expr) -> _Place:
        wanted = local + self.column_group * self.width if self.leaf else local
        return _Place(local, wanted, wanted.clamp(0, quads_of(self.root) - 1))

    def _index(self, x: Tensor, row: _Place, quad: _Place) -> Index:
        column = quad.safe * 4 + LANE if columns_of(x) > 1 else Expr()
        return (*ir.unflatten(row.safe, x.shape[:-1]), column) if x.rank else ()

    # Shared memory.

    def _shared_row(self, x: Tensor, row: _Place) -> Expr | None:
        if x not in self.chain.shared:
            return None
        return row.local * self.chain.shared[x].size + self.chain.shared_plan[0][x] * self.schedule.rows

    def _shared_ranges(self, tensors: Container[Tensor]) -> list[Range]:
        offsets, rows = self.chain.shared_plan[0], self.schedule.rows
        return [
            Range(Space.ARENA, offsets[x] * rows, life.size * rows)
            for x, life in self.chain.shared.items()
            if x in tensors
        ]

    def _synchronise(self, reads: list[Range], writes: list[Range]) -> None:
        if self.hazards.need_barrier(reads, writes):
            self.writer.line("memoryBarrierShared();")
            self.writer.line("barrier();")

    def _evaluator(self, row: _Place) -> Evaluator:
        return Evaluator(self.writer, self.storage, self.stage.reads, lambda x: self._shared_row(x, row))

    # The loop.

    def _accumulate(self, rows: Sequence[_Place], quads: Sequence[_Place], part: Expr) -> _Sums:
        op, loop = self.root.op, self.stage.loop
        if not isinstance(op, ir.Contract | ir.Reduce):
            return {}
        across = isinstance(op, ir.Reduce) and loop.columns > 0
        wide = loop.columns >= 4 if across else columns_of(self.root) > 1
        sums = {(row, quad): self._accumulator(wide) for row in rows for quad in quads}
        step = self._multiply if isinstance(op, ir.Contract) else self._reduce
        whole, tail = divmod(loop.columns, 4)
        with ExitStack() as loops:
            if self.tile.split > 1 and not loop.splits_columns:
                outer = ir.unflatten(loops.enter_context(self._split_loop(prod(loop.outer), part)), loop.outer)
            else:
                outer = tuple(loops.enter_context(self.writer.loop("tap", n)) for n in loop.outer)
            shares = self.tile.split > 1 and loop.splits_columns
            if whole:
                with self._split_loop(whole, part) if shares else self.writer.loop("k", whole) as k:
                    step(sums, outer, k * 4 + LANE)
            # The last, partial quad goes element by element, since its padding may hold anything.
            with self.writer.when(*(self.writer.below(part, 1) if tail and shares else ())):
                for column in range(whole * 4, loop.columns):
                    step(sums, outer, Expr(constant=column))
            if not loop.columns:
                step(sums, outer, None)
        if across and wide:
            for element, lanes in sums.items():
                sums[element] = self.writer.variable("sum", lanes.lane(0))
                for lane in range(1, 4):
                    self._combine(sums[element], lanes.lane(lane))
        return sums

    @contextmanager
    def _split_loop(self, count: int, part: Expr) -> Iterator[Expr]:
        with self.writer.loop("k", -(-count // self.tile.split)) as step:
            k = step * self.tile.split + part
            with self.writer.when(*self.writer.below(k, count)):
                yield k.clamp(0, count - 1)

    def _reduce(self, sums: _Sums, outer: Index, column: Expr | None) -> None:
        assert isinstance(self.root.op, ir.Reduce)
        along = dict(zip(self.root.op.axes, outer if column is None else (*outer, column), strict=True))
        for (row, quad), total in sums.items():
            index = tuple(along.get(axis, i) for axis, i in enumerate(self._index(self.root, row, quad)))
            in_tail = column is not None and not column.terms
            self._combine(total.lane(0) if in_tail else total, self._evaluator(row).value(self.root.inputs[0], index))

    def _multiply(self, sums: _Sums, outer: Index, column: Expr | None) -> None:
        assert column is not None
        a, b = self.root.inputs
        ks = [column - LANE + lane for lane in range(4)] if column.terms else [column]
        statements = []
        for (row, quad), total in sums.items():
            *at, n = self._index(self.root, row, quad)
            evaluator = self._evaluator(row)
            left = evaluator.value(a, (*at, *outer, column))
            rights = [evaluator.value(b, broadcast_index((*at, *outer, k, n), b.shape)) for k in ks]
            products = " + ".join(f"{left.lane(lane).code} * {right.code}" for lane, right in enumerate(rights))
            statements.append(f"{total.code} = {total.code} + {products};")
        for statement in statements:
            self.writer.line(statement)

    @property
    def _reduction(self) -> ir.Reduce:
        return self.root.op if isinstance(self.root.op, ir.Reduce) else ir.Reduce("add", ())

    def _accumulator(self, wide: bool) -> Value:
        dtype = self.root.dtype
        identity = Value(literal(self._reduction.identity(dtype), dtype), dtype)
        return self.writer.variable("sum", Value(identity.widened(wide), dtype, wide))

    def _combine(self, total: Value, value: Value) -> None:
        self.writer.line(
            f"{total.code} = {call_pointwise(self.writer, self._reduction.function, [total, value], total.dtype)};"
        )

    # The epilogue.

    def _finish(self, elements: Sequence[tuple[_Place, _Place]], sums: _Sums) -> None:
        # Every load comes before the first store, because a driver must assume that they could alias.
        results = []
        for row, quad in elements:
            evaluator = self._evaluator(row)
            if sums:
                evaluator.members[self.root] = sums[row, quad]
            for x in self.stage.members:
                evaluator.members[x] = evaluator.value(x, self._index(x, row, quad))
            results.append(evaluator.members)
        for (row, quad), values in zip(elements, results, strict=True):
            with self.writer.when(*self.writer.below(quad.wanted, quads_of(self.root))):
                self._store(row, quad, values)

    def _store(self, row: _Place, quad: _Place, values: dict[Tensor, Value]) -> None:
        for x, value in values.items():
            if (start := self._shared_row(x, row)) is not None:
                self.storage.store_shared(start + quad.safe, value)
        kept = [x for x in values if x in self.in_arena]
        if not kept and not self.stage.exports:
            return
        once = [] if self.leaf else self.writer.below(self.column_group, 1)
        with self.writer.when(*self.writer.below(row.wanted, self.chain.rows), *once):
            for x in kept:
                self.storage.store(x, row.safe, quad.safe, values[x])
            for x, export in self.stage.exports:
                self.storage.export(x, export, self._index(x, row, quad), values[x])
