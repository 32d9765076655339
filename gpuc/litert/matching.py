"""Makes sure that the file which gpuc compiles is the model that the interpreter runs."""

import ctypes
from collections.abc import Iterator

import numpy as np

from gpuc.errors import ModelError
from gpuc.frontend.tflite.model import Model, Subgraph, TensorInfo
from gpuc.litert import abi


def find_subgraph(graph: abi.Context, model: Model, path: object) -> int:
    """Which of the file's subgraphs this is."""
    differences = []
    for index, subgraph in enumerate(model.subgraphs):
        if (difference := next(_differences(graph, subgraph), None)) is None:
            return index
        differences.append(difference)
    raise ModelError(f"{path} is not the interpreter's model: {differences[0]}. Give the delegate that model's path")


def _differences(graph: abi.Context, subgraph: Subgraph) -> Iterator[str]:
    plan = graph.execution_plan()
    # Kernels add tensors of their own, and another delegate adds nodes.
    if graph.tensors_size < len(subgraph.tensors) or (max(plan, default=-1) < len(subgraph.nodes) != len(plan)):
        yield "they have different numbers of tensors or nodes"
    for index in plan:
        node, registration = graph.node(index)
        if index >= len(subgraph.nodes):
            if registration.builtin_code != abi.BUILTIN_DELEGATE:
                yield "they have different numbers of nodes"
            continue
        own = subgraph.nodes[index]
        wiring = [[info.index if info else -1 for info in infos] for infos in (own.inputs, own.outputs)]
        same = registration.builtin_code == own.code and [*map(abi.read_ints, (node.inputs, node.outputs))] == wiring
        if same and own.custom_options is not None:
            options = ctypes.string_at(node.custom_initial_data, node.custom_initial_data_size)
            same = (registration.custom_name, options) == (own.operator.encode(), own.custom_options)
        if not same:
            yield f"node {index} differs"
    for info in subgraph.tensors:
        if what := _tensor_difference(graph.tensors[info.index], info):
            yield f"the {what} of tensor {info.name!r} differ"


def _tensor_difference(tensor: abi.Tensor, info: TensorInfo) -> str | None:
    if tensor.type != abi.TYPES.get(info.type, tensor.type):
        return "elements' types"
    if "int" in info.type:
        affine = tensor.quantization_type == abi.AFFINE
        scales = abi.read_array(tensor.quantization[0], ctypes.c_float) if affine else []
        zero_points = abi.read_ints(tensor.quantization[1]) if affine else []
        own = info.quantization
        if (tuple(scales), {*zero_points}) != (own.scales, {*own.zero_points}) if own else any(scales):
            return "scales or zero points"
    if info.is_stored or tensor.allocation_type == abi.MAPPED:
        held = abi.memory_of(tensor) if tensor.data else np.empty(0, np.uint8)
        if tuple(abi.read_ints(tensor.dims)) != info.shape or not np.array_equal(held, info.raw[: len(held) or None]):
            return "weights"
    return None
