"""Which of an interpreter's nodes the delegate claims."""

import logging
from dataclasses import dataclass

from gpuc.frontend.tflite.model import Model, Node
from gpuc.frontend.tflite.parts import triage
from gpuc.frontend.tflite.weights import PORT_TYPES
from gpuc.litert import abi
from gpuc.litert.options import Options

_log = logging.getLogger("gpuc")


@dataclass(frozen=True)
class Partition:
    """Nodes that run on the GPU as one model. Nodes and tensors are their indices in the file."""

    subgraph: int
    nodes: tuple[int, ...]
    operators: tuple[str, ...]
    inputs: tuple[int, ...]
    """Without weights."""
    outputs: tuple[int, ...]


def choose_nodes(graph: abi.Context, model: Model, index: int, options: Options) -> tuple[list[int], dict[int, str]]:
    """The nodes of the largest partitions, and for each of the others, why it stays on the CPU."""
    subgraph = model.subgraphs[index]
    found = triage(model, subgraph, lambda info: graph.shape(info.index))
    left = dict(found.refusals)
    for n, node in enumerate(subgraph.nodes):
        if not options.quantized and _is_quantized(node):
            left.setdefault(n, f"{node.label}: experimental_flags leaves out quantized models")
    plan = [n for n in graph.execution_plan() if n < len(subgraph.nodes)]
    # Weights that the CPU needs too are better unpacked there, once.
    whole = len(plan) == len(subgraph.nodes) and not left
    partitions = graph.preview_partitions([n for n in plan if n not in left and (whole or n not in found.constant)])

    claimed: list[int] = []
    room = options.max_delegated_partitions
    for nodes, inputs, outputs in sorted(partitions, key=lambda partition: -len(partition[0])):
        ports = [subgraph.tensors[n] for n in inputs + outputs if n >= 0 and not subgraph.tensors[n].is_stored]
        strange = next((info.type for info in ports if info.type not in PORT_TYPES), None)
        if room and not strange:
            claimed, room = claimed + nodes, room - 1
        else:
            reason = f"has {strange} at its edge" if strange else "is beyond max_delegated_partitions"
            left |= {n: f"{subgraph.nodes[n].label}: its partition {reason}" for n in nodes}
    taken = options.max_delegated_partitions - room
    _log.info("The GPU takes %d of %d nodes, in %d of %d partitions.", len(claimed), len(plan), taken, len(partitions))
    return sorted(claimed), dict(sorted(left.items()))


def _is_quantized(node: Node) -> bool:
    """Weights alone do not count."""
    return any(info and info.quantization and not info.is_stored for info in node.inputs + node.outputs)
