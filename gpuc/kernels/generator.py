"""Generates a kernel's code: for each stage, its tiles, its loop, and its epilogue with its stores."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from gpuc import ir
from gpuc.artifact.hazards import Hazards
from gpuc.artifact.records import Range, Space
from gpuc.ir import Expr, Tensor
from gpuc.ir.index import variable
from gpuc.kernels.accessors import Accessor
from gpuc.kernels.chain import columns_of, quads_of
from gpuc.kernels.expression import broadcast_index
from gpuc.kernels.formats import Formats
from gpuc.kernels.frame import Frame, Place, Sums
from gpuc.kernels.loops import accumulate
from gpuc.kernels.mediump import choose_mediump
from gpuc.kernels.registers import MOST_FETCHES, live_quads
from gpuc.kernels.schedule import Kernel
from gpuc.kernels.staging import StagedLoop
from gpuc.kernels.storage import Storage
from gpuc.kernels.target import SUBGROUPS, Target
from gpuc.kernels.writer import Value, Writer

_Results = dict[tuple[Place, Place], dict[Tensor, Value]]


@dataclass(frozen=True)
class Body:
    """A shader but for its bindings. Its lines use the ints `group` and `thread`, and the shared array `scratch`."""

    lines: tuple[str, ...]
    functions: tuple[str, ...]
    accessors: tuple[Accessor, ...]
    shared_quads: int
    extensions: frozenset[str]


def generate(
    kernel: Kernel,
    target: Target,
    in_arena: Container[Tensor],
    formats: Formats,
    relayed: Container[Tensor] = (),
    prefix: str = "",
) -> Body:
    """`in_arena` holds the tensors that other kernels read, and `relayed` those that they read in the same dispatch.

    `prefix` starts the name of each accessor.
    """
    writer, hazards = Writer(target.unrolls), Hazards()
    storage = Storage(writer, formats, relayed, prefix)
    shared_quads = 0
    for stage, tile in zip(kernel.chain.stages, kernel.schedule.tiles, strict=True):
        mediump = choose_mediump(kernel.chain, stage, in_arena, formats.halves) if target.mediump else ()
        stage_writer = _StageWriter(Frame(kernel, stage, tile, writer, storage, mediump), target, in_arena, hazards)
        stage_writer.write()
        shared_quads = max(shared_quads, stage_writer.scratch.end)
    accessors = tuple(storage.accessors.values())
    return Body(tuple(writer.lines), tuple(writer.functions), accessors, shared_quads, frozenset(writer.extensions))


class _StageWriter:
    def __init__(self, frame: Frame, target: Target, in_arena: Container[Tensor], hazards: Hazards) -> None:
        self.frame, self.writer, self.in_arena, self.hazards = frame, frame.writer, in_arena, hazards
        tile, stage = frame.tile, frame.stage
        self.registers = target.live_quads
        self.stored = {x for x in stage.members if x in in_arena or x in frame.chain.shared}
        self.stored |= {x for x, _ in stage.exports}
        self.staged = StagedLoop(frame) if tile.depth else None
        self.parted = tile.split > 1 and not tile.subgroup
        """Whether the loop's parts meet in shared memory."""
        parts = self.parted * tile.split * frame.schedule.rows * frame.width
        self.scratch = Range(
            Space.ARENA, frame.free_scratch, max(parts, self.staged.scratch_quads if self.staged else 0)
        )

    def write(self) -> None:
        frame, tile, rows = self.frame, self.frame.tile, self.frame.schedule.rows
        reads, writes = self._shared_ranges(frame.stage.reads), self._shared_ranges(frame.stage.members)
        self.writer.line(
            f"// {type(frame.root.op).__name__} {list(frame.root.shape)}: "
            f"{tile.rows} x {tile.quads} quads a thread, split {tile.split}"
        )
        results, own = rows * frame.width, None
        if self.parted and results <= frame.schedule.threads:
            own = variable("thread", frame.schedule.threads).clamp(0, results - 1)
            self._load_ahead([self._element(own)], self._spare_quads())
        self._synchronise(reads, [self.scratch] * (self.scratch.size > 0) + writes * (not self.parted))
        if self.staged:
            sums = self.staged.accumulate()
            with frame.items(self.staged.threads):
                self._hand_on(list(sums), sums, self.staged.part)
        else:
            counts = {"part": tile.split, "row": rows // tile.rows, "quad": frame.width // tile.quads}
            if isinstance(frame.root.op, ir.Reduce):
                # Neighbouring threads should read neighbouring addresses, which here are in the same row.
                counts = {name: counts[name] for name in ("row", "part", "quad")}
            with frame.items(prod(counts.values())) as item:
                at = dict(zip(counts, ir.unflatten(item, list(counts.values())), strict=True))
                tile_rows = [frame.row(at["row"], tile.rows, n) for n in range(tile.rows)]
                quads = frame.tile_quads(at["quad"])
                elements = [(row, quad) for row in tile_rows for quad in quads]
                if not self.parted and len(elements) <= 2:
                    self._load_ahead(elements, self._spare_quads())
                self._hand_on(elements, accumulate(frame, tile_rows, quads, at["part"]), at["part"])
        if self.parted:
            if own:  # If the loop left no room, there is some now.
                self._load_ahead([self._element(own)], self.registers - 2)
            self._synchronise([*reads, self.scratch], writes)
            with frame.items(results) as item:
                self._add_parts(own or item)

    def _shared_ranges(self, tensors: Container[Tensor]) -> list[Range]:
        chain, rows = self.frame.chain, self.frame.schedule.rows
        return [
            Range(Space.ARENA, chain.shared_plan[0][x] * rows, life.size * rows)
            for x, life in chain.shared.items()
            if x in tensors
        ]

    def _synchronise(self, reads: list[Range], writes: list[Range]) -> None:
        if self.hazards.need_barrier(reads, writes):
            self.writer.barrier()

    # The parts of a split loop.

    def _hand_on(self, elements: Sequence[tuple[Place, Place]], sums: Sums, part: Expr) -> None:
        frame = self.frame
        if self.parted:
            for (row, quad), value in sums.items():
                address = (part * frame.schedule.rows + row.local) * frame.width + quad.local
                frame.storage.store_shared(address + self.scratch.offset, value)
            return
        if frame.tile.subgroup:
            self.writer.extensions.add(SUBGROUPS)
            function = f"subgroupClustered{frame.reduction.function.title()}"
            for total in sums.values():
                self.writer.line(f"{total.code} = {function}({total.code}, {frame.tile.split}u);")
        with self.writer.when(*self.writer.below(part, 1)):
            self._finish(elements, sums)

    def _element(self, item: Expr) -> tuple[Place, Place]:
        return self.frame.row(item // self.frame.width), self.frame.quad(item % self.frame.width)

    def _add_parts(self, item: Expr) -> None:
        frame, count, element = self.frame, self.frame.schedule.rows * self.frame.width, self._element(item)
        total = frame.accumulator(wide=True)
        with self.writer.loop("part", frame.tile.split) as part:
            frame.combine(total, frame.storage.load_shared(part * count + item + self.scratch.offset, total.dtype))
        self._finish([element], {element: total if columns_of(frame.root) > 1 else total.lane(0)})

    # The epilogue.

    def _spare_quads(self) -> float:
        """Of a thread's registers, during the loop."""
        stage, tile = self.frame.stage, self.frame.tile
        held = live_quads(stage.loop, stage.operands, stage.rows_alike, tile) + MOST_FETCHES * bool(tile.depth)
        return self.registers - held

    def _load_ahead(self, elements: Sequence[tuple[Place, Place]], room: float) -> None:
        """Loads the biases and residuals early, if so many quads hold them, so that the waits overlap with others."""
        frame = self.frame
        if len(elements) * frame.stage.epilogue.loads > room:
            return
        for (row, quad), x in product(elements, frame.stage.members[1:]):
            for y in x.inputs:
                if (y in frame.stage.reads or not y.inputs) and y not in frame.chain.shared:
                    frame.evaluator(row).value(y, broadcast_index(frame.index(x, row, quad), y.shape))

    def _finish(self, elements: Sequence[tuple[Place, Place]], sums: Sums) -> None:
        # A long epilogue takes its elements one by one, or a driver would interleave them until its registers ran out.
        if len(elements) > 1 and len(elements) * self.frame.stage.epilogue.operations > 1.5 * self.registers:
            for element in elements:
                with self.writer.apart():
                    self._finish([element], sums)
            return
        # Stores wait for as long as the registers allow, because a driver cannot move a load ahead of one.
        frame, room = self.frame, self.registers - len(elements)
        waiting: _Results = defaultdict(dict)
        for row, quad in elements:
            evaluator = frame.evaluator(row)
            if sums:
                evaluator.members[frame.root] = sums[row, quad]
            for x in frame.stage.members:
                evaluator.members[x] = evaluator.value(x, frame.index(x, row, quad))
                if x in self.stored:
                    waiting[row, quad][x] = evaluator.members[x]
                if sum(map(len, waiting.values())) >= room:
                    self._store_all(waiting)
        self._store_all(waiting)

    def _store_all(self, waiting: _Results) -> None:
        for (row, quad), values in waiting.items():
            with self.writer.when(*self.writer.below(quad.wanted, quads_of(self.frame.root))):
                self._store(row, quad, values)
        waiting.clear()

    def _store(self, row: Place, quad: Place, values: dict[Tensor, Value]) -> None:
        frame = self.frame
        for x, value in values.items():
            if (start := frame.shared_row(x, row)) is not None:
                frame.storage.store_shared(start + quad.safe, value)
        kept = [x for x in values if x in self.in_arena]
        exports = [(x, export) for x, export in frame.stage.exports if x in values]
        if not kept and not exports:
            return
        once = [] if frame.leaf else self.writer.below(frame.column_group, 1)
        with self.writer.when(*self.writer.below(row.wanted, frame.chain.band), *once):
            for x in kept:
                frame.storage.store(x, row.safe, quad.safe, values[x])
            for x, export in exports:
                frame.storage.export(x, export, frame.index(x, row, quad), values[x])
