"""The first step of fusion: decides which tensors are stored, and gathers them into stages.

Every reduction and contraction starts a stage. A pointwise map joins the last stage that it depends on, if it needs
only the same element from there. Anything else is evaluated in place by its user, unless that would repeat work.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuc import ir
from gpuc.compiler.exports import find_exports
from gpuc.ir import Tensor
from gpuc.ir.index import axes_of
from gpuc.kernels.chain import Effort, Reach, Stage, columns_of

_DEEPEST = 24
"""How many operators may be evaluated in place, one inside the other. One that divides its index counts as four."""
_LARGEST = 128
"""And how many in all, in one expression or in one stage."""
_CHEAP = {ir.Map(function) for function in ("add", "sub", "mul", "copy", "to_float")}


@dataclass(frozen=True)
class _Expression:
    """What it takes to evaluate a tensor in place."""

    reads: Mapping[Tensor, Reach] = field(default_factory=dict)
    effort: Effort = field(default_factory=Effort)
    depth: int = 0
    size: int = 0
    origin: tuple[str, ...] = ()


def form_stages(results: Sequence[Tensor], apart: Container[Tensor] = ()) -> list[Stage]:
    """Stages that write the results, each after those that it reads. The tensors in `apart` are not fused."""
    exports = find_exports(results)
    # With the longer branch last, a residual sum joins the convolution that ends it.
    depths: dict[Tensor, int] = {}
    for x in ir.ancestors(list(exports)):
        depths[x] = max((depths[y] for y in x.inputs), default=0) + isinstance(x.op, ir.Reduce | ir.Contract)
    order = ir.ancestors(list(exports), depths)
    users, evaluations = _demand(order)

    stages: list[Stage] = []
    owners: dict[Tensor, int] = {}
    expressions: dict[Tensor, _Expression] = {}
    for x in order:
        if not x.inputs:
            reads = {} if x.static else {x: Reach.ELEMENT}
            expressions[x] = _Expression(reads, Effort(loads=int(x.size > 1)))
            continue
        expression = _combine(x, [expressions[y] for y in x.inputs])
        latest = max((owners[y] for y in expression.reads if y in owners), default=None)
        own = [y for y in expression.reads if owners.get(y, -1) == latest]
        if (
            isinstance(x.op, ir.Map)
            and x not in apart
            and latest is not None
            and all(expression.reads[y] == Reach.ELEMENT for y in own)
            and stages[latest].size < _LARGEST
        ):
            stage = stages[latest]
            effort = stage.epilogue + expression.effort + Effort(loads=-len(own))
            reads = _merge(stage.reads, {y: reach for y, reach in expression.reads.items() if y not in own})
            origin = _unique(stage.origin + expression.origin)
            members, size = (*stage.members, x), stage.size + expression.size
            stage = replace(stage, members=members, reads=reads, epilogue=effort, size=size, origin=origin)
        elif x in exports or not _stays_in_place(x, expression, users[x], evaluations[x], x in apart):
            latest, loops = len(stages), isinstance(x.op, ir.Reduce | ir.Contract)
            operands = tuple(expressions[y].effort for y in x.inputs) if loops else ()
            effort = Effort() if loops else expression.effort
            stage = Stage((x,), expression.reads, (), operands, effort, expression.size, expression.origin)
        else:
            expressions[x] = expression
            continue
        stages[latest : latest + 1] = [
            replace(stage, exports=stage.exports + tuple((x, e) for e in exports.get(x, ())))
        ]
        owners[x] = latest
        expressions[x] = _Expression({x: Reach.ELEMENT}, Effort(loads=1))
    return stages


def _only_indexes(x: Tensor) -> bool:
    return isinstance(x.op, ir.Reshape | ir.Transpose | ir.View) and len(x.inputs) == 1


def _demand(order: Sequence[Tensor]) -> tuple[Counter[Tensor], Counter[Tensor]]:
    """How many operators use each tensor, seen through index maps, and how many of its elements they ask for."""
    users: Counter[Tensor] = Counter()
    evaluations: Counter[Tensor] = Counter()
    for x in reversed(order):
        for y in x.inputs if isinstance(x.op, ir.Concat) else dict.fromkeys(x.inputs):
            users[y] += max(users[x], 1) if _only_indexes(x) else 1
            if _only_indexes(x):
                evaluations[y] += evaluations[x] or x.size
            elif isinstance(x.op, ir.Contract):
                evaluations[y] += 4 * y.size
            else:
                evaluations[y] += y.size if isinstance(x.op, ir.Reduce | ir.Concat) else x.size
    return users, evaluations


def _stays_in_place(x: Tensor, expression: _Expression, users: int, evaluations: int, apart: bool) -> bool:
    if isinstance(x.op, ir.Reduce | ir.Contract):
        return False
    # A tensor that is far larger than all it is made from, such as a table of comparisons, is never worth storing.
    swollen = x.size > 4 * sum(y.size for y in expression.reads) and x.size > 1 << 16
    if expression.depth >= _DEEPEST * (1 + swollen) or expression.size >= _LARGEST * (1 + swollen):
        return False
    if isinstance(x.op, ir.Transpose) and x.op.order[-1] != x.rank - 1 and expression.reads:
        # Neighbouring threads would read far apart, which for a large matrix is worse than doing so only once.
        return evaluations <= x.size or x.size < 1 << 16 or x.shape[-1] < 16 or swollen
    if _only_indexes(x) or not expression.reads:
        return True
    if apart:
        return swollen
    if users > 1:
        # Two evaluations of a float may round differently, and then an argmax would not find its maximum.
        return swollen and x.dtype.kind != "f"
    scales_input = all(isinstance(y.op, ir.Input) for y in expression.reads) and expression.effort.loads <= 3
    return evaluations <= 1.5 * x.size or (scales_input and x.op in _CHEAP and expression.effort.operations <= 3)


def _combine(x: Tensor, operands: Sequence[_Expression]) -> _Expression:
    reads: Mapping[Tensor, Reach] = {}
    for n, operand in enumerate(operands):
        if operand.reads:
            reach = _reach(x, n)
            reads = _merge(reads, {y: max(inner, reach) for y, inner in operand.reads.items()})
    if isinstance(x.op, ir.Concat):
        effort = max((operand.effort for operand in operands), key=lambda e: e.loads) + Effort(operations=1)
    else:
        distinct = dict(zip(x.inputs, operands, strict=True)).values()
        selects = isinstance(x.op, ir.View) and x.op.fill is not None
        effort = sum((operand.effort for operand in distinct), Effort(operations=isinstance(x.op, ir.Map) + selects))
    origin = _unique(tuple(name for operand in operands for name in operand.origin) + x.origin * (not x.static))
    # Each division can multiply the length of the index expressions below it.
    divides = isinstance(x.op, ir.Reshape) and [n for n in x.shape if n > 1] != [n for n in x.inputs[0].shape if n > 1]
    divides |= isinstance(x.op, ir.View) and any(atom.kind != "variable" for i in x.op.index for atom, _ in i.terms)
    depth = max(operand.depth for operand in operands) + (4 if divides else 1)
    return _Expression(reads, effort, depth, 1 + sum(operand.size for operand in operands), origin)


def _reach(x: Tensor, n: int) -> Reach:
    """What one element of `x` needs of its operand number `n`."""
    y = x.inputs[n]
    same_rows = x.shape[:-1] == y.shape[:-1]
    match x.op:
        case ir.Map() if x.shape == y.shape:
            return Reach.ELEMENT
        case ir.Reshape() if columns_of(x) == columns_of(y):
            return Reach.ELEMENT
        case ir.View(index) if n == 0:
            same_rows = same_rows and index[:-1] == axes_of(x.shape)[:-1]
        case ir.Contract():
            same_rows = same_rows and n == 0
        case ir.Reshape() | ir.Transpose():
            same_rows = False
    return Reach.ROW if same_rows else Reach.ANY


def _merge(a: Mapping[Tensor, Reach], b: Mapping[Tensor, Reach]) -> dict[Tensor, Reach]:
    return {**a, **{x: max(reach, a.get(x, reach)) for x, reach in b.items()}}


def _unique(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
