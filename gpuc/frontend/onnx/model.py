"""From an ONNX file's bytes to its survey, or to a graph with the model's inputs and outputs."""

import hashlib
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from gpuc import ir
from gpuc.artifact.records import Origin
from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend.calls import reachable
from gpuc.frontend.onnx.importer import Importer, Scope, explaining, opset_versions
from gpuc.frontend.onnx.nodes import Functions, operator_of
from gpuc.frontend.onnx.operands import dtype_of
from gpuc.frontend.onnx.registry import is_supported
from gpuc.frontend.onnx.schemas import NEWEST_OPSET
from gpuc.frontend.onnx.weights import Weights
from gpuc.frontend.request import Declared, Request
from gpuc.frontend.surveys import DeclaredPort, Survey, tally
from gpuc.ir.limits import check_nesting
from gpuc.mistakes import explain_mistake

_IR_VERSION_TAG = 0x08
"""How every exporter starts a file."""


def load_onnx(data: bytes, request: Request, path: Path | None = None) -> tuple[ir.Graph, Origin]:
    """Lower a model. `path` is the file, beside which are any external weights."""
    model = _parse(data)
    weights = Weights(path)
    with explaining("The ONNX model is damaged", own_errors=False):
        graph = _lower(model, request, weights)
    return graph, Origin("onnx", hashlib.sha256(data).hexdigest(), weights.external_files)


def survey_onnx(data: bytes) -> Survey:
    model = _parse(data)
    with explaining("The ONNX model is damaged", own_errors=False):
        functions = Functions(model)
        nodes = reachable(model.graph.node, functions.callees)
        operators = tally((operator_of(node) for node in nodes if not functions.find(node)), is_supported)
        inputs, outputs = (tuple(map(_declared_port, values)) for values in _ports(model.graph))
        return Survey("onnx", inputs, outputs, operators)


def _parse(data: bytes) -> onnx.ModelProto:
    problem = ""
    try:
        model = onnx.ModelProto.FromString(data)
        if model.graph.output:
            return model
    except DecodeError as error:
        problem = str(error)
    if mistake := explain_mistake(data):
        raise ModelError(f"This is not a .tflite or .onnx model: {mistake}.")
    if "Depth" in problem:  # Protobuf stops at 100 levels, and a subgraph takes three.
        check_nesting(100 // 3)
    if data[0] == _IR_VERSION_TAG:
        raise ModelError("The ONNX model is truncated or damaged. Download or export it again.")
    raise ModelError("This is not a .tflite or .onnx model. Export the model to one of those formats.")


def _lower(model: onnx.ModelProto, request: Request, weights: Weights) -> ir.Graph:
    source, opsets = model.graph, opset_versions(model)
    if not opsets:
        raise ModelError("The ONNX model names no opset, so it is truncated or damaged. Download or export it again.")
    if opsets.get("", 0) > NEWEST_OPSET:
        raise UnsupportedError(
            f"The model uses opset {opsets['']}, and gpuc with this onnx package reads up to {NEWEST_OPSET}. "
            "Export it for an older opset, or upgrade both."
        )
    types = {value.name: _tensor_type(value) for value in _ports(source)[0]}
    shapes = request.input_shapes({name: _declared_shape(t) for name, t in types.items()})
    inputs = {name: ir.placeholder(name, shapes[name], dtype_of(t.elem_type)) for name, t in types.items()}

    outputs, importer = [], Importer(model, weights)
    results = importer.lower_model(source, Scope(opsets), inputs)
    for value, result in zip(source.output, results, strict=True):
        if not isinstance(result, ir.Tensor):
            raise UnsupportedError(f"Output {value.name!r} is not a tensor, and gpuc gives only tensors.")
        outputs.append(ir.Port(value.name, result))
    ports = tuple(ir.Port(name, x) for name, x in inputs.items())
    return ir.Graph(ports, tuple(outputs), landmarks=tuple(importer.landmarks))


def _ports(graph: onnx.GraphProto) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
    """The inputs and the outputs. Old exporters list every initializer as an input too."""
    if not all(isinstance(value.name, str) for value in [*graph.input, *graph.output]):
        raise ModelError("The ONNX model is damaged: the name of an input or output is not UTF-8.")
    stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in stored], list(graph.output)


def _declared_port(value: onnx.ValueInfoProto) -> DeclaredPort:
    declared = _required_type(value)
    if not declared.HasField("tensor_type"):
        return DeclaredPort(value.name, None, (declared.WhichOneof("value") or "undefined").removesuffix("_type"))
    shape, code = _declared_shape(declared.tensor_type), declared.tensor_type.elem_type
    without_numpy: dict[int, str] = {onnx.TensorProto.UNDEFINED: "undefined", onnx.TensorProto.STRING: "string"}
    dtype = without_numpy.get(code) or dtype_of(code).name
    return DeclaredPort(value.name, None if shape is None else tuple(-1 if n is None else n for n in shape), dtype)


def _required_type(value: onnx.ValueInfoProto) -> onnx.TypeProto:
    """An optional input becomes a required one."""
    return value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type


def _tensor_type(value: onnx.ValueInfoProto) -> onnx.TypeProto.Tensor:
    declared = _required_type(value)
    if not declared.HasField("tensor_type"):
        raise UnsupportedError(f"Input {value.name!r} is not a tensor, and gpuc takes only tensors.")
    return declared.tensor_type


def _declared_shape(declared: onnx.TypeProto.Tensor) -> Declared:
    if not declared.HasField("shape"):
        return None
    if not all(isinstance(d.dim_param, str) for d in declared.shape.dim):
        raise ModelError("The ONNX model is damaged: the name of a dimension is not UTF-8.")
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in declared.shape.dim
    ]
