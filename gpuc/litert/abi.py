"""The parts of LiteRT's C structures that a delegate uses. They are no stable ABI, so only tested versions pass."""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from gpuc.errors import GpucError

TESTED_VERSIONS = "2.4", "2.5"
OK, ERROR = 0, 1
BUILTIN_DELEGATE = 51
ALLOW_DYNAMIC_TENSORS = 1
"""With this flag, LiteRT does not prepare its own kernels for claimed nodes, and it may have none for a custom one."""
AFFINE = 1
MAPPED, IN_ARENA = 1, 2
"""The allocation types of weights, and of what LiteRT places itself."""
TYPES = {
    "float32": 1,
    "int32": 2,
    "uint8": 3,
    "int64": 4,
    "bool": 6,
    "int16": 7,
    "int8": 9,
    "float16": 10,
    "uint16": 17,
}


class Tensor(Structure):
    _fields_ = (
        ("type", c_int),
        ("data", c_void_p),
        ("dims", c_void_p),
        ("scale", c_float),
        ("zero_point", c_int),
        ("allocation_type", c_int),
        ("bytes", c_size_t),
        ("allocation", c_void_p),
        ("name", c_char_p),
        ("delegate", c_void_p),
        ("buffer_handle", c_int),
        ("data_is_stale", c_bool),
        ("is_variable", c_bool),
        ("quantization_type", c_int),
        ("quantization", POINTER(c_void_p)),  # Its scales, and then its zero points.
        ("sparsity", c_void_p),
        ("dims_signature", c_void_p),
    )


class Node(Structure):
    _fields_ = (
        ("inputs", c_void_p),
        ("outputs", c_void_p),
        ("intermediates", c_void_p),
        ("temporaries", c_void_p),
        ("user_data", c_size_t),
        ("builtin_data", c_void_p),
        ("custom_initial_data", c_void_p),
        ("custom_initial_data_size", c_int),
    )


class DelegateParams(Structure):
    _fields_ = (("delegate", c_void_p), ("nodes", c_void_p), ("inputs", c_void_p), ("outputs", c_void_p))


Init = CFUNCTYPE(c_size_t, c_void_p, POINTER(DelegateParams), c_size_t)
Free = CFUNCTYPE(None, c_void_p, c_size_t)
Step = CFUNCTYPE(c_int, c_void_p, POINTER(Node))
Prepare = CFUNCTYPE(c_int, c_void_p, c_void_p)


class Registration(Structure):
    _fields_ = (
        ("init", Init),
        ("free", Free),
        ("prepare", Step),
        ("invoke", Step),
        ("profiling_string", c_void_p),
        ("builtin_code", c_int),
        ("custom_name", c_char_p),
        ("version", c_int),
        ("unused", c_void_p * 3),
    )


class Delegate(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("prepare", Prepare),
        ("copies", c_void_p * 3),
        ("flags", c_int64),
        ("opaque", c_void_p),
    )


class Context(Structure):
    """One subgraph of an interpreter."""

    _fields_ = (
        ("tensors_size", c_size_t),
        ("_get_execution_plan", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("tensors", POINTER(Tensor)),
        ("impl", c_void_p),
        ("_resize_tensor", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)),
        ("_report_error", CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)),
        ("add_tensors", c_void_p),
        ("_get_node", CFUNCTYPE(c_int, c_void_p, c_int, c_void_p, c_void_p)),
        ("_replace_nodes", CFUNCTYPE(c_int, c_void_p, Registration, c_void_p, c_void_p)),
        ("unused", c_void_p * 10),
        ("_preview_partitions", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_void_p)),
    )

    def execution_plan(self) -> list[int]:
        self._call("get_execution_plan", ctypes.byref(plan := c_void_p()))
        return read_ints(plan.value)

    def node(self, index: int) -> tuple[Node, Registration]:
        node, registration = POINTER(Node)(), POINTER(Registration)()
        self._call("get_node", index, ctypes.byref(node), ctypes.byref(registration))
        return node.contents, registration.contents

    def shape(self, index: int) -> tuple[int, ...]:
        return tuple(read_ints(self.tensors[index].dims))

    def resize(self, index: int, shape: Sequence[int]) -> None:
        if tuple(shape) != self.shape(index) or not self.tensors[index].bytes:
            dims = _malloc(4 * (len(shape) + 1))  # LiteRT frees it.
            ctypes.memmove(dims, _int_array(shape), 4 * (len(shape) + 1))
            self._call("resize_tensor", ctypes.byref(self.tensors[index]), dims)

    def preview_partitions(self, nodes: Sequence[int]) -> list[tuple[list[int], list[int], list[int]]]:
        """The nodes, inputs and outputs of each kernel that claiming these would make."""
        found, count = POINTER(DelegateParams)(), c_int()
        self._call("preview_partitions", _int_array(nodes), ctypes.byref(found), ctypes.byref(count))
        return [(read_ints(p.nodes), read_ints(p.inputs), read_ints(p.outputs)) for p in found[: count.value]]

    def replace_nodes(self, registration: Registration, nodes: Sequence[int], delegate: int) -> None:
        self._call("replace_nodes", registration, _int_array(nodes), delegate)

    def report(self, message: str) -> None:
        self._report_error(ctypes.byref(self), b"%s", message.encode(errors="replace"))

    def _call(self, function: str, *arguments: object) -> None:
        if getattr(self, f"_{function}")(ctypes.byref(self), *arguments) != OK:
            raise GpucError(f"LiteRT refused to {function.replace('_', ' ')}")


def check_version() -> None:
    """A host that is not Python has no version to show, and is held only to the comparison with the model's file."""
    version = getattr(sys.modules.get("ai_edge_litert"), "__version__", TESTED_VERSIONS[-1])
    if ".".join(version.split(".")[:2]) not in TESTED_VERSIONS or ctypes.sizeof(c_void_p) != 8:
        raise GpucError(
            f"the delegate is tested with 64-bit ai-edge-litert {' and '.join(TESTED_VERSIONS)}, not {version}. "
            f"Run `pip install 'ai-edge-litert=={TESTED_VERSIONS[-1]}.*'`"
        )


def read_ints(address: int | None) -> list[int]:
    return read_array(address, c_int)


def read_array(address: int | None, element: Any) -> list[Any]:
    """LiteRT's arrays of ints and floats start with their length."""
    return (element * c_int.from_address(address).value).from_address(address + 4)[:] if address else []


def memory_of(tensor: Tensor) -> np.ndarray:
    return np.frombuffer((ctypes.c_ubyte * tensor.bytes).from_address(tensor.data or 0), np.uint8)


def _int_array(values: Sequence[int]) -> Any:
    return (c_int * (len(values) + 1))(len(values), *values)


_malloc = CFUNCTYPE(c_void_p, c_size_t)(("malloc", ctypes.CDLL(None)))
