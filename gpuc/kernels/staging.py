"""The loop of a large contraction, in which a workgroup copies both operands to shared memory a piece at a time.

Each element's index arithmetic, padding and dequantization then happen once for the workgroup, and not once for each
thread that uses it. While one piece is multiplied, the next is on its way from memory into registers.
"""

from collections.abc import Callable
from math import prod

from gpuc import ir
from gpuc.ir import Expr, Tensor
from gpuc.ir.index import axes_of, variable
from gpuc.kernels.chain import columns_of
from gpuc.kernels.expression import broadcast_index
from gpuc.kernels.frame import Frame, Sums
from gpuc.kernels.writer import LANE, Value, glsl_type

_Fetch = Callable[[Expr], Value]


class StagedLoop:
    """Needs a thread for each tile and part, and one right operand for all of the workgroup's rows."""

    def __init__(self, frame: Frame) -> None:
        self._frame, tile, rows = frame, frame.tile, frame.schedule.rows
        self._pitch = tile.depth | 1
        self._rights = frame.free_scratch + rows * self._pitch
        self.scratch_quads = rows * self._pitch + 4 * tile.depth * frame.width

        down, across = rows // tile.rows, frame.width // tile.quads
        self.threads = tile.split * down * across
        # When pairs of threads share their columns, shared memory serves both operands at twice the rate.
        paired = 2 - down % 2
        self.part, high, quad, low = ir.unflatten(
            variable("thread", self.threads), (tile.split, down // paired, across, paired)
        )
        self._first_row, self._first_quad, self._down = high * paired + low, quad, down

    def accumulate(self) -> Sums:
        """The sums, which mean something in the first `threads` threads."""
        frame, writer, depth = self._frame, self._frame.writer, self._frame.tile.depth
        rows = [frame.row(self._first_row + n * self._down) for n in range(frame.tile.rows)]
        quads = frame.tile_quads(self._first_quad)
        sums = frame.new_sums(rows, quads, wide=True)

        axis = frame.root.rank - 1
        pieces = -(-prod(frame.root.inputs[0].shape[axis:]) // (4 * depth))
        a, b = (_with_one_axis(x, axis, len(frame.stage.loop.outer) + 1, pieces * 4 * depth) for x in frame.root.inputs)
        with writer.loop("piece", pieces + 1) as piece:
            start = variable(writer.index(piece), pieces) * depth

            def left(n: Expr) -> Value:
                row = frame.row(n // depth)
                at = frame.index(frame.root, row, quads[0])[:-1]
                return frame.evaluator(row).value(a, (*at, (start + n % depth) * 4 + LANE))

            def right(n: Expr) -> Value:
                row, (k, quad) = frame.row(Expr()), divmod(n, frame.width)
                *at, column = frame.index(frame.root, row, frame.quad(quad))
                return frame.evaluator(row).value(b, broadcast_index((*at, start * 4 + k, column), b.shape))

            more = writer.below(piece, pieces)
            lefts = self._fetch(frame.schedule.rows * depth, left, more)
            rights = self._fetch(4 * depth * frame.width, right, more)
            busy = writer.below(variable("thread", frame.schedule.threads), self.threads)
            with writer.when(f"{writer.index(piece)} > 0", *busy):
                self._multiply(sums)
            writer.barrier()
            writer.line(f"if ({writer.index(piece)} == {pieces}) break;")
            self._share(lefts, lambda n: n // depth * self._pitch + n % depth + frame.free_scratch)
            self._share(rights, lambda n: n + self._rights)
            writer.barrier()
        return sums if columns_of(frame.root) > 1 else {element: total.lane(0) for element, total in sums.items()}

    def _fetch(self, count: int, load: _Fetch, wanted: list[str]) -> list[tuple[list[str], Expr, Value]]:
        """Deals out `count` quads. For each that a thread may get: on what condition, its number, and its value."""
        writer, threads, dtype = self._frame.writer, self._frame.schedule.threads, self._frame.root.dtype
        fetched = []
        for first in range(0, count, threads):
            conditions = writer.below(variable("thread", threads), count - first)
            n = variable("thread", min(threads, count - first)) + first
            held = writer.variable("next", Value(f"{glsl_type(dtype, True)}(0)", dtype, True))
            with writer.when(*wanted, *conditions):
                writer.line(f"{held.code} = {load(n).widened()};")
            fetched.append((conditions, n, held))
        return fetched

    def _share(self, fetched: list[tuple[list[str], Expr, Value]], address: Callable[[Expr], Expr]) -> None:
        for conditions, n, value in fetched:
            with self._frame.writer.when(*conditions):
                self._frame.storage.store_shared(address(n), value)

    def _multiply(self, sums: Sums) -> None:
        frame, tile, dtype = self._frame, self._frame.tile, self._frame.root.dtype
        load = frame.storage.load_shared
        with frame.writer.loop("k", tile.depth // tile.split) as step:
            k = step * tile.split + self.part
            for (row, quad), total in sums.items():
                rights = [load((k * 4 + n) * frame.width + quad.local + self._rights, dtype) for n in range(4)]
                frame.add_products(total, load(row.local * self._pitch + k + frame.free_scratch, dtype), rights)


def _with_one_axis(x: Tensor, axis: int, count: int, length: int) -> Tensor:
    """`count` axes from `axis` as one, filled up with zeros to `length`. Built by hand, so that nothing is folded."""
    before, joined, after = x.shape[:axis], prod(x.shape[axis : axis + count]), x.shape[axis + count :]
    flat = Tensor(ir.Reshape(), (x,), (*before, joined, *after), x.dtype, static=False)
    shape = (*before, length, *after)
    return Tensor(ir.View(axes_of(shape), 0), (flat,), shape, x.dtype, static=False)
