"""Reads a .tflite file into plain records. Weights are views of the file's bytes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from gpuc.artifact.records import Quantization
from gpuc.errors import GpucError, ModelError, UnsupportedError
from gpuc.frontend.tflite.weights import decode, densify
from gpuc.ir import Shape, reserve
from gpuc.ir.limits import check_nodes


@dataclass(frozen=True, eq=False)
class TensorInfo:
    index: int
    name: str
    type: str
    """The schema's name for the element type, in lower case."""
    shape: Shape
    signature: Shape
    """The shape with -1 for each open dimension."""
    quantization: Quantization | None
    data: np.ndarray | None
    raw: np.ndarray
    """The bytes of `data` as the file has them."""
    variable: bool

    @property
    def is_stored(self) -> bool:
        """Whether the file has bytes for it, even of a type that gpuc cannot read."""
        return bool(self.raw.size)


@dataclass(frozen=True)
class Node:
    operator: str
    code: int
    """The schema's number for the operator."""
    version: int
    inputs: tuple[TensorInfo | None, ...]
    outputs: tuple[TensorInfo, ...]
    intermediates: tuple[TensorInfo, ...]
    options: Mapping[str, Any]
    """A builtin's options, by the schema's field names."""
    custom_options: bytes | None
    """None for a builtin."""

    @property
    def label(self) -> str:
        return f"{self.operator} {self.outputs[0].name}" if self.outputs else self.operator


@dataclass(frozen=True)
class Subgraph:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    nodes: tuple[Node, ...]
    tensors: tuple[TensorInfo, ...]


@dataclass(frozen=True)
class Model:
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, int]
    """The index of each signature's subgraph."""

    def callees(self, node: Node) -> list[Sequence[Node]]:
        indices = (n for name, n in node.options.items() if name.endswith("subgraph_index"))
        return [self.subgraphs[n].nodes for n in indices if 0 <= n < len(self.subgraphs)]


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS, _OPTIONS_2 = _names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2)
_TYPES = _names(tflite.TensorType) | {19: "INT2", 20: "UINT4"}  # The last two are newer than the reader package.


def read_model(data: bytes, weights: bool = True) -> Model:
    """Without `weights`, tensors have no data and no quantization."""
    # Python's flatbuffers has no verifier, but every access that leaves the file raises.
    try:
        root = tflite.Model.GetRootAs(data)
        _check_counts(root, len(data))
        codes = [_read_code(root.OperatorCodes(n)) for n in range(root.OperatorCodesLength())]
        buffers = [_read_buffer(data, root.Buffers(n)) for n in range(root.BuffersLength())]
        graphs = map(root.Subgraphs, range(root.SubgraphsLength()))
        subgraphs = [_read_subgraph(data, graph, codes, buffers if weights else None) for graph in graphs]
        definitions = map(root.SignatureDefs, range(root.SignatureDefsLength()))
        signatures = {
            _text(entry.SignatureKey()): range(len(subgraphs))[entry.SubgraphIndex()] for entry in definitions
        }
    except GpucError:
        raise
    except Exception as error:
        raise ModelError(f"The .tflite file is truncated or damaged ({error}). Download or export it again.") from error
    if not subgraphs:
        raise ModelError("The .tflite file holds no graph. Download or export it again.")
    return Model(tuple(subgraphs), signatures)


def _check_counts(root: tflite.Model, size: int) -> None:
    """Any number of lists may name one table, which would make a small file take hours to read."""
    nodes = tables = 0
    for graph in map(root.Subgraphs, range(root.SubgraphsLength())):
        nodes += graph.OperatorsLength()
        tables += 1 + graph.OperatorsLength() + graph.TensorsLength()
        if tables > size // 4:
            raise ValueError("it lists more tables than it has room for")
        check_nodes(nodes)


def _read_code(code: tflite.OperatorCode) -> tuple[str, int, int]:
    """The operator's name, number and version."""
    # Writers fill either of two fields. The package's accessor for the newer one falls back to the older too eagerly.
    number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(10, 0, Int32Flags))
    custom = number == tflite.BuiltinOperator.CUSTOM
    name = _text(code.CustomCode()) if custom else _OPERATORS.get(number, f"builtin operator {number}")
    return name, number, code.Version()


def _read_buffer(data: bytes, buffer: tflite.Buffer) -> np.ndarray:
    return _bytes(data, buffer.DataAsNumpy(), buffer.Offset(), buffer.Size())


def _bytes(data: bytes, inline: np.ndarray | int, offset: int, size: int) -> np.ndarray:
    """A FlatBuffer ends at 2 GB, so newer converters put bulk data after it. Offsets 0 and 1 mean that they did not."""
    if offset > 1:
        return np.frombuffer(data, np.uint8, size, offset)
    return inline if isinstance(inline, np.ndarray) else np.empty(0, np.uint8)


