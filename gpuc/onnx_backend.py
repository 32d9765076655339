"""gpuc as an `onnx.backend`, for ONNX's own test runner and for code written against that interface."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import gpuc
from gpuc.frontend.constants import NotConstantError
from gpuc.frontend.onnx import NEWEST_OPSET

Inputs = np.ndarray | Sequence[Any] | Mapping[str, Any]


class PreparedModel(base.BackendRep):
    """Compiles on the first run, when the shapes are known, and again whenever they change.

    An input whose values decide a shape, such as Reshape's second, is compiled in as a constant. `frozen` names those.
    """

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self.frozen: frozenset[str] = frozenset()
        self._model, self._options = model, options
        self._compiled: tuple[object, gpuc.CompiledModel] | None = None

    def run(self, inputs: Inputs, **kwargs: Any) -> tuple[Any, ...]:
        feeds = self._by_name(inputs)
        with gpuc.Session(self._compile(feeds)) as session:
            outputs = session.run({name: array for name, array in feeds.items() if name not in self.frozen})
        names = [value.name for value in self._model.graph.output]
        return base.namedtupledict("Outputs", names)(*(outputs[name] for name in names))

    def _by_name(self, inputs: Inputs) -> dict[str, np.ndarray]:
        if not isinstance(inputs, Mapping):
            stored = {tensor.name for tensor in self._model.graph.initializer}
            names = [value.name for value in self._model.graph.input if value.name not in stored]
            arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
            if len(arrays) != len(names):
                raise gpuc.InputError(f"The model takes {len(names)} inputs, {names}, but was given {len(arrays)}.")
            inputs = dict(zip(names, arrays, strict=True))
        return {name: np.asarray(array) for name, array in inputs.items()}

    def _compile(self, feeds: Mapping[str, np.ndarray]) -> gpuc.CompiledModel:
        key = {name: (array.shape, name in self.frozen and array.tobytes()) for name, array in feeds.items()}
        if self._compiled is None or self._compiled[0] != key:
            # Protobuf merges messages that are joined, so this adds initializers without copying the model twice.
            constants = [onnx.numpy_helper.from_array(feeds[name], name) for name in sorted(self.frozen & set(feeds))]
            additions = onnx.ModelProto(graph=onnx.GraphProto(initializer=constants))
            shapes = {name: array.shape for name, array in feeds.items() if name not in self.frozen}
            try:
                source = self._model.SerializeToString() + additions.SerializeToString()
                self._compiled = key, gpuc.compile(source, shapes=shapes, **self._options)
            except NotConstantError as error:
                if error.inputs <= self.frozen:
                    raise
                self.frozen |= error.inputs
                return self._compile(feeds)
        return self._compiled[1]


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """`options` go to `gpuc.compile`."""
        # ONNX's test runner passes its tolerances along with the options.
        return PreparedModel(model, {name: value for name, value in options.items() if name not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in feeds.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opset = onnx.helper.make_opsetid(node.domain, options.pop("opset_version", NEWEST_OPSET))
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device, **options).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """ONNX knows only CPU and CUDA. The arrays are in the CPU's memory, and the work is done on gpuc's device."""
        return device == "CPU"


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
