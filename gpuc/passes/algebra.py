"""Arithmetic with constants: identities, and scales and shifts folded into a layer's weights and bias."""

from collections import Counter
from functools import reduce

import numpy as np

from gpuc import ir
from gpuc.ir import Graph, Tensor
from gpuc.ir.tensor import build
from gpuc.passes.rewrite import array_of, rewrite


def _with_constant(x: Tensor, *functions: str) -> tuple[Tensor, np.ndarray] | None:
    """`y, c` if `x` is one of these functions of `y` and a constant that does not broadcast it."""
    if isinstance(x.op, ir.Map) and x.op.function in functions:
        y, c = x.inputs[0], array_of(x.inputs[1])
        if c is not None and y.shape == x.shape:
            return y, c
    return None


def shrink_uniform_operands(x: Tensor) -> Tensor | None:
    """A constant with one value throughout becomes a literal."""
    if not isinstance(x.op, ir.Map):
        return None
    operands = list(x.inputs)
    for n, y in enumerate(operands):
        broadcast = isinstance(y.op, ir.View) and y.op.fill is None
        c = array_of(y.inputs[0] if broadcast else y)
        if (
            y.size > 1
            and c is not None
            and c.flat[0] == c.flat[-1]
            and c.min() == c.max()
            and (c.flat[0] or not np.signbit(c).any())
        ):
            operands[n] = ir.with_rank(ir.constant(c.flat[0], y.dtype), x.rank)
    if tuple(operands) == x.inputs:
        return None
    return ir.broadcast_to(build(x.op, operands, ir.broadcast_shapes(*(y.shape for y in operands)), x.dtype), x.shape)


def constant_last(x: Tensor) -> Tensor | None:
    if isinstance(x.op, ir.Map) and x.op.function in ("add", "mul"):
        a, b = x.inputs
        if array_of(a) is not None and array_of(b) is None:
            return ir.apply(x.op.function, b, a)
    return None


def drop_identity(x: Tensor) -> Tensor | None:
    for functions, identity in (("add", "sub"), 0), (("mul", "div", "pow"), 1):
        if (match := _with_constant(x, *functions)) and (match[1] == identity).all():
            return match[0]
    return None


def expand_power(x: Tensor) -> Tensor | None:
    if (match := _with_constant(x, "pow")) and match[1].size == 1:
        base, exponent = match[0], match[1].item()
        if exponent in (2, 3, 4):
            return reduce(Tensor.__mul__, [base] * int(exponent))
        if exponent in (0.5, -0.5):
            return ir.apply("sqrt" if exponent > 0 else "rsqrt", base)
    return None


def scale_after_contraction(x: Tensor) -> Tensor | None:
    """Scale each sum once instead of each 8-bit weight."""
    if not isinstance(x.op, ir.Contract) or not x.inputs[1].static or not (match := _with_constant(x.inputs[1], "mul")):
        return None
    weights, scale = match
    if scale.size != scale.shape[-1]:
        return None
    return ir.contract(x.inputs[0], weights, x.op.depth) * scale.ravel()


RULES = (shrink_uniform_operands, constant_last, drop_identity, expand_power, scale_after_contraction)


def fold_into_weights(graph: Graph) -> Graph:
    """Fold batch norm, and any other constant scale or shift, into the layer before it.

    Nothing folds into the layer after: its padding would not be shifted.
    """
    uses: Counter[Tensor] = Counter()

    def weights_of(x: Tensor) -> np.ndarray | None:
        if uses[x] > 1 or x.dtype != np.float32:
            return None
        if isinstance(x.op, ir.Contract):
            return array_of(x.inputs[1])
        depthwise = isinstance(x.op, ir.Reduce) and x.op.function == "add" and x.rank - 1 not in x.op.axes
        match = _with_constant(x.inputs[0], "mul") if depthwise and uses[x.inputs[0]] <= 1 else None
        return match[1] if match else None

    def fold(x: Tensor) -> Tensor | None:
        if not isinstance(x.op, ir.Map) or not (match := _with_constant(x, "add", "sub", "mul", "div")):
            return None
        layer, c = match
        bias = None
        if uses[layer] <= 1 and (biased := _with_constant(layer, "add")):
            layer, bias = biased
        weights = weights_of(layer)
        if weights is None or c.size != c.shape[-1]:
            return None
        with ir.source_ops(*layer.origin, *x.origin), np.errstate(all="ignore"):
            c = {"sub": -c, "div": 1 / c}.get(x.op.function, c)
            if not np.isfinite(c).all():
                return None
            if x.op.function in ("add", "sub"):
                return None if bias is None else layer + (bias + c)
            scaled = ir.constant(weights * c.ravel())
            if isinstance(layer.op, ir.Contract):
                operands = [layer.inputs[0], scaled]
            else:
                operands = [layer.inputs[0].inputs[0] * scaled]
            layer = build(layer.op, operands, layer.shape, layer.dtype)  # type: ignore[arg-type]
            return layer if bias is None else layer + bias * c

    return rewrite(graph, [fold], uses)
