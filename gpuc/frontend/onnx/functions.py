"""The bodies that ONNX itself gives for some operators, in terms of simpler ones."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import AttributeProto

from gpuc.errors import ModelError
from gpuc.frontend.onnx.operands import Value
from gpuc.ir import Tensor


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
