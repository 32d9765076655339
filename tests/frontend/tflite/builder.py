"""Builds small .tflite models in memory."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.harness import assert_close, noise, run_gpuc, run_reference

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4

_TABLES = {name.removesuffix("Options").lower(): name for name in dir(schema) if name.endswith("Options")}
_SHARED_TABLES = {
    "Pool2D": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    "Reducer": "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
}
_TABLES |= {op.replace("_", "").lower(): f"{t}Options" for t, ops in _SHARED_TABLES.items() for op in ops.split()}


@dataclass(frozen=True)
class Ref:
    """A tensor of a subgraph. `quant` is its scales and zero points, and perhaps their axis."""

    index: int
    dtype: np.dtype
    quant: tuple | None


class Builder:
    """One subgraph. The first holds the model, and `subgraph()` adds others to it."""

    def __init__(self, model=None):
        self.model = model or schema.ModelT(3, [], [], buffers=[schema.BufferT()], signatureDefs=[])
        self.index = len(self.model.subgraphs)
        self.graph = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(self.graph)
        self.feeds = {}

    def subgraph(self):
        return Builder(self.model)

    def tensor(self, shape=(), dtype=np.float32, quant=None, name=None, **fields):
        dtype, index = np.dtype(dtype), len(self.graph.tensors)
        fields.setdefault("type", getattr(schema.TensorType, dtype.name.upper(), None))
        tensor = schema.TensorT(list(shape), name=f"t{index}" if name is None else name, **fields)
        if quant:
            scales, zero_points = (np.ravel(x).tolist() for x in np.broadcast_arrays(*quant[:2]))
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zero_points)
            tensor.quantization.quantizedDimension = quant[2] if len(quant) > 2 else 0
        self.graph.tensors.append(tensor)
        return Ref(index, dtype, quant)

    def feed(self, array, **fields):
        """An input that takes this value. Without a `shape` it is declared with the value's."""
        ref = self.tensor(**{"shape": array.shape, "dtype": array.dtype} | fields)
        self.graph.inputs.append(ref.index)
        self.feeds[self.graph.tensors[-1].name] = array
        return ref

    def input(self, *shape, dtype=np.float32, **fields):
        return self.feed(noise(*shape, dtype=dtype, seed=len(self.feeds)), **fields)

    def constant(self, value, **fields):
        """Python's numbers become int32 or float32."""
        if not isinstance(value, np.ndarray | np.generic):
            value = np.array(value, np.int32 if np.asarray(value).dtype.kind == "i" else np.float32)
        self.model.buffers.append(schema.BufferT(np.frombuffer(value.tobytes(), np.uint8)))
        return self.tensor(**{"shape": value.shape, "dtype": value.dtype} | fields, buffer=len(self.model.buffers) - 1)

    def variable(self, *shape, **fields):
        return self.tensor(shape, isVariable=True, **fields)

    def op(self, name, *operands, like=None, to=None, quant=None, shape=(), out=None, intermediates=(), **options):
        """Add an operator. Its result has the type of `like`, or of its first tensor, unless `to` or `quant` is given.

        `out` lists the types of several results. A custom operator takes `custom` bytes, and perhaps a `version`.
        """
        like = like or next((x for x in operands if isinstance(x, Ref)), Ref(-1, np.dtype(np.float32), None))
        inputs = [-1 if x is None else (x if isinstance(x, Ref) else self.constant(x)).index for x in operands]
        results = [
            self.tensor(
                shape,
                dtype,
                quant or (like.quant if dtype == like.dtype else None),
                f"{name}_{len(self.graph.tensors)}",
            )
            for dtype in ([to or like.dtype] if out is None else out)
        ]
        code = schema.OperatorCodeT(version=options.pop("version", 1))
        node = schema.OperatorT(len(self.model.operatorCodes), inputs, [x.index for x in results])
        node.intermediates = [x.index for x in intermediates]
        if "custom" in options:
            code.builtinCode, code.customCode = schema.BuiltinOperator.CUSTOM, name
            node.customOptions = list(options["custom"])
        else:
            code.builtinCode = getattr(schema.BuiltinOperator, name)
            _set_options(node, name, options)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(node)
        return results[0] if out is None else results

    def output(self, *refs):
        self.graph.outputs += [x.index for x in refs]

    def signature(self, key):
        self.model.signatureDefs.append(schema.SignatureDefT([], [], key, subgraphIndex=self.index))

    def build(self):
        """The file's bytes. Where no outputs were named, they are the results that nothing uses."""
        for graph in self.model.subgraphs:
            used = {index for node in graph.operators for index in node.inputs}
            graph.outputs = graph.outputs or [n for node in graph.operators for n in node.outputs if n not in used]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def check(self, tolerance=1e-4, steps=0, **options):
        """Compare with LiteRT's built-in kernels, which work out the shapes that the builder leaves unstated."""
        model = self.build()
        want = run_reference(model, self.feeds, xnnpack=False)
        assert want
        assert_close(run_gpuc(model, self.feeds, **options), want, tolerance, steps)


def _set_options(node, name, options):
    if not (table := _TABLES.get(name.replace("_", "").lower())):
        assert not options
        return
    if "activation" in options:
        options["fused_activation_function"] = options.pop("activation")
    camel = {key[0] + key.title().replace("_", "")[1:]: value for key, value in options.items()}
    value = getattr(schema, f"{table}T")(**camel)
    if hasattr(schema.BuiltinOptions, table):
        node.builtinOptionsType, node.builtinOptions = getattr(schema.BuiltinOptions, table), value
    else:
        node.builtinOptions2Type, node.builtinOptions2 = getattr(schema.BuiltinOptions2, table), value
