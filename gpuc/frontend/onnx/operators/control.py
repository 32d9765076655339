"""Branches, loops, selections and sequences, all of which constants must decide, so that none is left at run time."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend.onnx.operands import Value, integer, ints, known
from gpuc.ir import Tensor
from gpuc.ir.limits import count_parts, unrolling
from gpuc.ops.movement import gather, split, squeeze, stack, unstack

UNDECIDED = "gpuc compiles it only where constants decide it, not the data"


@dataclass(frozen=True)
class Subgraph:
    lower: Callable[..., list]
    """Takes its inputs, and gives its outputs."""
    measure: Callable[..., int]
    """As a loop's body: takes the most steps allowed and the first step's inputs, and gives the number of steps."""


def decided(x: Tensor) -> np.ndarray:
    if not x.static:
        raise UnsupportedError(UNDECIDED)
    return known(x)


def non_zero(x: Tensor) -> Tensor:
    """PyTorch writes `arange` with this before opset 11."""
    return ir.constant(np.nonzero(np.atleast_1d(decided(x))), np.int64)


def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    chosen = squeeze(non_zero(condition), 0)
    return gather(ir.reshape(x, [x.size]), chosen, 0) if axis is None else gather(x, chosen, axis)


def branch(cond: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple((then_branch if decided(cond) else else_branch).lower())


def loop(m: Tensor | None = None, cond: Tensor | None = None, *state: Value, body: Subgraph) -> tuple[Value, ...]:
    steps = sys.maxsize if m is None else max(decided(m).item(), 0)
    if cond is not None:
        steps = body.measure(steps, ir.constant(0, np.int64), cond, *state)
    going, carried, scanned = ir.constant(True) if cond is None else cond, list(state), []
    for step in range(steps):
        with unrolling(step, steps):
            going, *results = body.lower(ir.constant(step, np.int64), going, *carried)
        carried = results[: len(state)]
        scanned.append(results[len(state) :])
    return *carried, *(stack(parts, 0) for parts in zip(*scanned, strict=True))


def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    def axis(axes: Sequence[int], n: int) -> int:
        return axes[n] if axes else 0

    def directed(parts: Sequence[Tensor], directions: Sequence[int], n: int) -> Sequence[Tensor]:
        return parts[::-1] if directions and directions[n] else parts

    states = len(inputs) - num_scan_inputs
    carried, sequences, scanned = list(inputs[:states]), [], []
    for n, x in enumerate(inputs[states:]):
        sequences.append(directed(unstack(x, axis(scan_input_axes, n)), scan_input_directions, n))
    for step, elements in enumerate(zip(*sequences, strict=True)):
        with unrolling(step, len(sequences[0])):
            results = body.lower(*carried, *elements)
        carried = results[:states]
        scanned.append(results[states:])
    return *carried, *(
        stack(directed(parts, scan_output_directions, n), axis(scan_output_axes, n))
        for n, parts in enumerate(zip(*scanned, strict=True))
    )


def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    return sequence[decided(position).item()]


def sequence_insert(sequence: list[Tensor], tensor: Tensor, position: Tensor | None = None) -> list[Tensor]:
    at = len(sequence) if position is None else decided(position).item()
    return [*sequence[:at], tensor, *sequence[at:]]


def sequence_erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    rest = list(sequence)
    del rest[-1 if position is None else decided(position).item()]
    return rest


def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return stack(sequence, axis) if new_axis else ir.concat(sequence, axis)


def split_to_sequence(x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if lengths is not None and lengths.rank:
        count_parts(lengths.size)
        return split(x, ints(lengths, lengths.size), axis)
    extent, length = x.shape[ir.normalize_axis(axis, x.rank)], 1 if lengths is None else integer(lengths)
    count_parts(extent // length)
    parts = split(x, [min(length, extent - start) for start in range(0, extent, length)], axis)
    return [squeeze(part, axis) for part in parts] if lengths is None and not keepdims else parts


def optional_get_element(x: Value) -> Value:
    if x is None:
        raise ModelError("its input is absent")
    return x
