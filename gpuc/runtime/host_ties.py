"""Ties the caller's arrays to staged bytes. A large input goes in pieces: the bus carries one as the next is copied."""

import os
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache, partial
from itertools import pairwise
from queue import SimpleQueue
from threading import Thread
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpuc.artifact import Tensor
from gpuc.runtime.objects import TensorObject, TensorObjectConverterBuilder, TensorObjectDef, TensorTie, TensorTieDef
from gpuc.runtime.staging import Staging

_PIECE_BYTES = 128 << 10
_MOST_PIECES = 8
_THREADED_BYTES = 4 << 20
"""One core copies about 5 GB a second, a tenth of what the bus carries. So many bytes repay waking others."""
_THREADS = min((os.cpu_count() or 1) // 2, _MOST_PIECES)


class HostTie(TensorTie):
    """Both objects are CPU memory, so NumPy converts. The session has checked the caller's, and the tie keeps none."""

    internal: np.ndarray
    _external: Any
    sends_itself = False
    """Whether the bytes go on to the GPU at once, and not later with their neighbours'."""

    def __init__(self, staging: Staging, access: str, tensor: Tensor, view: np.ndarray) -> None:
        internal, external = (TensorObjectDef((1, 1, 1, view.size), dtype) for dtype in (tensor.storage, tensor.dtype))
        definition = TensorTieDef(tensor.name, access, internal, external)
        super().__init__(definition, view, TensorObjectConverterBuilder(staging.context))
        self._staging, self._dtype = staging, np.dtype(tensor.dtype)

    def set_external_object(self, external: TensorObject) -> None:
        self._external = external

    def take_external_object(self) -> np.ndarray:
        external, self._external = self._external, None
        return external

    def copy_from_external_object(self) -> None:
        self.internal[...] = self.take_external_object()

    def copy_to_external_object(self) -> None:
        self._external = self.internal.astype(self._dtype, order="C")


class _PiecewiseTie(HostTie):
    sends_itself = True

    def __init__(self, staging: Staging, tensor: Tensor, view: np.ndarray, count: int) -> None:
        super().__init__(staging, "read", tensor, view)
        self._pieces = _pieces(view, count, staging.bytes)
        self._threaded = view.nbytes >= _THREADED_BYTES and _THREADS > 1

    def copy_from_external_object(self) -> None:
        array = self.take_external_object()
        if self._threaded:
            self._in_threads(array)
            return
        for piece, start, end in self._pieces:
            self.internal[piece] = array[piece]
            self._staging.send(start, end, hurried=True)

    def _in_threads(self, array: np.ndarray) -> None:
        copies: list[Future[None]] = []
        try:
            for piece, _, _ in self._pieces:
                copy: Future[None] = Future()
                _jobs().put((partial(np.copyto, self.internal[piece], array[piece], "unsafe"), copy))
                copies.append(copy)
            for copy, (_, start, end) in zip(copies, self._pieces, strict=True):
                copy.result()
                self._staging.send(start, end, hurried=True)
        finally:
            wait(copies)  # After an error the buffer may be unmapped, and nobody may still be writing it.


def tie_input(staging: Staging, tensor: Tensor, view: np.ndarray, hurried: bool) -> HostTie:
    """If `hurried`, the GPU has nothing else to do until this input arrives."""
    in_pieces = hurried or view.nbytes >= _THREADED_BYTES
    count = min(round((view.nbytes / _PIECE_BYTES) ** 0.5), _MOST_PIECES) if in_pieces else 1
    return _PiecewiseTie(staging, tensor, view, count) if count > 1 else HostTie(staging, "read", tensor, view)


@cache
def _jobs() -> SimpleQueue[tuple[Callable[[], None], Future[None]]]:
    """A ThreadPoolExecutor would refuse work once the main thread has ended, which a server's may."""
    jobs: SimpleQueue[tuple[Callable[[], None], Future[None]]] = SimpleQueue()

    def run(job: Callable[[], None], done: Future[None]) -> None:
        try:
            job()
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    def serve() -> None:
        while True:
            run(*jobs.get())

    for _ in range(_THREADS):
        Thread(target=serve, name="gpuc-upload", daemon=True).start()
    return jobs


def _pieces(whole: np.ndarray, count: int, buffer: np.ndarray) -> list[tuple[Any, int, int]]:
    """Indices that cut an array, each with its bytes in the buffer."""
    axis = next(axis for axis, length in enumerate(whole.shape) if length > 1)
    cuts = dict.fromkeys(whole.shape[axis] * n // count for n in range(count + 1))
    indices = [(0,) * axis + (slice(a, b),) for a, b in pairwise(cuts)]
    bounds, base = [byte_bounds(whole[index]) for index in indices], buffer.ctypes.data
    return [(index, start - base, end - base) for index, (start, end) in zip(indices, bounds, strict=True)]
