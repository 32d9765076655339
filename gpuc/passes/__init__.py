"""Passes: functions from graph to graph that keep its meaning."""

from collections.abc import Callable
from functools import partial

from gpuc.artifact.records import Limits
from gpuc.ir import Graph
from gpuc.passes import algebra, layout
from gpuc.passes.narrowing import narrow_types
from gpuc.passes.rewrite import rewrite
from gpuc.passes.splitting import split_long_work


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, layout.RULES + algebra.RULES)


def passes_for(limits: Limits) -> list[Callable[[Graph], Graph]]:
    return [simplify, algebra.fold_into_weights, narrow_types, partial(split_long_work, limits=limits), simplify]
