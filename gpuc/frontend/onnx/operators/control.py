"""Branches and loops, which constants must decide, so that none is left at run time."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuc import ir
from gpuc.frontend.onnx.operands import Value, decided, full
from gpuc.ir import Tensor
from gpuc.ir.limits import unrolling
from gpuc.ops.movement import stack, unstack


@dataclass(frozen=True)
class Subgraph:
    lower: Callable[..., list]
    """Takes its inputs, and gives its outputs."""
    measure: Callable[..., int]
    """As a loop's body: takes the most steps allowed and the first step's inputs, and gives the number of steps."""
    output_count: int


def branch(cond: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple((then_branch if decided(cond) else else_branch).lower())


def loop(m: Tensor | None = None, cond: Tensor | None = None, *state: Value, body: Subgraph) -> tuple[Value, ...]:
    steps = sys.maxsize if m is None else max(decided(m).item(), 0)
    if cond is not None:
        steps = body.measure(steps, ir.constant(0, np.int64), cond, *state)
    going, carried, scanned = ir.constant(True) if cond is None else cond, list(state), []
    if not steps and body.output_count > 1 + len(state):
        # Only a step shows the shapes and types of what it would have scanned.
        scans = body.lower(ir.constant(0, np.int64), going, *state)[1 + len(state) :]
        return *state, *(full((0, *x.shape), 0, x.dtype) for x in scans)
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
