"""Picks between ways to compute the same tensor, by the cost model."""

from dataclasses import replace
from functools import partial

from gpuc.compiler.chains import form_chains
from gpuc.compiler.stages import form_stages
from gpuc.ir import Graph, Tensor, placeholder
from gpuc.kernels.search import choose_schedule
from gpuc.kernels.target import Target
from gpuc.passes.rewrite import rewrite
from gpuc.passes.winograd import by_winograd, suits_winograd

_LEAST_GAIN = 0.05
_LARGEST = 256 << 20
"""Bytes of one transformed tensor. Winograd's takes four times the memory of the plain one."""


def use_winograd(graph: Graph, target: Target) -> Graph:
    return rewrite(graph, [partial(_if_faster, target, {})])


def _if_faster(target: Target, verdicts: dict[object, bool], y: Tensor) -> Tensor | None:
    if not suits_winograd(y):
        return None
    patches, weights = y.inputs
    (x,) = patches.inputs
    if 16 * max(x.size, y.size, weights.size) > min(_LARGEST, target.limits.storage_block_bytes // 2):
        return None
    if (key := (x.shape, y.shape)) not in verdicts:
        alone = replace(y, inputs=(replace(patches, inputs=(placeholder("x", x.shape, x.dtype),)), weights))
        verdicts[key] = _cycles(by_winograd(alone), target) < (1 - _LEAST_GAIN) * _cycles(alone, target)
    return by_winograd(y) if verdicts[key] else None


def _cycles(y: Tensor, target: Target) -> float:
    return sum(choose_schedule(chain, target).cycles for chain in form_chains(form_stages([y]), target))
