"""Linear algebra."""

from collections.abc import Sequence
from math import prod

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.frontend.onnx.operands import full
from gpuc.ir import Tensor
from gpuc.ir.limits import count_steps
from gpuc.ops.math import matmul
from gpuc.ops.movement import gather_elements, iota, move_axis, slice_axes
from gpuc.ops.order import arg_extreme

Labelled = tuple[Tensor, list[str]]
"""A tensor, and Einsum's label for each of its axes."""


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = _scaled(matmul(move_axis(a, -1, -2) if transA else a, move_axis(b, -1, -2) if transB else b), alpha)
    return y if c is None or not beta else y + _scaled(c, beta)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return ir.cast(ir.cast(x, "float32") * factor, x.dtype, keep_precision=True)


def det(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting."""
    batch, first, rest = x.shape[:-2], slice(1), slice(1, None)
    count_steps(x.shape[-1])
    result = full((*batch, 1, 1), 1, x.dtype)
    for n in range(x.shape[-1], 0, -1):
        chosen = arg_extreme("max", ir.apply("abs", slice_axes(x, {-1: first})), -2)
        row = gather_elements(x, ir.broadcast_to(chosen, (*batch, 1, n)), -2)
        pivot = slice_axes(row, {-1: first})
        result *= ir.apply("where", chosen > 0, -pivot, pivot)
        x = ir.apply("where", ir.apply("equal", iota(x.shape, -2), chosen), slice_axes(x, {-2: first}), x)
        factors = slice_axes(x, {-1: first}) / ir.apply("where", ir.apply("equal", pivot, 0), 1, pivot)
        x = slice_axes(x - factors * row, {-2: rest, -1: rest})
    return ir.reshape(result, batch)


def einsum(*inputs: Tensor, equation: str) -> Tensor:
    """Contracts from left to right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_labels(text, x.rank) for text, x in zip(left.split(","), inputs, strict=True)]
    dots = {label for term in terms for label in term if label.startswith(".")}
    if not arrow:
        right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    wanted = _labels(right, len(right.replace("...", "")) + len(dots) * ("..." in right))

    result, *others = [_diagonal(x, term) for x, term in zip(inputs, terms, strict=True)]
    for n, other in enumerate(others):
        result = _contract(result, other, set(wanted).union(*(labels for _, labels in others[n + 1 :])))
    return _arranged(_sum_except(result, set(wanted)), wanted)


def _labels(text: str, rank: int) -> list[str]:
    """The axes of an ellipsis get labels that count from its end, as broadcasting does."""
    before, dots, after = text.partition("...")
    spare = rank - len(before + after)
    if spare < 0 or (spare and not dots):
        raise ModelError(f"{text!r} does not label {rank} axes")
    return [*before, *("." * n for n in range(spare, 0, -1)), *after]


def _diagonal(x: Tensor, term: list[str]) -> Labelled:
    lengths = dict(zip(term, x.shape, strict=True))
    labels = list(lengths)
    if len(labels) < len(term):
        x = ir.view(x, list(lengths.values()), lambda *i: [i[labels.index(label)] for label in term])
    return x, labels


def _sum_except(operand: Labelled, kept: set[str]) -> Labelled:
    x, labels = operand
    summed = [axis for axis, label in enumerate(labels) if label not in kept]
    return ir.reduce("add", x, summed), [label for label in labels if label in kept]


def _arranged(operand: Labelled, order: Sequence[str]) -> Tensor:
    """With its axes in this order, and length 1 for the labels that it lacks."""
    x, labels = operand
    x = ir.transpose(x, [labels.index(label) for label in order if label in labels])
    lengths = iter(x.shape)
    return ir.reshape(x, [next(lengths) if label in labels else 1 for label in order])


def _contract(a: Labelled, b: Labelled, kept: set[str]) -> Labelled:
    a, b = _sum_except(a, kept | set(b[1])), _sum_except(b, kept | set(a[1]))
    rows, summed = [label for label in a[1] if label in kept], [label for label in a[1] if label not in kept]
    rows.sort(key=lambda label: label not in b[1])
    columns = [label for label in b[1] if label not in a[1]]
    x, y = _arranged(a, rows + summed), _arranged(b, rows + summed + columns)
    depth = ir.broadcast_shapes(x.shape[len(rows) :], y.shape[len(rows) : x.rank])
    x_rows, y_rows, widths = x.shape[: len(rows)], y.shape[: len(rows)], y.shape[x.rank :]
    x = ir.reshape(ir.broadcast_to(x, x_rows + depth), (*x_rows, prod(depth)))
    y = ir.reshape(ir.broadcast_to(y, y_rows + depth + widths), (*y_rows, prod(depth), prod(widths)))
    product = ir.contract(x, y)
    return ir.reshape(product, product.shape[:-1] + widths), rows + columns
