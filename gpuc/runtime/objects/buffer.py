"""Bytes on the GPU."""

import ctypes
from contextlib import ExitStack
from typing import Self

import numpy as np

from gpuc.artifact import VEC4_BYTES
from gpuc.errors import InputError
from gpuc.runtime.context import Context
from gpuc.runtime.gl import (
    GL_BUFFER_SIZE,
    GL_BUFFER_UPDATE_BARRIER_BIT,
    GL_DYNAMIC_COPY,
    GL_MAP_READ_BIT,
    GL_SHADER_STORAGE_BUFFER,
    GL_STATIC_DRAW,
    GL_STREAM_DRAW,
    GL_STREAM_READ,
)
from gpuc.runtime.objects.definition import TensorObjectDef
from gpuc.runtime.resource import Resource

Data = np.ndarray | bytes | bytearray | memoryview


class Buffer(Resource):
    """`size` bytes from `offset` in the GL buffer `name`. It deletes that buffer only if it made it."""

    name: int
    offset: int
    size: int
    capacity: int
    """The bytes from `offset` to the GL buffer's end."""

    def __init__(self, context: Context, content: int | Data | TensorObjectDef) -> None:
        """A new buffer: of a size, with a copy of some data, or with room for a tensor."""
        super().__init__(context)
        data = _bytes(content) if isinstance(content, Data) else None
        size = content.nbytes if isinstance(content, TensorObjectDef) else content if data is None else data.size
        if not isinstance(size, int | np.integer) or not 0 <= size < 1 << 62:
            raise InputError(f"a buffer is made from a number of bytes, an array or a definition, not {content!r:.60}")
        self.offset, self.size, self.owned = 0, int(size), True
        self.capacity = self.size + -self.size % VEC4_BYTES
        self._whole: Buffer | None = None
        with context as gl:
            if data is not None and self.size == self.capacity:
                self.name = gl.allocate(self.capacity, GL_STATIC_DRAW, self._cleanup, data.ctypes.data)
            else:
                self.name = gl.allocate(self.capacity, GL_DYNAMIC_COPY, self._cleanup)
                if data is not None:
                    self.write(data)

    @classmethod
    def borrow(cls, context: Context, name: int, size: int | None = None, offset: int = 0) -> Self:
        """A part of the application's buffer, by default all from `offset` on."""
        total = _size_of(context, int(name))
        return cls._over(context, int(name), range(total), total, offset, size, None)

    def part(self, offset: int, size: int | None = None) -> Self:
        """Borrows some of its bytes, and keeps it from being dropped."""
        self.check_open()
        own = range(self.offset, self.offset + self.size)
        return self._over(self.context, self.name, own, self.offset + self.capacity, offset, size, self)

    def read(self) -> np.ndarray:
        """Its bytes, once all earlier work has finished."""
        with self.context as gl, ExitStack() as cleanup:
            self.check_open()
            if not self.size:
                return np.empty(0, np.uint8)
            # NVIDIA moves a buffer that was once mapped to host memory for good, so only a copy is mapped.
            staging = gl.allocate(self.size, GL_STREAM_READ, cleanup)
            gl.MemoryBarrier(GL_BUFFER_UPDATE_BARRIER_BIT)
            gl.copy(self.name, self.offset, staging, 0, self.size)
            data = gl.map_buffer(self.size, GL_MAP_READ_BIT).copy()
            gl.check("reading a buffer")
        return data

    def write(self, data: Data) -> None:
        """Sets its first bytes, after all earlier work."""
        content = _bytes(data)
        if content.size > self.size:
            raise InputError(f"the buffer has {self.size:,} bytes, and the data has {content.size:,}")
        with self.context as gl, ExitStack() as cleanup:
            self.check_open()
            # Through a copy, since the application's storage may be immutable.
            staging = gl.allocate(content.size, GL_STREAM_DRAW, cleanup, content.ctypes.data)
            gl.MemoryBarrier(GL_BUFFER_UPDATE_BARRIER_BIT)
            gl.copy(staging, 0, self.name, self.offset, content.size)
            gl.check("writing a buffer")

    def overlaps(self, other: "Buffer") -> bool:
        apart = self.offset + self.size <= other.offset or other.offset + other.size <= self.offset
        return self.name == other.name and not apart

    def check_open(self) -> None:
        super().check_open()
        if self._whole:
            self._whole.check_open()
        elif not self.owned and _size_of(self.context, self.name) < self.offset + self.capacity:
            raise InputError(f"the borrowed buffer {self.name} has shrunk. Borrow it again")

    def check_holds(self, definition: TensorObjectDef, written: bool) -> None:
        """Whether a shader can reach a tensor in it."""
        alignment, words = self.context.device.offset_alignment, definition.nbytes + -definition.nbytes % 4
        if self.size < definition.nbytes:
            raise InputError(f"the buffer has {self.size:,} bytes, and {definition} takes {definition.nbytes:,}")
        if self.offset % alignment:
            raise InputError(
                f"the buffer starts at byte {self.offset}, and this device needs a multiple of {alignment}"
            )
        if self.capacity < words:
            raise InputError(f"shaders work on whole 32-bit words, so give the buffer at least {words:,} bytes")

    @classmethod
    def _over(
        cls, context: Context, name: int, within: range, end: int, offset: int, size: int | None, whole: "Buffer | None"
    ) -> Self:
        size = len(within) - offset if size is None else size
        if not 0 <= offset <= offset + size <= len(within):
            raise InputError(f"bytes {offset:,} to {offset + size:,} are outside the buffer, which has {len(within):,}")
        self = cls.__new__(cls)
        Resource.__init__(self, context)
        self.name, self.offset, self.size, self.owned, self._whole = name, within.start + offset, size, False, whole
        self.capacity = end - self.offset
        return self


def _size_of(context: Context, name: int) -> int:
    context.enter()
    try:
        gl, size = context.gl, ctypes.c_int64()
        if not gl.IsBuffer(name):
            raise InputError(f"{name} is not a buffer of this context. It was deleted, or has never been bound")
        gl.BindBuffer(GL_SHADER_STORAGE_BUFFER, name)
        gl.GetBufferParameteri64v(GL_SHADER_STORAGE_BUFFER, GL_BUFFER_SIZE, ctypes.byref(size))
        return size.value
    finally:
        context.leave()


def _bytes(data: Data) -> np.ndarray:
    array = data if isinstance(data, np.ndarray) else np.asarray(memoryview(data))
    if array.dtype.hasobject:
        raise InputError("a buffer holds numbers, not Python's objects")
    return np.ravel(array).view(np.uint8)
