"""Lends an interpreter the bytes that a session uploads from, so that `set_tensor` makes an input's only copy."""

import ctypes
import os
import weakref

import numpy as np

from gpuc.litert import abi


class Loan:
    """The tensor stays one of LiteRT's arena, so any new plan of that arena ends the loan by itself."""

    def __init__(self, graph: abi.Context, index: int, staged: np.ndarray) -> None:
        self._graph, self._index, self._staged = graph, index, staged
        self._address, self._own = staged.ctypes.data, None
        _loans.add(self)

    def renew(self) -> None:
        tensor = self._graph.tensors[self._index]
        if tensor.data != self._address and tensor.data and tensor.allocation_type == abi.IN_ARENA:
            ctypes.memmove(self._address, tensor.data, self._staged.nbytes)
            self._own, tensor.data = tensor.data, self._address

    def end(self, copy: bool = True) -> None:
        """Must be called while the interpreter exists. The bytes stay valid for any view that its user still holds."""
        if self._own and (tensor := self._graph.tensors[self._index]).data == self._address:
            ctypes.memmove(self._own, self._address, self._staged.nbytes * copy)
            tensor.data = self._own
        self._own = None


def _end_all() -> None:
    """A child process shares a driver's mappings with its parent, or else has none."""
    for loan in _loans:
        loan.end(copy=False)


_loans: weakref.WeakSet[Loan] = weakref.WeakSet()
os.register_at_fork(after_in_child=_end_all)
