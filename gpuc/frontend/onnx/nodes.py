"""How the nodes of an ONNX graph depend on each other, and how many they come to."""

from collections.abc import Callable, Iterator, Sequence

import onnx
from onnx import AttributeProto, NodeProto

from gpuc.ir.limits import check_extent

_Lookup = Callable[[NodeProto], onnx.FunctionProto | None]


def check_nodes(nodes: Sequence[NodeProto], function_of: _Lookup) -> None:
    """Refuse too many or too deep, before any is lowered. Functions that call each other multiply."""
    _count(nodes, 0, function_of, {})


def _count(nodes: Sequence[NodeProto], depth: int, function_of: _Lookup, sizes: dict[tuple[int, int], int]) -> int:
    check_extent(total := len(nodes), depth)
    for node in nodes:
        if function := function_of(node):
            if (key := (id(function), depth)) not in sizes:
                sizes[key] = _count(function.node, depth + 1, function_of, sizes)
            total += sizes[key]
        total += sum(_count(graph.node, depth + 1, function_of, sizes) for graph in _subgraphs(node))
        check_extent(total)
    return total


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
