"""The nodes of an ONNX graph: their names, what they call, and how they depend on each other."""

from collections.abc import Iterator, Sequence

import onnx
from onnx import AttributeProto, NodeProto


class Functions:
    """Those that a model defines."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def find(self, node: NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((node.domain, node.op_type, node.overload))

    def callees(self, node: NodeProto) -> list[Sequence[NodeProto]]:
        return [body.node for body in (self.find(node), *_subgraphs(node)) if body is not None]


def domain_of(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def operator_of(node: NodeProto) -> str:
    """Its name in the registry."""
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else f"{node.op_type}"


def in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """Each node after those that it reads. ONNX asks for this order, but some converters do not keep it."""
    makers = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    seen: set[int] = set()
    stack = [(n, False) for n in reversed(range(len(nodes)))]
    while stack:
        n, ready = stack.pop()
        if ready:
            yield nodes[n]
        elif n not in seen:
            seen.add(n)
            stack += [(n, True), *((makers[name], False) for name in reads(nodes[n]) if name in makers)]


def reads(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from around them."""
    yield from node.input
    for graph in _subgraphs(node):
        own = {value.name for value in [*graph.input, *graph.initializer]}.union(*(n.output for n in graph.node))
        inner = [*(name for n in graph.node for name in reads(n)), *(value.name for value in graph.output)]
        yield from (name for name in inner if name not in own)


def _subgraphs(node: NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def inner_nodes(node: NodeProto) -> list[NodeProto]:
    return [inner for graph in _subgraphs(node) for inner in graph.node]
