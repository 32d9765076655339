"""Runs a source model on the CPU, with LiteRT or ONNX Runtime. Both are optional."""

import os
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np

from gpuc.artifact import map_file
from gpuc.errors import GpucError, ModelError

Arrays = Mapping[str, np.ndarray]
_Loaded = tuple[list[str], list[str], Callable[[Sequence[np.ndarray]], list[np.ndarray]]]
"""The names of the inputs and of the outputs, and the function from the first to the second."""
_POST_PROCESS, _CLASSES = b"TFLite_Detection_PostProcess", "max_classes_per_detection"
_EXACT = "session.disable_quant_qdq", "session.x64quantprecision"
"""Else it quantizes float weights between quantized tensors, and on AVX2 lets sums of 8-bit products saturate."""
_HUGE = float(np.finfo(np.float32).max)
"""Stands for the gap to a NaN or an infinity, which JSON cannot hold."""


class Reference:
    """A .tflite or .onnx model in its own runtime. Only a path lets ONNX Runtime find external weights.

    `threads` is the runtime's own choice by default. `signature` and `xnnpack` apply to LiteRT. `inner` are more
    tensors to give after the outputs: the names of ONNX values, or TFLite's indices in decimal. With those, ONNX
    Runtime needs the `external` files by name. `exact` keeps it from shortcuts that change a quantized model's results.
    """

    def __init__(
        self,
        source: Path | bytes,
        *,
        signature: str = "",
        threads: int | None = None,
        xnnpack: bool = True,
        inner: Sequence[str] = (),
        external: Mapping[str, Path] | None = None,
        exact: bool = False,
    ) -> None:
        data = source if isinstance(source, bytes) else map_file(source)
        tflite = data[4:8] == b"TFL3"
        self.name, self._package = ("LiteRT", "ai-edge-litert") if tflite else ("ONNX Runtime", "onnxruntime")
        with self._explaining():
            if tflite:
                loaded = _litert(_exposing(bytes(data), signature, inner), threads, xnnpack)
            else:
                loaded = _onnxruntime(source, threads, inner, external or {}, exact)
        self._input_names, self._output_names, self._run = loaded

    @property
    def version(self) -> str:
        return version(self._package)

    def run(self, feeds: Arrays) -> dict[str, np.ndarray]:
        """The outputs by name, in the model's order."""
        with self._explaining():
            return dict(zip(self._output_names, self._run([feeds[name] for name in self._input_names]), strict=True))

    def run_in_order(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """By position, since a .tflite file's names may repeat or be stripped."""
        with self._explaining():
            return self._run(arrays)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise GpucError(f"{self.name} is not installed. Add it with `pip install {self._package}`") from error
        except Exception as error:  # Neither runtime has a base class for its errors.
            raise ModelError(f"{self.name} cannot run this model: {' '.join(str(error).split())}") from error


def _onnxruntime(
    source: Path | bytes, threads: int | None, inner: Sequence[str], external: Mapping[str, Path], exact: bool
) -> _Loaded:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # It would log each error as well as raise it.
    options.intra_op_num_threads = threads or 0
    for setting in _EXACT * exact:
        options.add_session_config_entry(setting, "1")
    if inner:
        import onnx

        # Protobuf merges messages that are joined. Bytes have no folder, so the external files go along.
        outputs = onnx.ModelProto(graph=onnx.GraphProto(output=[onnx.ValueInfoProto(name=name) for name in inner]))
        source = (source if isinstance(source, bytes) else source.read_bytes()) + outputs.SerializeToString()
        if files := [np.asarray(map_file(path)) for path in external.values()]:
            options.add_external_initializers_from_files_in_memory(list(external), files, list(map(len, files)))
    session = onnxruntime.InferenceSession(os.fspath(source), options, providers=["CPUExecutionProvider"])
    inputs, names = ([value.name for value in values] for values in (session.get_inputs(), session.get_outputs()))
    return inputs, names, lambda arrays: session.run(names, dict(zip(inputs, arrays, strict=True)))


def _litert(data: bytes, threads: int | None, xnnpack: bool) -> _Loaded:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver, num_threads=threads)
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    allocated = None
    detections = [each for each in _detections(data) if {detail["index"] for detail in outputs} >= set(each[:4])]

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        nonlocal allocated
        if (shapes := [array.shape for array in arrays]) != allocated:
            for detail, shape in zip(inputs, shapes, strict=True):
                interpreter.resize_tensor_input(detail["index"], shape)
            interpreter.allocate_tensors()
            allocated = shapes
        for detail, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        for *fields, count, rows_each in detections:
            for index in fields:
                interpreter.tensor(index)()[:, int(interpreter.get_tensor(count).item()) * rows_each :] = 0
        return [interpreter.get_tensor(detail["index"]) for detail in outputs]

    return [detail["name"] for detail in inputs], [detail["name"] for detail in outputs], run


def _detections(data: bytes) -> Iterator[tuple[int, ...]]:
    """Each detector's four tensors, and its rows for one box. LiteRT leaves the unused rows unwritten."""
    import tflite
    from flatbuffers import flexbuffers

    root = tflite.Model.GetRootAs(data)
    codes = {n for n in range(root.OperatorCodesLength()) if root.OperatorCodes(n).CustomCode() == _POST_PROCESS}
    for op in map(root.Subgraphs(0).Operators, range(root.Subgraphs(0).OperatorsLength() if codes else 0)):
        if op.OpcodeIndex() in codes:
            options = flexbuffers.Loads(op.CustomOptionsAsNumpy().tobytes())
            yield *op.OutputsAsNumpy().tolist(), 1 if options.get("use_regular_nms") else options[_CLASSES]


def _exposing(data: bytes, signature: str, inner: Sequence[str]) -> bytes:
    """The .tflite file with the signature's graph first, and these tensors among that graph's outputs.

    LiteRT's own way to keep inner tensors leaves out XNNPACK, which alone has MediaPipe's operators.
    """
    if not (signature or inner):
        return data
    import tflite

    root, changed = tflite.Model.GetRootAs(data), bytearray(data + bytes(-len(data) % 4))
    definitions = map(root.SignatureDefs, range(root.SignatureDefsLength()))
    graph = root.Subgraphs(next((d.SubgraphIndex() for d in definitions if d.SignatureKey() == signature.encode()), 0))
    outputs = [*graph.OutputsAsNumpy().tolist(), *map(int, inner)]
    first_graph, own_outputs = root._tab.Vector(root._tab.Offset(8)), graph._tab.Pos + graph._tab.Offset(8)
    for field, target in (first_graph, graph._tab.Pos), (own_outputs, len(changed)):
        struct.pack_into("<I", changed, field, target - field)
    return bytes(changed + np.array([len(outputs), *outputs], "<i4").tobytes())


def largest_differences(got: Iterable[np.ndarray], want: Iterable[np.ndarray]) -> tuple[float | None, int | None]:
    """Among float outputs, relative to each one's largest value or 1; and among the others, in steps."""
    errors, steps = [], []
    for ours, theirs in zip(got, want, strict=True):
        a, b = ours.reshape(theirs.shape).astype(np.float64), theirs.astype(np.float64)
        differ = (a != b) & ~(np.isnan(a) & np.isnan(b))
        gap = np.nan_to_num(np.abs(a[differ] - b[differ]), nan=_HUGE, posinf=_HUGE).max(initial=0)
        if theirs.dtype.kind == "f":
            errors.append(float(gap / np.abs(b[np.isfinite(b)]).max(initial=1)))
        else:
            steps.append(int(gap))
    return max(errors, default=None), max(steps, default=None)
