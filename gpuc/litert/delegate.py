"""The delegate as its user sees it."""

import ctypes
import weakref
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpuc.artifact.files import StrPath
from gpuc.errors import GpucError, InputError
from gpuc.ir.limits import allowance
from gpuc.litert import abi
from gpuc.litert.callbacks import native_delegate
from gpuc.litert.compiling import PartitionCompiler
from gpuc.litert.kernel import Controls, Kernel
from gpuc.litert.matching import find_subgraph
from gpuc.litert.options import Options
from gpuc.litert.partitions import Partition, choose_nodes
from gpuc.runtime import Context, Fence
from gpuc.runtime.discovery import choose_context
from gpuc.runtime.objects import Buffer


class Delegate:
    """For `Interpreter(experimental_delegates=[...])`. `model_path` is the file that the interpreter runs.

    The options are the fields of `Options`. `device` and `context` are as for a Session.
    """

    _may_move_inputs = True
    """Python's interpreter looks up a tensor's address at each use, and refuses to invoke while a view is held."""

    def __init__(
        self, model_path: StrPath, *, device: str | int | None = None, context: Context | None = None, **options: Any
    ) -> None:
        abi.check_version()
        self.options, self._path = Options.parse(options), model_path
        self.context = choose_context(device, context)
        self._compiler = PartitionCompiler(model_path, self.options, self.context.device)
        self.left_on_cpu: dict[int, str] = {}
        """Why, for each such node of the first subgraph."""
        self._kernels: list[weakref.ref[Kernel]] = []
        self._controls, self._claiming = Controls(), 0
        self._native = native_delegate(self)

    @property
    def partitions(self) -> list[Partition]:
        """What it has claimed, in the interpreters that still exist."""
        return [kernel.partition for reference in self._kernels if (kernel := reference())]

    def bind_buffer(self, tensor_index: int, buffer: Buffer | None) -> None:
        """Has an input of the model come from, or an output go to, this buffer and not the interpreter's memory.

        A quantized tensor is bound as its float32 values. None undoes it.
        """
        main = self._compiler.model.subgraphs[0]
        if tensor_index not in [info.index for info in main.inputs + main.outputs]:
            raise InputError(f"tensor {tensor_index} is not an input or output of the model")
        if buffer is None:
            self._controls.buffers.pop(tensor_index, None)
        elif isinstance(buffer, Buffer):
            self._check_on_gpu(tensor_index)
            self._controls.buffers[tensor_index] = buffer
        else:
            raise InputError(f"only a gpuc.Buffer can be bound, not {type(buffer).__name__}")

    def enqueue(self, interpreter: Any) -> Fence:
        """Invokes with no wait and no read-back. The GPU must have the whole model, and every output a buffer."""
        if self.left_on_cpu:
            raise GpucError(f"the CPU would have to wait for the GPU, for {next(iter(self.left_on_cpu.values()))}")
        fences = self._controls.thread.fences = []
        try:
            interpreter.invoke()
        finally:
            self._controls.thread.fences = None
        if not fences:
            raise GpucError("the interpreter does not use this delegate")
        return fences[-1]

    def close(self) -> None:
        """Frees the GPU's memory. An interpreter that still has the delegate raises from then on."""
        self._controls.closed = True
        for reference in self._kernels:
            if kernel := reference():
                kernel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def claim(self, graph: abi.Context) -> list[int]:
        """LiteRT offers each subgraph. One that only another calls goes wherever its caller does."""
        self._controls.check_open()
        model = self._compiler.model
        self._claiming = index = find_subgraph(graph, model, self._path)
        if index not in (0, *model.signatures.values()):
            return []
        with allowance(self._compiler.size):
            nodes, left = choose_nodes(graph, model, index, self.options)
        if index == 0:
            self.left_on_cpu = left
            for tensor_index in self._controls.buffers:
                self._check_on_gpu(tensor_index)
        return nodes

    def make_kernel(self, nodes: list[int], inputs: list[int], outputs: list[int]) -> Kernel:
        subgraph = self._compiler.model.subgraphs[self._claiming]
        operators = tuple(subgraph.nodes[n].operator for n in nodes)
        fed = tuple(n for n in inputs if n >= 0 and not subgraph.tensors[n].is_stored)
        partition = Partition(self._claiming, tuple(nodes), operators, fed, tuple(outputs))
        # A node on the CPU may have LiteRT plan its arena anew in mid-run, which would lose a moved input's values.
        lends = self._may_move_inputs and not self._claiming and len(nodes) == len(subgraph.nodes)
        kernel = Kernel(partition, self._compiler, self.context, self._controls, lends)
        self._kernels = [each for each in self._kernels if each()] + [weakref.ref(kernel)]
        return kernel

    def _get_native_delegate_pointer(self) -> int:
        return ctypes.addressof(self._native)

    def _check_on_gpu(self, tensor_index: int) -> None:
        main = self._compiler.model.subgraphs[0]
        for position, reason in self.left_on_cpu.items():
            if main.tensors[tensor_index] in main.nodes[position].inputs + main.nodes[position].outputs:
                raise InputError(f"tensor {tensor_index} cannot have a buffer, because the CPU uses it for {reason}")


class AsyncDelegate(Delegate):
    """Invokes interpreters in a thread of its own, in the order of the calls."""

    def __init__(self, model_path: StrPath, *, device: str | int | None = None, **options: Any) -> None:
        if "context" in options:
            raise GpucError("an adopted context is current in one thread only. Use Delegate.enqueue there")
        super().__init__(model_path, device=device, **options)
        self._worker = ThreadPoolExecutor(1, "gpuc-delegate")

    def invoke(self, interpreter: Any, inputs: Mapping[int, ArrayLike] | None = None) -> Future[dict[int, np.ndarray]]:
        """Inputs and outputs are copies, by tensor index. Leave the interpreter alone until the last future is done."""
        self._controls.check_open()
        arrays = {index: np.array(array) for index, array in (inputs or {}).items()}

        def invoke() -> dict[int, np.ndarray]:
            for index, array in arrays.items():
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            outputs = [info.index for info in self._compiler.model.subgraphs[0].outputs]
            return {index: interpreter.get_tensor(index) for index in outputs if index not in self._controls.buffers}

        return self._worker.submit(invoke)

    def close(self) -> None:
        """Finishes what was invoked first."""
        self._worker.shutdown()
        super().close()
