"""The front end for .tflite files."""

import hashlib
import logging
from collections.abc import Sequence

from gpuc import ir
from gpuc.artifact.records import Origin
from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend.calls import check_calls, reachable
from gpuc.frontend.request import Declared, Request
from gpuc.frontend.surveys import DeclaredPort, OperatorUse, Survey, tally
from gpuc.frontend.tflite.lowering import Scope
from gpuc.frontend.tflite.model import Model, Subgraph, TensorInfo, read_model
from gpuc.frontend.tflite.operators import DATA_DEPENDENT, OPERATORS
from gpuc.frontend.tflite.weights import PORT_TYPES

__all__ = ["load_tflite", "supported_operators", "survey_tflite"]

_log = logging.getLogger("gpuc")


def supported_operators() -> list[str]:
    return sorted(OPERATORS)


def load_tflite(data: bytes, request: Request) -> tuple[ir.Graph, Origin]:
    model = read_model(data)
    index = _choose_signature(model, request.signature)
    if request.signature is None and len(model.signatures) > 1:
        choices = _signatures(model)
        _log.info("Compiling the model's first graph. Choose among its signatures (%s) with --signature.", choices)
    main = model.subgraphs[index]
    check_calls(main.nodes, model.callees)
    _check_supported(model, main)
    inputs, outputs = _by_name(main.inputs), _by_name(main.outputs)

    shapes = request.input_shapes({name: _declared(info) for name, info in inputs.items()})
    placeholders = [ir.placeholder(name, shapes[name], info.type) for name, info in inputs.items()]
    scope = Scope(model)
    results, values = scope.trace(index, placeholders)
    landmarks = tuple(
        ir.Landmark(str(info.index), node.label, x)
        for node in main.nodes
        for info in node.outputs
        if isinstance(x := values[info], ir.Tensor) and not x.static
    )
    graph = ir.Graph(_ports(inputs, placeholders), _ports(outputs, results), scope.variables.states(), (), landmarks)
    return graph, Origin("tflite", hashlib.sha256(data).hexdigest())


def survey_tflite(data: bytes, signature: str | None) -> Survey:
    model = read_model(data, weights=False)
    main = model.subgraphs[_choose_signature(model, signature)]
    return Survey("tflite", _declared_ports(main.inputs), _declared_ports(main.outputs), _operators(model, main))


def _choose_signature(model: Model, name: str | None) -> int:
    if name is not None and name not in model.signatures:
        raise ModelError(f"The model has no signature {name!r}. It has {_signatures(model)}.")
    return 0 if name is None else model.signatures[name]


def _signatures(model: Model) -> str:
    return ", ".join(map(repr, model.signatures)) or "none"


def _operators(model: Model, main: Subgraph) -> tuple[OperatorUse, ...]:
    return tally((node.operator for node in reachable(main.nodes, model.callees)), OPERATORS.__contains__)


def _check_supported(model: Model, main: Subgraph) -> None:
    lines = [f"  {use.name} (x{use.count}){_remedy(use.name)}" for use in _operators(model, main) if not use.supported]
    if lines:
        raise UnsupportedError("\n".join(["The model uses operators that gpuc does not support:", *lines]))
    for info in main.inputs + main.outputs:
        if info.type not in PORT_TYPES:
            raise UnsupportedError(f"{info.name!r} is {info.type}. Inputs and outputs can be {', '.join(PORT_TYPES)}.")


def _remedy(operator: str) -> str:
    if operator == "edgetpu-custom-op":
        return ": the model is compiled for an Edge TPU. Use the file that was given to edgetpu_compiler."
    if operator.startswith("Flex"):
        return ": a TensorFlow op. Convert the model again with TFLITE_BUILTINS only, without SELECT_TF_OPS."
    return ": the shape of its result is data-dependent." if operator in DATA_DEPENDENT else ""


def _by_name(tensors: Sequence[TensorInfo]) -> dict[str, TensorInfo]:
    """Names may repeat, or be stripped. One that is taken gets a number."""
    named: dict[str, TensorInfo] = {}
    for position, info in enumerate(tensors):
        name = info.name or f"tensor_{position}"
        while name in named:
            name += f"_{position}"
        named[name] = info
    return named


def _declared(info: TensorInfo) -> Declared:
    if len(info.signature) != len(info.shape) or min(info.shape, default=0) < -1:
        raise ModelError(f"Input {info.name!r} has the impossible shape {list(info.shape)}.")
    return [None if n == -1 else n for n in _open_shape(info)]


def _open_shape(info: TensorInfo) -> ir.Shape:
    """With -1 wherever either of the file's two shapes has it."""
    return tuple(-1 if info.signature[axis : axis + 1] == (-1,) else n for axis, n in enumerate(info.shape))


def _declared_ports(tensors: Sequence[TensorInfo]) -> tuple[DeclaredPort, ...]:
    return tuple(DeclaredPort(name, _open_shape(info), info.type) for name, info in _by_name(tensors).items())


def _ports(tensors: dict[str, TensorInfo], values: Sequence[object]) -> tuple[ir.Port, ...]:
    ports = []
    for (name, info), value in zip(tensors.items(), values, strict=True):
        if not isinstance(value, ir.Tensor) or value.dtype != info.type:
            raise ModelError(f"Output {name!r} is declared as {info.type}, but is computed as another type.")
        if info.quantization and not info.quantization.fits(value.shape):
            raise ModelError(f"{name!r} has scales or zero points that do not fit its shape {list(value.shape)}.")
        ports.append(ir.Port(name, value, info.quantization))
    return tuple(ports)
