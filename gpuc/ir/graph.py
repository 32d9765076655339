"""A whole model: its named tensors, the order to compute them in, and its NumPy meaning."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpuc.artifact.records import Quantization
from gpuc.ir.limits import afford, too_much_to_fold
from gpuc.ir.primitives import Constant, Input
from gpuc.ir.tensor import Tensor, compute, folding_cost


@dataclass(frozen=True)
class Port:
    name: str
    tensor: Tensor
    quantization: Quantization | None = None


@dataclass(frozen=True)
class State:
    """A float32 or int32 placeholder that is zero in the first run, and then what `update` was in the run before."""

    placeholder: Tensor
    update: Tensor


@dataclass(frozen=True)
class Landmark:
    """A tensor that the source model has too, which its own runtime can show under `key`."""

    key: str
    source_op: str
    tensor: Tensor


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...] = ()
    guards: tuple[Port, ...] = ()
    """Scalar bools, each named by the reason that a run's results are wrong if it is true."""
    landmarks: tuple[Landmark, ...] = ()

    @property
    def placeholders(self) -> list[Tensor]:
        return [port.tensor for port in self.inputs] + [state.placeholder for state in self.states]

    @property
    def results(self) -> list[Tensor]:
        return [port.tensor for port in self.outputs + self.guards] + [state.update for state in self.states]

    def with_results(self, results: Iterable[Tensor]) -> "Graph":
        results = iter(results)
        return replace(
            self,
            outputs=tuple(replace(port, tensor=next(results)) for port in self.outputs),
            guards=tuple(replace(port, tensor=next(results)) for port in self.guards),
            states=tuple(replace(state, update=next(results)) for state in self.states),
        )

    def __str__(self) -> str:
        names = {x: f"%{n}" for n, x in enumerate(ancestors(self.results))}
        lines = [f"{name} = {x} {' '.join(names[operand] for operand in x.inputs)}" for x, name in names.items()]
        return "\n".join(lines + [f"output {port.name!r} = {names[port.tensor]}" for port in self.outputs])


def ancestors(results: Sequence[Tensor], rank: Mapping[Tensor, int] | None = None) -> list[Tensor]:
    """The results and all that they are made from, each after its operands, which are taken in order of `rank`."""
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    stack = [(x, False) for x in reversed(results)]
    while stack:
        x, ready = stack.pop()
        if ready:
            order.append(x)
        elif x not in seen:
            seen.add(x)
            operands = sorted(x.inputs, key=rank.__getitem__) if rank else x.inputs
            stack += [(x, True), *((operand, False) for operand in reversed(operands))]
    return order


def count_uses(results: Sequence[Tensor]) -> Counter[Tensor]:
    return Counter([*results, *(operand for x in ancestors(results) for operand in x.inputs)])


def interpret(
    results: Sequence[Tensor], meaning: Callable[[Tensor, Sequence[np.ndarray]], np.ndarray]
) -> list[np.ndarray]:
    """Give each tensor a value from those of its operands, holding each no longer than it is needed."""
    uses = count_uses(results)
    values: dict[Tensor, np.ndarray] = {}
    for x in ancestors(results):
        values[x] = meaning(x, [values[operand] for operand in x.inputs])
        for operand in x.inputs:
            uses[operand] -= 1
            if not uses[operand]:
                del values[operand]
    return [values[x] for x in results]


def value(x: Tensor, operands: Sequence[np.ndarray], feeds: Mapping[str, np.ndarray]) -> np.ndarray:
    if isinstance(x.op, Input):
        return np.asarray(feeds[x.op.name])
    return x.op.array if isinstance(x.op, Constant) else compute(x.op, operands, x.shape, x.dtype)


def evaluate(results: Sequence[Tensor], feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """What the tensors mean, in NumPy. This folds constants and checks passes; it never runs a user's model."""
    return interpret(results, partial(value, feeds=feeds))


def value_of(x: Tensor, needed: bool = False) -> np.ndarray | None:
    """The tensor's value, if constants alone decide it. One that costs too much is None too, unless it is `needed`."""
    if isinstance(x.op, Constant):
        return x.op.array
    if not x.static:
        return None
    if afford(cost := sum(folding_cost(y.op, y.inputs, y.shape) for y in ancestors([x]))):
        return evaluate([x], {})[0]
    if needed:
        raise too_much_to_fold(cost)
    return None
