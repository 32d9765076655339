"""Decides which tensors fp16 stores as halves. Sums, and all that passes between a kernel's stages, stay in fp32.

A half holds three digits, up to 65,504. So a tensor stays in fp32 if it may grow past that, or if its exact value
decides something, as in an argmax or an index. Values are unknown when compiling: inputs and the results of trained
layers are taken to be moderate, and their size is followed from there through what can inflate it.
"""

from collections.abc import Mapping, Sequence
from math import inf, prod

import numpy as np

from gpuc import ir
from gpuc.ir import Tensor
from gpuc.ir.pointwise import POINTWISE
from gpuc.kernels.chain import rows_of

_LARGEST = float(np.finfo(np.float16).max)
_MODERATE = 1024.0
_FEW = 256
"""So few elements save nothing."""
_EXACT = {"floor", "ceil", "trunc", "round", "floor_div", "mod", "fmod", "sin", "cos", "tan", "to_int", "to_bits"}
_BOUNDED = {"sigmoid", "tanh", "erf", "sin", "cos", "sign"}
_GROWING = {"exp", "pow", "sinh", "cosh", "tan", "from_bits"}


def choose_halves(results: Sequence[Tensor]) -> set[Tensor]:
    tensors = ir.ancestors(results)
    decisive: set[Tensor] = set()
    quantized: set[Tensor] = set()  # Between two quantizations, the least error re-rolls all later rounding.
    for x in tensors:
        if not x.static and (_is(x, "round") or not quantized.isdisjoint(x.inputs)):
            quantized.add(x)
    for x in reversed(tensors):
        decides = isinstance(x.op, ir.Map) and (x.op.function in _EXACT or POINTWISE[x.op.function].predicate)
        if decides or (x in decisive and (x in quantized or not isinstance(x.op, ir.Contract))):
            decisive.update(x.inputs)
    sizes: dict[Tensor, float] = {}
    for x in tensors:
        sizes[x] = _size(x, sizes)
    halves = {x for x in tensors if x.dtype.kind == "f" and x.size > _FEW and sizes[x] <= _LARGEST}
    return {x for x in halves - decisive if x.inputs or (isinstance(x.op, ir.Constant) and _is_weights(x, sizes[x]))}


def _is_weights(x: Tensor, size: float) -> bool:
    """Not a bias or a scale, whose error would not average out, nor so tiny that a half would lose digits."""
    return rows_of(x) > 1 and size >= 2.0**-10


def _size(x: Tensor, known: Mapping[Tensor, float]) -> float:
    """How large an element may be."""
    sizes = [known[y] for y in x.inputs]
    match x.op:
        case ir.Constant(array):
            return max(float(array.max(initial=0)), -float(array.min(initial=0)))
        case ir.Input():
            return _MODERATE if x.dtype.kind == "f" or x.dtype.itemsize == 1 else inf
        case ir.Reduce("add") | ir.Contract():
            return _size_of_sum(x, sizes)
        case ir.Reduce("mul"):
            return inf
        case ir.View(_, fill):
            # A pool's padding of minus infinity never reaches its result.
            return max(sizes[0], abs(fill) if fill and abs(fill) != inf else 0)
        case ir.Map("min") if x.inputs[1].static and _is(x.inputs[0], "max"):
            unclamped, low = x.inputs[0].inputs
            return max(min(sizes), min(known[unclamped], known[low])) if low.static else sizes[0]
        case ir.Map(function):
            return _size_of_map(x, function, sizes)
    return max(sizes)


def _size_of_sum(x: Tensor, sizes: Sequence[float]) -> float:
    factors = x.inputs if isinstance(x.op, ir.Contract) else x.inputs[0].inputs if _is(x.inputs[0], "mul") else ()
    term = prod(sizes)
    if any(isinstance(_source(y).op, ir.Constant) for y in factors) and max(sizes[0], term) <= _LARGEST * _MODERATE:
        return _MODERATE
    terms = x.inputs[0].size / x.size * (x.shape[-1] if isinstance(x.op, ir.Contract) else 1)
    return term * terms


def _size_of_map(x: Tensor, function: str, sizes: Sequence[float]) -> float:
    constant = sizes[-1] if x.inputs[-1].static else None
    if function in _BOUNDED or POINTWISE[function].predicate:
        return 1
    if function in _GROWING:
        return inf
    if function in ("add", "sub") and constant is not None:
        return sum(sizes)
    if function in ("mul", "div"):
        if constant is not None:
            divisor = ir.value_of(x.inputs[1]) if function == "div" else None
            return sizes[0] * (constant if divisor is None else 1 / max(float(np.abs(divisor).min()), 1e-30))
        # A square inflates. A gate or a normalisation, which is what other products and quotients mostly are, does not.
        return sizes[0] * sizes[1] if x.inputs[0] is x.inputs[1] else _MODERATE
    if function in ("sqrt", "rsqrt", "log"):
        return min(sizes[0], _MODERATE) if function == "sqrt" else _MODERATE
    return max(sizes)


def _is(x: Tensor, function: str) -> bool:
    return x.op == ir.Map(function)


def _source(x: Tensor) -> Tensor:
    while isinstance(x.op, ir.Reshape | ir.Transpose | ir.View):
        x = x.inputs[0]
    return x
