"""What ONNX itself says of an operator: the inputs that it takes, and for some, a body made of simpler ones."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import AttributeProto

from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend.onnx.operands import Value
from gpuc.ir import Tensor

OLDEST_OPSET = 7
NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())


def check_against_schema(name: str, inputs: Sequence[Value], opset: int) -> None:
    """A model from before the oldest opset may still use the operators that had not changed by then."""
    if not onnx.defs.has(name, version := max(opset, OLDEST_OPSET)):
        version = NEWEST_OPSET  # ONNX Runtime had some operators, such as LayerNormalization, before ONNX did.
    if not onnx.defs.has(name, version):
        return
    schema = onnx.defs.get_schema(name, version)
    if opset < schema.since_version <= OLDEST_OPSET:
        raise UnsupportedError(
            f"its form in opset {opset} is too old, so convert the model with onnx.version_converter"
        )
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ModelError(f"it cannot take {len(inputs)} inputs")
    for n, x in enumerate(inputs):
        formal = schema.inputs[min(n, len(schema.inputs) - 1)]
        if (
            x is None
            and formal.option != schema.FormalParameterOption.Optional
            and not any("optional" in t for t in formal.types)
        ):
            raise ModelError(f"its input {formal.name} is missing")


def standard_body(
    node: onnx.NodeProto, inputs: Sequence[Value], attributes: Mapping[str, AttributeProto], opset: int
) -> tuple[onnx.FunctionProto, dict[str, AttributeProto]]:
    """The body for this node, and the node's attributes with their defaults."""
    if not onnx.defs.has(node.op_type, opset):
        raise ModelError(f"opset {opset} has no such operator")
    schema = onnx.defs.get_schema(node.op_type, opset)
    # The node names only what is there: a function's caller may have left out an input or an attribute.
    resolved = onnx.helper.make_node(
        node.op_type, ["" if x is None else name for name, x in zip(node.input, inputs, strict=True)], node.output
    )
    for name, attribute in attributes.items():
        resolved.attribute.append(attribute)
        resolved.attribute[-1].name = name
        if name in ("softmax_precision", "stash_type"):
            resolved.attribute[-1].i = onnx.TensorProto.FLOAT  # All arithmetic on the GPU is float32.
    # ONNX's C++ builds the body, and trusts the node to be well formed.
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    onnx.checker.check_node(resolved, context)

    if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            _nearest(versions, opset), resolved.SerializeToString(), [_type_of(x).SerializeToString() for x in inputs]
        )
    else:
        body = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))  # type: ignore[attr-defined]
    if not body:
        raise ModelError("its inputs and attributes are not ones that ONNX defines it for")
    defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
    return onnx.FunctionProto.FromString(body), defaults | {a.name: a for a in resolved.attribute}


def _nearest(versions: Sequence[int], opset: int) -> int:
    """An operator may be older than its first body, which then brings its own opset."""
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(x: Value) -> onnx.TypeProto:
    if not isinstance(x, Tensor):
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
