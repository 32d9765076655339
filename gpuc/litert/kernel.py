"""One partition, as a node of the interpreter's graph."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuc.artifact import Tensor
from gpuc.errors import GpucError
from gpuc.litert import abi
from gpuc.litert.compiling import PartitionCompiler
from gpuc.litert.loans import Loan
from gpuc.litert.partitions import Partition
from gpuc.runtime import Context, Fence, Session
from gpuc.runtime.objects import Buffer


class _PerThread(threading.local):
    fences: list[Fence] | None = None
    """Where kernels put their fences, while this thread wants no waiting."""


@dataclass
class Controls:
    """What a delegate's user has set, for all its kernels."""

    buffers: dict[int, Buffer] = field(default_factory=dict)
    """By the first subgraph's tensors."""
    thread: _PerThread = field(default_factory=_PerThread)
    closed: bool = False

    def check_open(self) -> None:
        if self.closed:
            raise GpucError("the delegate is closed")


class Kernel:
    def __init__(
        self, partition: Partition, compiler: PartitionCompiler, context: Context, controls: Controls, lends: bool
    ) -> None:
        """If it `lends`, the interpreter's inputs move into the session's memory after the first invocation."""
        self.partition, self._compiler, self._context, self._controls = partition, compiler, context, controls
        self._lends = lends
        self._loans: list[Loan] = []
        self._session: Session | None = None
        self._shapes: object = None
        self._bound: dict[str, Buffer] = {}

    def prepare(self, graph: abi.Context) -> None:
        """LiteRT calls this after every resize, and after much else."""
        self._controls.check_open()
        self.end_loans()
        subgraph = self._compiler.model.subgraphs[self.partition.subgraph]
        shapes = [graph.shape(n) for n in (*(info.index for info in subgraph.inputs), *self.partition.inputs)]
        if shapes != self._shapes or self._session is None:
            self.close()
            compiled = self._compiler.compile(self.partition, lambda info: graph.shape(info.index))
            self._session, self._shapes, self._bound = Session(compiled, context=self._context), shapes, {}
            self._inputs, self._outputs = ([_Port(t) for t in ts] for ts in (compiled.inputs, compiled.outputs))
            staged = self._session.staged_inputs() if self._lends else {}
            self._loans = [Loan(graph, int(name), array) for name, array in staged.items()]
        for port in self._outputs:
            graph.resize(port.index, port.tensor.shape)

    def invoke(self, graph: abi.Context) -> None:
        self._controls.check_open()
        if (session := self._session) is None:
            raise GpucError("the partition is not prepared. Call allocate_tensors()")
        buffers = {} if self.partition.subgraph else self._controls.buffers
        if buffers or self._bound:
            self._bind(session, buffers)
        tensors, bound = graph.tensors, self._bound
        feeds = {port.name: port.array(tensors) for port in self._inputs if port.name not in bound}
        if (fences := self._controls.thread.fences) is not None:
            if loose := [port.name for port in self._outputs if port.name not in bound]:
                raise GpucError(f"nothing is read back from an enqueued run, so bind a buffer to tensor {loose[0]}")
            fences.append(session.enqueue(feeds))
            return
        results = session.run(feeds)
        for port in self._outputs:
            if port.name in results:
                port.array(tensors)[...] = results[port.name]
        for loan in self._loans:  # Only now, since a forked child must not write to memory that its parent shares.
            loan.renew()

    def end_loans(self) -> None:
        for loan in self._loans:
            loan.end()

    def close(self) -> None:
        self.end_loans()
        if self._session:
            self._session.close()
        self._session = None

    def _bind(self, session: Session, buffers: Mapping[int, Buffer]) -> None:
        for port in self._inputs + self._outputs:
            if (buffer := buffers.get(port.index)) is not self._bound.get(port.name):
                session.bind(port.name, buffer, "float32" if port.tensor.quantization else None)
                self._bound.pop(port.name, None)
                if buffer is not None:
                    self._bound[port.name] = buffer


class _Port:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.name, self.index = tensor, tensor.name, int(tensor.name)
        self._address: object = ...

    def array(self, tensors: Any) -> np.ndarray:
        """LiteRT may move a tensor between any two invocations."""
        own = tensors[self.index]
        if own.data != self._address:
            if own.bytes and not own.data:
                raise GpucError(f"tensor {self.index} has no memory. Call allocate_tensors()")
            self._array = abi.memory_of(own).view(self.tensor.dtype).reshape(self.tensor.shape)
            self._address = own.data
        return self._array