def _read_subgraph(
    data: bytes, graph: tflite.SubGraph, codes: list[tuple[str, int, int]], buffers: list[np.ndarray] | None
) -> Subgraph:
    tensors = {n: _read_tensor(n, graph.Tensors(n), buffers) for n in range(graph.TensorsLength())}

    def named(indices: np.ndarray | int) -> tuple[TensorInfo, ...]:
        return tuple(tensors[n] for n in _vector(indices))

    def read_node(op: tflite.Operator) -> Node:
        name, code, version = codes[op.OpcodeIndex()]
        inputs = tuple(None if n == -1 else tensors[n] for n in _vector(op.InputsAsNumpy()))
        outputs, intermediates = named(op.OutputsAsNumpy()), named(op.IntermediatesAsNumpy())
        if code != tflite.BuiltinOperator.CUSTOM:
            return Node(name, code, version, inputs, outputs, intermediates, _read_options(op), None)
        options = _bytes(data, op.CustomOptionsAsNumpy(), op.LargeCustomOptionsOffset(), op.LargeCustomOptionsSize())
        reserve(options.size)
        return Node(name, code, version, inputs, outputs, intermediates, {}, options.tobytes())

    nodes = tuple(read_node(graph.Operators(n)) for n in range(graph.OperatorsLength()))
    return Subgraph(named(graph.InputsAsNumpy()), named(graph.OutputsAsNumpy()), nodes, tuple(tensors.values()))


def _read_tensor(number: int, tensor: tflite.Tensor, buffers: list[np.ndarray] | None) -> TensorInfo:
    name, shape = _text(tensor.Name()), _vector(tensor.ShapeAsNumpy())
    kind = _TYPES.get(tensor.Type(), f"type {tensor.Type()}").lower()
    signature = _vector(tensor.ShapeSignatureAsNumpy()) or shape
    if buffers is None:
        return TensorInfo(number, name, kind, shape, signature, None, None, np.empty(0, np.uint8), tensor.IsVariable())
    raw = buffers[index] if (index := tensor.Buffer()) else np.empty(0, np.uint8)
    values = decode(raw, kind)
    if values is not None and index and (sparsity := tensor.Sparsity()):
        values = densify(values, shape, sparsity)
    elif values is not None and values.size:
        values = values[: prod(shape)].reshape(shape)
    else:
        values = None
    quantization = _read_quantization(tensor.Quantization(), name, len(shape)) if "int" in kind else None
    return TensorInfo(number, name, kind, shape, signature, quantization, values, raw, tensor.IsVariable())


def _read_quantization(table: tflite.QuantizationParameters | None, name: str, rank: int) -> Quantization | None:
    if table is None:
        return None
    if table.DetailsType():
        raise UnsupportedError(f"Tensor {name!r} is quantized in blocks. Quantize the model per tensor or per channel.")
    scales, zero_points = _vector(table.ScaleAsNumpy()), _vector(table.ZeroPointAsNumpy()) or (0,)
    if not any(scales):
        return None
    # Some converters give a bias its weights' axis.
    axis = table.QuantizedDimension() if len(scales) > 1 and rank > 1 else 0
    return Quantization(scales, zero_points * len(scales) if len(zero_points) == 1 else zero_points, axis)


def _read_options(op: tflite.Operator) -> dict[str, Any]:
    if kind := op.BuiltinOptionsType():
        name, table = _OPTIONS.get(kind), op.BuiltinOptions()
    else:
        name, table = _OPTIONS_2.get(op.BuiltinOptions2Type()), op.BuiltinOptions2()
    if table is None or name is None or name == "NONE":
        return {}
    options = getattr(tflite, name)()
    options.Init(table.Bytes, table.Pos)
    fields = {field: getattr(options, accessor)() for field, accessor in _accessors(name).items()}
    return {field: _vector(value) if isinstance(value, np.ndarray) else value for field, value in fields.items()}


@cache
def _accessors(table: str) -> dict[str, str]:
    """The method that reads each field of a generated class, by the field's name in the schema."""
    methods = vars(getattr(tflite, table))
    helpers = r"_.*|Init|GetRootAs.*|.*(BufferHasIdentifier|AsNumpy|Length|IsNone)"
    return {
        re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): f"{name}AsNumpy" if f"{name}AsNumpy" in methods else name
        for name in methods
        if not re.fullmatch(helpers, name)
    }


def _vector(values: np.ndarray | int) -> tuple:
    """The generated accessors return 0 for a vector that is absent."""
    if not isinstance(values, np.ndarray):
        return ()
    reserve(values.size, 8)  # As Python's numbers.
    return tuple(values.tolist())


def _text(text: bytes | None) -> str:
    reserve(len(text or b""))
    return (text or b"").decode(errors="replace")
