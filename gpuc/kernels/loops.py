"""The loop of a reduction or a contraction, in which each thread loads its own operands."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from math import prod

from gpuc import ir
from gpuc.ir import Expr, Index
from gpuc.kernels.chain import columns_of
from gpuc.kernels.expression import broadcast_index
from gpuc.kernels.frame import Frame, Place, Sums
from gpuc.kernels.writer import LANE


def accumulate(frame: Frame, rows: Sequence[Place], quads: Sequence[Place], part: Expr) -> Sums:
    """A thread's sums, over its part of the loop."""
    op, loop, writer, split = frame.root.op, frame.stage.loop, frame.writer, frame.tile.split
    if not isinstance(op, ir.Contract | ir.Reduce):
        return {}
    across = isinstance(op, ir.Reduce) and loop.columns > 0
    wide = loop.columns >= 4 if across else columns_of(frame.root) > 1
    sums = frame.new_sums(rows, quads, wide)
    step = _multiply if isinstance(op, ir.Contract) else _reduce
    whole, tail = divmod(loop.columns, 4)
    shares_columns = split > 1 and loop.splits_columns
    slides = loop.slides(len(rows))
    lengths = loop.outer[:-1] if slides else loop.outer
    for outer in _taps(frame, lengths, 1 if shares_columns else split, part):
        for k in _steps(frame, whole, split if shares_columns else 1, part):
            step(frame, sums, outer, k * 4 + LANE)
        # The last, partial quad goes element by element, since its padding may hold anything.
        with writer.when(*(writer.below(part, 1) if tail and shares_columns else ())):
            for column in range(whole * 4, loop.columns):
                step(frame, sums, outer, Expr(constant=column))
        if slides:  # Within one scope, the writer loads only once what the rows' windows have in common.
            for tap in range(loop.outer[-1]):
                step(frame, sums, (*outer, Expr(constant=tap)), None)
        elif not loop.columns:
            step(frame, sums, outer, None)
    if across and wide:
        for element, lanes in sums.items():
            sums[element] = writer.variable("sum", lanes.lane(0))
            for lane in range(1, 4):
                frame.combine(sums[element], lanes.lane(lane))
    return sums


def _taps(frame: Frame, lengths: Sequence[int], split: int, part: Expr) -> Iterator[Index]:
    if split > 1:
        yield from (ir.unflatten(k, lengths) for k in _steps(frame, prod(lengths), split, part))
        return
    with ExitStack() as loops:
        yield tuple(loops.enter_context(frame.writer.loop("tap", n)) for n in lengths)


def _steps(frame: Frame, count: int, split: int, part: Expr) -> Iterator[Expr]:
    """Opens a scope for each copy of the loop's body. A test within the loop would keep its loads from overlapping."""
    even, rest = divmod(count, split)
    if even:
        with frame.writer.loop("k", even) as step:
            yield step * split + part if split > 1 else step
    if rest:
        with frame.writer.when(*frame.writer.below(part, rest)):
            yield (part + even * split).clamp(0, count - 1)


def _reduce(frame: Frame, sums: Sums, outer: Index, column: Expr | None) -> None:
    root = frame.root
    along = dict(zip(frame.reduction.axes, outer if column is None else (*outer, column), strict=True))
    for (row, quad), total in sums.items():
        index = tuple(along.get(axis, i) for axis, i in enumerate(frame.index(root, row, quad)))
        in_tail = column is not None and not column.terms
        frame.combine(total.lane(0) if in_tail else total, frame.evaluator(row).value(root.inputs[0], index))


def _multiply(frame: Frame, sums: Sums, outer: Index, column: Expr | None) -> None:
    assert column is not None
    a, b = frame.root.inputs
    ks = [column - LANE + lane for lane in range(4)] if column.terms else [column]
    for (row, quad), total in sums.items():
        *at, n = frame.index(frame.root, row, quad)
        evaluator = frame.evaluator(row)
        left = evaluator.value(a, (*at, *outer, column))
        frame.add_products(total, left, [evaluator.value(b, broadcast_index((*at, *outer, k, n), b.shape)) for k in ks])
