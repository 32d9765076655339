"""Walks a subgraph, and does around each operator's function what they all share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from tflite import ActivationFunctionType

from gpuc import ir
from gpuc.errors import GpucError, ModelError, UnsupportedError
from gpuc.frontend.calls import reachable
from gpuc.frontend.loops import Loop, LoopNode, measure
from gpuc.frontend.tflite.integer import dynamic_range
from gpuc.frontend.tflite.model import Model, Node, TensorInfo
from gpuc.frontend.tflite.operators import OPERATORS
from gpuc.frontend.tflite.operators.base import Operands, Operator
from gpuc.frontend.tflite.operators.elementwise import activate
from gpuc.frontend.tflite.values import (
    Complex,
    Resource,
    Value,
    dtype_of,
    from_array,
    known,
    to_real,
    to_stored,
    zero_of,
)
from gpuc.frontend.tflite.variables import ON_RESOURCES, Variables
from gpuc.ir import Tensor
from gpuc.ir.limits import check_size, count_nodes, spend
from gpuc.ops.math import clip

_ACTIVATION = "fused_activation_function"
_VARIABLES = object()
"""Among a loop's values, one that stands for all resource variables, and is new in every step."""


@dataclass
class Scope:
    """One model's lowering, as the operators that call subgraphs or keep state see it."""

    model: Model
    variables: Variables = field(default_factory=Variables)

    def call(self, index: int, arguments: Sequence[Value]) -> list[Value]:
        """Inline a subgraph."""
        return self.trace(index, arguments)[0]

    def trace(self, index: int, arguments: Sequence[Value]) -> tuple[list[Value], dict[TensorInfo, Value]]:
        """A subgraph's results, and all of its values."""
        subgraph = self.model.subgraphs[index]
        count_nodes(len(subgraph.nodes))
        spend(len(arguments))
        values = dict(zip(subgraph.inputs, arguments, strict=True))
        for node in subgraph.nodes:
            self.lower(node, values)
        return [self._read(info, values) for info in subgraph.outputs], values

    def measure(self, test_index: int, body_index: int, arguments: Sequence[Value]) -> int:
        """The number of steps that a loop of these subgraphs takes."""
        test, body = self.model.subgraphs[test_index], self.model.subgraphs[body_index]
        if test is body:
            raise ModelError("its condition and its body are the same subgraph")
        scratch = Scope(self.model, self.variables.copy())
        values = dict(zip(test.inputs + body.inputs, [*arguments, *arguments], strict=True))

        def wrap(node: Node) -> LoopNode:
            operators = {each.operator for each in reachable([node], self.model.callees)}
            hidden = [_VARIABLES] if operators & ON_RESOURCES else []
            lower = partial(scratch.lower, node, values)
            return LoopNode([*filter(None, node.inputs), *hidden], [*node.outputs, *hidden], lower)

        def read(key: Any) -> object:
            return object() if key is _VARIABLES else scratch._read(key, values)

        (condition,) = test.outputs
        carried = dict(zip([*test.inputs, *body.inputs, _VARIABLES], [*body.outputs * 2, _VARIABLES], strict=True))
        loop = Loop(list(map(wrap, test.nodes)), condition, list(map(wrap, body.nodes)), carried, values, read)
        return measure(loop, lambda x: known(x, "number of turns").item())

    def lower(self, node: Node, values: dict[TensorInfo, Value]) -> None:
        """Adds the node's results to the values."""
        try:
            with ir.source_ops(node.label), np.errstate(all="ignore"):
                operands = [info and self._read(info, values) for info in node.inputs]
                for info, result in zip(node.outputs, self._results(node, operands), strict=True):
                    if not isinstance(result, Resource):
                        check_size("its result", (result.real if isinstance(result, Complex) else result).shape)
                    values[info] = result
        except GpucError as error:
            raise type(error)(f"{node.label}: {error}") from error
        except Exception as error:
            raise ModelError(f"{node.label}: its operands or options are not valid ({error!r})") from error

    def _read(self, info: TensorInfo, values: dict[TensorInfo, Value]) -> Value:
        if info not in values:
            if info.variable:
                return self.variables.read_tensor(info)
            if info.data is None and 0 not in info.shape:
                dtype_of(info)  # A type that the reader does not decode is the better explanation.
                raise ModelError(f"tensor {info.name!r} is used, but it has no data and no operator computes it")
            values[info] = from_array(np.empty(info.shape, dtype_of(info)) if info.data is None else info.data)
        return values[info]

    def _results(self, node: Node, operands: list[Any]) -> Sequence[Value]:
        operator = OPERATORS[node.operator]
        options: dict[str, Any] = _options(node, operator) | {"node": node, "scope": self}
        if operator.hybrid and node.outputs[0].type == "float32":
            operands = list(map(_signed, operands))
        if operator.operands is Operands.STORED or (operator.complex and node.outputs[0].type == "complex64"):
            return _invoke(operator, operands, options)
        if any(isinstance(x, Complex) for x in operands):
            return _move_complex(operator, operands, options)

        activation = 0 if _ACTIVATION in operator.keywords else options.get(_ACTIVATION, 0)
        if operator.operands is Operands.MOVED and not activation and (zero := _shared_zero(node)) is not None:
            results = _invoke(operator, operands, options | {"zero": zero})
            return [ir.cast(x, dtype_of(info)) for x, info in zip(results, node.outputs, strict=True)]
        if operator.integer and node.outputs[0].quantization and activation != ActivationFunctionType.TANH:
            steps = operator.integer(lambda whole: _invoke(operator, whole, options)[0], operands, node)
            if steps is not None:
                return [_saturate(steps, activation, node.outputs[0])]

        operands = [info and to_real(x, info) for x, info in zip(operands, node.inputs, strict=True)]
        if operator.dynamic and node.outputs[0].type == "float32" and (weights := node.inputs[1]):
            at = next(n for n, info in enumerate(node.inputs) if info and info.type == "float32")
            run = operator.dynamic(operands[at], operands[1])
            operands[at] = dynamic_range(operands[at], weights, run, asymmetric=weights.type != "uint8")
        first, *others = _invoke(operator, operands, options)
        results = [activate(first, activation), *others]
        return [to_stored(x, info) for x, info in zip(results, node.outputs, strict=True)]


