"""Walks a graph's nodes, inlining functions and subgraphs, and gathers everything unsupported into one error."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto

from gpuc import ir
from gpuc.errors import GpucError, ModelError, UnsupportedError
from gpuc.frontend.calls import check_calls, reachable
from gpuc.frontend.constants import NotConstantError
from gpuc.frontend.loops import Loop, LoopNode, measure
from gpuc.frontend.onnx import registry
from gpuc.frontend.onnx.nodes import Functions, domain_of, in_order, inner_nodes, operator_of, reads
from gpuc.frontend.onnx.operands import Value, decided
from gpuc.frontend.onnx.operators.control import Subgraph
from gpuc.frontend.onnx.schemas import check_against_schema, standard_body
from gpuc.frontend.onnx.weights import Weights
from gpuc.ir.limits import MAX_STEPS, check_size, count_nodes, spend

_NEXT_STEP = "<next step>"


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """Those of the function whose body this is."""
    blocked: set[str] = field(default_factory=set)
    """The values that come from something unsupported."""
    label: str | None = None
    """Inside one of ONNX's own function bodies, the model's node that it stands for."""
    main: bool = False
    """Whether this is the model's own graph, and not a subgraph or a function's body."""


class _Blocked(Exception):
    """A value comes from something unsupported, which is already on record."""


@contextmanager
def explaining(subject: str, own_errors: bool = True) -> Iterator[None]:
    """Say what an error is about. A malformed model can break an operator in any way, so each becomes a ModelError."""
    try:
        yield
    except (_Blocked, UnsupportedError):
        raise
    except GpucError as error:
        if own_errors:
            raise ModelError(f"{subject}: {str(error).rstrip('.')}.") from error
        raise
    except Exception as error:
        raise ModelError(f"{subject}: it is malformed ({type(error).__name__}: {error}).") from error


def opset_versions(source: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in source.opset_import}


class Importer:
    def __init__(self, model: onnx.ModelProto, weights: Weights) -> None:
        self._weights = weights
        self._functions = Functions(model)
        self._orders: dict[int, tuple[object, list[NodeProto]]] = {}
        self._unsupported: dict[str, dict[str, None]] = {}
        self._deciding_inputs: set[str] = set()
        self._endless = False
        """Whether a loop was too long. That refuses the model, so no time goes into measuring others."""
        self.landmarks: list[ir.Landmark] = []

    def lower_model(self, graph: onnx.GraphProto, scope: Scope, inputs: Mapping[str, Value]) -> list[Value]:
        check_calls(graph.node, self._functions.callees)
        try:
            return self._lower_graph(graph, scope, inputs, main=True)
        except _Blocked:
            lines = ["The model uses what gpuc cannot compile. Export it without these, or cut it before them:"]
            for problem, (first, *others) in sorted(self._unsupported.items()):
                lines.append(f"  {problem} (node {first!r}{f' and {len(others)} more' if others else ''})")
            if self._deciding_inputs:
                raise NotConstantError("\n".join(lines), self._deciding_inputs) from None
            raise UnsupportedError("\n".join(lines)) from None

    def _lower_graph(
        self, graph: onnx.GraphProto, outer: Scope, inputs: Mapping[str, Value], main: bool = False
    ) -> list[Value]:
        scope = self._enter(graph, outer, inputs, main)
        return self._lower_nodes(graph.node, scope, [value.name for value in graph.output])

    def _enter(self, graph: onnx.GraphProto, outer: Scope, inputs: Mapping[str, Value], main: bool = False) -> Scope:
        spend(len(graph.initializer) + len(inputs))
        scope = replace(outer, values=outer.values.new_child(), blocked=set(outer.blocked), main=main)
        for tensor in graph.initializer:
            with explaining(f"Initializer {tensor.name!r}"):
                scope.values[tensor.name] = ir.constant(self._weights.dense(tensor))
        for sparse in graph.sparse_initializer:
            with explaining(f"Initializer {sparse.values.name!r}"):
                scope.values[sparse.values.name] = ir.constant(self._weights.sparse(sparse))
        scope.values.update(inputs)
        return scope

    def _measure(self, body: onnx.GraphProto, outer: Scope, most: int, *inputs: Value) -> int:
        step, going, *_ = names = [value.name for value in body.input]
        scope = self._enter(body, outer, dict(zip(names, inputs, strict=False)))
        values: ChainMap[str, Any] = scope.values

        def lower(node: NodeProto) -> None:
            if not self._try_node(node, scope):
                raise _Blocked

        nodes = [
            LoopNode(set(filter(None, reads(node))), list(filter(None, node.output)), partial(lower, node))
            for node in self._in_order(body.node)
        ]
        nodes.append(LoopNode([step], [_NEXT_STEP], lambda: values.update({_NEXT_STEP: values[step] + 1})))
        carried = dict(zip(names, [_NEXT_STEP, *(value.name for value in body.output)], strict=False))
        try:
            if self._endless:
                raise _Blocked
            steps = measure(Loop([], going, nodes, carried, values, partial(_look_up, scope=scope)), decided, most)
        except _Blocked:
            self._record_unsupported(body.node)
            raise
        self._endless = steps > MAX_STEPS
        return steps

    def _lower_nodes(self, nodes: Sequence[NodeProto], scope: Scope, outputs: Sequence[str]) -> list[Value]:
        count_nodes(len(nodes) or 1)
        for node in self._in_order(nodes):
            if not self._try_node(node, scope):
                scope.blocked.update(filter(None, node.output))
        return [_look_up(name, scope) for name in outputs]

    def _in_order(self, nodes: Sequence[NodeProto]) -> list[NodeProto]:
        """A loop asks at each step, and sorting reads even the branches that are not taken."""
        if id(nodes) not in self._orders:
            self._orders[id(nodes)] = nodes, list(in_order(nodes))  # Holding on to them keeps the id theirs.
        return self._orders[id(nodes)][1]

    def _try_node(self, node: NodeProto, scope: Scope) -> bool:
        """Define the node's outputs, or record why not."""
        known = self._functions.find(node) or registry.is_supported(operator_of(node))
        if not known or not scope.blocked.isdisjoint(node.input):
            # What is blocked in one of ONNX's own bodies is no more to blame than the node that is on record.
            self._record_unsupported([] if known and scope.label else [node])
            return False
        label = scope.label or _label(node)
        try:
            with explaining(f"{node.op_type} node {_name(node)!r}"), ir.source_ops(label), np.errstate(all="ignore"):
                self._define(node, self._lower_node(node, scope, label), scope)
        except _Blocked:
            return False
        except UnsupportedError as error:
            self._record(label, str(error))
            self._deciding_inputs.update(error.inputs if isinstance(error, NotConstantError) else ())
            self._record_unsupported(inner_nodes(node))
            return False
        return True

    def _lower_node(self, node: NodeProto, scope: Scope, label: str) -> Sequence[Value]:
        inputs = [_look_up(name, scope) for name in node.input]
        attributes = {a.name: scope.attributes.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
        given = {name: a for name, a in attributes.items() if a is not None}
        if function := self._functions.find(node):
            return self._call(function, node, inputs, given, scope)
        name, opset = operator_of(node), scope.opsets.get(domain_of(node.domain), 1)
        check_against_schema(name, inputs, opset)
        if name in registry.FUNCTIONS:
            body, given = standard_body(node, inputs, given, opset)
            return self._call(body, node, inputs, given, replace(scope, label=label))
        arguments = {name: self._attribute(a, scope) for name, a in given.items() if not name.startswith("_")}
        if name == "Split":
            arguments["num_outputs"] = len(node.output)  # Before opset 18, nothing else says it.
        result = registry.find(name, opset)(*inputs, **arguments)
        return result if isinstance(result, tuple) else [result]

    def _call(
        self,
        function: onnx.FunctionProto,
        node: NodeProto,
        inputs: Sequence[Value],
        attributes: Mapping[str, AttributeProto],
        caller: Scope,
    ) -> list[Value]:
        scope = Scope(
            {**caller.opsets, **opset_versions(function)},
            ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))),
            {a.name: a for a in function.attribute_proto} | dict(attributes),
            label=caller.label,
        )
        wanted = [inner if outer else "" for inner, outer in zip(function.output, node.output, strict=False)]
        return self._lower_nodes(function.node, scope, wanted)

    def _attribute(self, attribute: AttributeProto, scope: Scope) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [text.decode() for text in value]
            case AttributeProto.TENSOR:
                return ir.constant(self._weights.dense(value))
            case AttributeProto.SPARSE_TENSOR:
                return ir.constant(self._weights.sparse(value))
            case AttributeProto.GRAPH:
                names = [declared.name for declared in value.input]
                return Subgraph(
                    lambda *inputs: self._lower_graph(value, scope, dict(zip(names, inputs, strict=False))),
                    partial(self._measure, value, scope),
                    len(value.output),
                )
        return value

    def _define(self, node: NodeProto, results: Sequence[Value], scope: Scope) -> None:
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"gpuc gives only {len(results)} of its {len(node.output)} outputs")
        for name, result in zip(node.output, results, strict=False):
            if isinstance(result, ir.Tensor):
                check_size("its result", result.shape)
                if scope.main and name and isinstance(name, str) and not result.static:
                    self.landmarks.append(ir.Landmark(name, _label(node), result))
            scope.values[name] = result

    def _record_unsupported(self, nodes: Sequence[NodeProto]) -> None:
        """Record the unsupported operators among nodes that were not lowered, and in their functions and subgraphs."""
        for node in reachable(nodes, self._functions.callees):
            name = operator_of(node)
            if not self._functions.find(node) and (name in registry.REFUSED or not registry.is_supported(name)):
                self._record(_label(node), registry.REFUSED.get(name, "gpuc has no such operator"))

    def _record(self, label: str, reason: str) -> None:
        operator, _, node = label.partition(" ")
        self._unsupported.setdefault(f"{operator}: {reason}", {})[node] = None


def _look_up(name: str, scope: Scope) -> Value:
    if not name:
        return None
    if name in scope.blocked:
        raise _Blocked
    if name not in scope.values:
        raise ModelError(f"nothing in the model makes the value {name!r}")
    return scope.values[name]


def _label(node: NodeProto) -> str:
    return f"{operator_of(node)} {_name(node)}"


def _name(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")
