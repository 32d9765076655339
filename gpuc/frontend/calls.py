"""The nodes that a graph comes to, through the subgraphs and functions that it calls."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from gpuc.ir.limits import check_nesting, check_nodes

Node = TypeVar("Node")
Callees = Callable[[Node], Iterable[Sequence[Node]]]
"""Gives the nodes of each graph that a node calls."""


def check_calls(nodes: Sequence[Node], callees: Callees[Node]) -> None:
    """Refuse too many or too deep, before any is lowered. Graphs that call each other multiply."""
    sizes: dict[tuple[int, int], tuple[int, object]] = {}

    def size(graph: Sequence[Node], depth: int) -> int:
        if (id(graph), depth) not in sizes:
            check_nodes(total := len(graph))
            check_nesting(depth)
            for node in graph:
                for callee in callees(node):
                    check_nodes(total := total + size(callee, depth + 1))
            sizes[id(graph), depth] = total, graph  # Holding on to it keeps the id its own.
        return sizes[id(graph), depth][0]

    size(nodes, 0)


def reachable(nodes: Sequence[Node], callees: Callees[Node]) -> list[Node]:
    """These first, and then those of each graph that they call, once however often it is called."""
    found, graphs = list(nodes), {id(nodes): nodes}
    for node in found:
        for callee in callees(node):
            if id(callee) not in graphs:
                graphs[id(callee)] = callee
                found += callee
    return found
