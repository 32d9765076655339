"""Copies the caller's arrays to the GPU. A large input goes in pieces: the bus carries one while the next is copied."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import cache, partial
from itertools import pairwise
from queue import SimpleQueue
from threading import Thread
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpuc.runtime.transfer import Transfer

_PIECE_BYTES = 128 << 10
_MOST_PIECES = 8
_THREADED_BYTES = 4 << 20
"""One core copies about 5 GB a second, a tenth of what the bus carries. So many bytes repay waking others."""
_THREADS = min((os.cpu_count() or 1) // 2, _MOST_PIECES)


class Upload:
    def __init__(self, transfer: Transfer, destinations: Sequence[np.ndarray], size: int) -> None:
        """The destinations are views of the transfer's first `size` bytes."""
        self._transfer, self._destinations = transfer, destinations
        lone = destinations[0].nbytes if len(destinations) == 1 else 0
        self._threaded = lone >= _THREADED_BYTES and _THREADS > 1
        count = min(round((lone / _PIECE_BYTES) ** 0.5), _MOST_PIECES)
        self._pieces = _pieces(destinations[0], count, transfer.inputs) if count > 1 else [(..., 0, size)]

    def __call__(self, arrays: Sequence[np.ndarray]) -> None:
        if self._threaded:
            self._in_threads(arrays)
            return
        for piece, start, end in self._pieces:
            self._copy(arrays, piece)
            self._transfer.upload(start, end)

    def _copy(self, arrays: Sequence[np.ndarray], piece: Any) -> None:
        for destination, array in zip(self._destinations, arrays, strict=True):
            destination[piece] = array[piece]

    def _in_threads(self, arrays: Sequence[np.ndarray]) -> None:
        copies: list[Future[None]] = []
        try:
            for piece, _, _ in self._pieces:
                copy: Future[None] = Future()
                _jobs().put((partial(self._copy, arrays, piece), copy))
                copies.append(copy)
            for copy, (_, start, end) in zip(copies, self._pieces, strict=True):
                copy.result()
                self._transfer.upload(start, end)
        finally:
            wait(copies)  # After an error the buffer is unmapped, and nobody may still be writing it.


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
