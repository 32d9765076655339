"""Fits a graph to a GPU's 32-bit numbers. What would not fit is refused, when compiling or when running."""

from dataclasses import replace

import numpy as np

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.ir import Graph, Tensor
from gpuc.ir.pointwise import POINTWISE
from gpuc.ir.tensor import build
from gpuc.passes.rewrite import array_of, rewrite

TYPES = ("float32", "float16", "int64", "int32", "int16", "uint16", "int8", "uint8", "bool")

_LOW, _HIGH = -(1 << 31), (1 << 31) - 1
_Bounds = tuple[float, float]


def narrow_types(graph: Graph) -> Graph:
    graph = rewrite(graph, [_saturate_bound])
    tensors = ir.ancestors([*graph.results, *(port.tensor for port in graph.inputs)])
    results = set(graph.results)
    for x in tensors:
        if x.dtype.name not in TYPES and not (x.static and x.dtype.kind == "f" and x not in results):
            what = f"Input {x.op.name!r}" if isinstance(x.op, ir.Input) else _describe(x)
            raise UnsupportedError(f"{what} has the type {x.dtype}. Export the model with one of {', '.join(TYPES)}.")
        for y in (*x.inputs, *([x] if x in results else [])):
            if not _fits(y).all():
                raise UnsupportedError(f"{_describe(x)} uses an int64 constant beyond 32 bits, all that a GPU has.")
    return replace(graph, guards=graph.guards + _overflow_guards(tensors))


def _describe(x: Tensor) -> str:
    return f"Operator {x.origin[0]!r}" if x.origin else "The model"


def _fits(x: Tensor) -> np.ndarray:
    c = array_of(x)
    return np.array(True) if c is None or c.dtype != np.int64 else (c >= _LOW) & (c <= _HIGH)


def _saturate_bound(x: Tensor) -> Tensor | None:
    """Exporters use int64's extremes to mean "no bound", which needs no more than 32 bits."""
    if not isinstance(x.op, ir.Map) or all(_fits(y).all() for y in x.inputs):
        return None
    function, arrays = x.op.function, [array_of(y) for y in x.inputs]

    def saturated(low: int | None, high: int | None) -> Tensor:
        bounded = [
            y if c is None else ir.constant(np.clip(c, low, high)) for y, c in zip(x.inputs, arrays, strict=True)
        ]
        return ir.apply(function, *bounded)

    if POINTWISE[function].predicate:
        decided = POINTWISE[function].numpy(*(0 if c is None else c for c in arrays))
        return ir.apply("where", _fits(x.inputs[0]) & _fits(x.inputs[1]), saturated(_LOW, _HIGH), decided)
    if function in ("min", "max"):
        y = saturated(None, _HIGH) if function == "min" else saturated(_LOW, None)
        return y if all(_fits(operand).all() for operand in y.inputs) else None
    return None


def _overflow_guards(tensors: list[Tensor]) -> tuple[ir.Port, ...]:
    """Repeat in floats each int64 operation that might overflow, and raise a guard if that comes out too large."""
    bounds: dict[Tensor, _Bounds] = {}
    guards = []
    for x in tensors:
        if x.dtype.kind == "f":
            continue
        least, most = (0, 1) if x.dtype.kind == "b" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        least, most = max(least, _LOW), min(most, _HIGH)
        low, high = _bounds(x, [bounds.get(y, (-np.inf, np.inf)) for y in x.inputs]) or (least, most)
        fits = least <= low and high <= most
        bounds[x] = (low, high) if fits else (least, most)
        if not fits and x.dtype == np.int64:
            with ir.source_ops(*x.origin):
                overflow = ir.reduce("max", ir.apply("abs", _in_floats(x)) >= 2.0**31, range(x.rank))
            guards.append(ir.Port(f"{_describe(x)} gave an int64 value beyond 32 bits, all that a GPU has", overflow))
    return tuple(guards)


def _bounds(x: Tensor, operands: list[_Bounds]) -> _Bounds | None:
    """What the exact result lies within, or None if it is sure to fit its type."""
    if isinstance(x.op, ir.Constant):
        return float(x.op.array.min(initial=0)), float(x.op.array.max(initial=0))
    if isinstance(x.op, ir.Input):
        return None
    function = getattr(x.op, "function", "")
    sizes = [max(-low, high, 1) for low, high in operands]
    if isinstance(x.op, ir.Contract):
        size = sizes[0] * sizes[1] * (x.inputs[0].size * x.shape[-1] / x.size)
    elif function in ("pow", "shift_left", "to_int") or (function == "mul" and isinstance(x.op, ir.Reduce)):
        size = np.inf
    elif function == "add" and isinstance(x.op, ir.Reduce):
        size = sizes[0] * (x.inputs[0].size / x.size)
    elif function in ("add", "sub", "mul"):
        size = sizes[0] * sizes[1] if function == "mul" else sizes[0] + sizes[1]
    elif function in ("", "copy", "where", "min", "max"):
        taken = [operands[0], (x.op.fill or 0,) * 2] if isinstance(x.op, ir.View) else operands
        return max(min(low for low, _ in taken), _LOW), min(max(high for _, high in taken), _HIGH)
    elif function in ("div", "floor_div", "mod", "fmod", "neg", "abs"):
        size = min(sizes[-1] if function.endswith("mod") else sizes[0], _HIGH)
    else:
        return None
    return -size, size


def _in_floats(x: Tensor) -> Tensor:
    operands = [ir.cast(y, np.float32) for y in x.inputs]
    if x.op == ir.Map("to_int"):
        return operands[0]
    if x.op == ir.Map("shift_left"):
        return operands[0] * ir.apply("pow", 2, operands[1])
    return build(x.op, operands, x.shape, np.dtype(np.float32))  # type: ignore[arg-type]
