"""The functions that LiteRT calls. An exception would be lost on its way through C, so each is reported instead."""

import ctypes
import weakref
from collections.abc import Callable
from itertools import count
from typing import Any, Protocol

from gpuc.errors import GpucError
from gpuc.litert import abi
from gpuc.litert.kernel import Kernel


class Claimant(Protocol):
    def claim(self, graph: abi.Context) -> list[int]: ...
    def make_kernel(self, nodes: list[int], inputs: list[int], outputs: list[int]) -> Kernel: ...


_claimants: weakref.WeakValueDictionary[int, Claimant] = weakref.WeakValueDictionary()
_kernels: dict[int, Kernel] = {}
_handles = count(1)


def native_delegate(claimant: Claimant) -> abi.Delegate:
    """The caller must keep it."""
    native = abi.Delegate(prepare=_CLAIM, flags=abi.ALLOW_DYNAMIC_TENSORS)
    _claimants[ctypes.addressof(native)] = claimant
    return native


def _reporting(step: Callable[[abi.Context, Any], object]) -> Callable[[int, Any], int]:
    def callback(address: int, argument: Any) -> int:
        graph = abi.Context.from_address(address)
        try:
            step(graph, argument)
        except BaseException as error:  # A Ctrl-C too.
            graph.report(f"gpuc: {error if isinstance(error, GpucError) else repr(error)}\n")
            return abi.ERROR
        return abi.OK

    return callback


def _claim(graph: abi.Context, delegate: int) -> None:
    if nodes := _claimants[delegate].claim(graph):
        graph.replace_nodes(_REGISTRATION, nodes, delegate)


def _init(address: int, pointer: Any, length: int) -> int:
    """A failure shows when the kernel is prepared."""
    handle, given = next(_handles), pointer.contents

    def make(graph: abi.Context, _: object) -> None:
        arrays = map(abi.read_ints, (given.nodes, given.inputs, given.outputs))
        _kernels[handle] = _claimants[given.delegate].make_kernel(*arrays)

    _reporting(make)(address, None)
    return handle


def _free(address: int, handle: int, forget: Callable[..., Kernel | None] = _kernels.pop) -> None:
    """An interpreter's finalizer calls this, even once this module is gone, so the session is only dropped."""
    if kernel := forget(handle, None):
        kernel.end_loans()


_CLAIM = abi.Prepare(_reporting(_claim))
_REGISTRATION = abi.Registration(
    init=abi.Init(_init),
    free=abi.Free(_free),
    prepare=abi.Step(_reporting(lambda graph, node: _kernels[node[0].user_data].prepare(graph))),
    invoke=abi.Step(_reporting(lambda graph, node: _kernels[node[0].user_data].invoke(graph))),
    builtin_code=abi.BUILTIN_DELEGATE,
    custom_name=b"gpuc",
    version=1,
)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_REGISTRATION))  # It must outlive every interpreter.
