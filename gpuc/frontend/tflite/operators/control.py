"""Operators that call subgraphs or keep variables. Calls are inlined, and loops are unrolled."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuc import ir
from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend.constants import NotConstantError
from gpuc.frontend.tflite.operators.base import stored
from gpuc.frontend.tflite.values import Resource, Value
from gpuc.ir import Tensor
from gpuc.ir.limits import unrolling

if TYPE_CHECKING:
    from gpuc.frontend.tflite.lowering import Scope


def composite(*arguments: Value, scope: Scope, decomposition_subgraph_index: int) -> list[Value]:
    return scope.call(decomposition_subgraph_index, arguments)


def if_(
    condition: Tensor, *arguments: Value, scope: Scope, then_subgraph_index: int, else_subgraph_index: int
) -> list[Value]:
    """With a condition that comes at run time, both branches run and one's results are kept."""
    if (taken := ir.value_of(condition, needed=True)) is not None:
        return scope.call(then_subgraph_index if taken.item() else else_subgraph_index, arguments)
    before = dict(scope.variables.current)
    branches = [scope.call(index, arguments) for index in (then_subgraph_index, else_subgraph_index)]
    if scope.variables.current != before:
        raise UnsupportedError("a branch changes a variable under a data-dependent condition")
    results: list[Value] = []
    for a, b in zip(*branches, strict=True):
        if not (isinstance(a, Tensor) and isinstance(b, Tensor) and a.shape == b.shape):
            raise NotConstantError("the shape of its result is data-dependent")
        results.append(ir.apply("where", ir.reshape(condition, ()), a, b))
    return results


def while_(*arguments: Value, scope: Scope, cond_subgraph_index: int, body_subgraph_index: int) -> list[Value]:
    steps = scope.measure(cond_subgraph_index, body_subgraph_index, arguments)
    carried = list(arguments)
    # The condition's subgraph is still called, since it may assign variables.
    scope.call(cond_subgraph_index, carried)
    for step in range(steps):
        with unrolling(step, steps):
            carried = scope.call(body_subgraph_index, carried)
            scope.call(cond_subgraph_index, carried)
    return carried


def call_once(*, scope: Scope, init_subgraph_index: int) -> tuple[()]:
    """What it assigns is each variable's value before the first run."""
    before = dict(scope.variables.current)
    scope.call(init_subgraph_index, [])
    for key, initial in list(scope.variables.current.items()):
        if initial is not before.get(key):
            scope.variables.keep(key, initial)
    return ()


def var_handle(*, container: bytes | None, shared_name: bytes | None) -> Resource:
    return Resource(container or b"", shared_name or b"")


def read_variable(handle: Resource, *, scope: Scope) -> Tensor:
    if handle not in scope.variables.current:
        raise ModelError("the variable is read before anything is assigned to it")
    return scope.variables.current[handle]


def assign_variable(handle: Resource, value: Tensor, *, scope: Scope) -> tuple[()]:
    scope.variables.current[handle] = value
    return ()


OPERATORS = {
    "ASSIGN_VARIABLE": stored(assign_variable),
    "CALL_ONCE": stored(call_once),
    "IF": stored(if_),
    "READ_VARIABLE": stored(read_variable),
    "STABLEHLO_COMPOSITE": stored(composite),
    "VAR_HANDLE": stored(var_handle),
    "WHILE": stored(while_),
}