def _saturate(steps: Tensor, activation: int, info: TensorInfo) -> Tensor:
    """Store whole steps, within the range that both the activation and the element type allow."""
    widest = ir.constant([-np.inf, np.inf], np.float32)
    low, high = known(to_stored(activate(widest, activation), info), "range")
    return ir.cast(clip(steps + zero_of(info), low, high), dtype_of(info))


def _options(node: Node, operator: Operator) -> dict[str, Any]:
    if not node.custom_options:
        return dict(node.options)
    if operator.struct:
        row = np.frombuffer(node.custom_options, "<i4", len(node.custom_options) // 4)
        return dict(zip(operator.struct, row.tolist(), strict=False))
    # Only the entries that the operator names are decoded, as a damaged map can nest without end.
    entries = flexbuffers.GetRoot(node.custom_options).AsMap
    return {key.AsKey: entries[key.AsKey].Value for key in entries.Keys if key.AsKey in operator.keywords}


def _invoke(operator: Operator, operands: Sequence[Any], options: dict[str, Any]) -> list[Any]:
    results = operator.lower(*operands, **{name: options[name] for name in operator.keywords if name in options})
    return [results] if isinstance(results, Value) else list(results)


def _move_complex(operator: Operator, operands: Sequence[Any], options: dict[str, Any]) -> list[Value]:
    if operator.operands is not Operands.MOVED or any(info.type != "complex64" for info in options["node"].outputs):
        raise UnsupportedError("it is not supported on complex numbers")
    real = _invoke(operator, [x.real if isinstance(x, Complex) else x for x in operands], options)
    imag = _invoke(operator, [x.imag if isinstance(x, Complex) else x for x in operands], options)
    return list(map(Complex, real, imag))


def _shared_zero(node: Node) -> int | None:
    """The zero point, if the node's tensors are quantized alike and it gives no floats."""
    found = {info.quantization for info in node.inputs + node.outputs if info and info.quantization}
    if len(found) != 1 or any("float" in info.type for info in node.outputs):
        return None
    zero, *others = found.pop().zero_points
    return None if others else zero


def _signed(x: Tensor | None) -> Tensor | None:
    """The first converters labelled dynamic-range weights as uint8, though their bytes are int8."""
    if x is not None and isinstance(x.op, ir.Constant) and x.dtype == np.uint8:
        return ir.constant(x.op.array.view(np.int8))
    return x
