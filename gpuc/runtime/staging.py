"""The host's copy of a model's inputs or outputs, and how it crosses the bus."""

import weakref
from contextlib import ExitStack

import numpy as np

from gpuc.artifact import ALIGNMENT
from gpuc.errors import DeviceError
from gpuc.runtime.device import Device
from gpuc.runtime.gl import (
    GL_CLIENT_STORAGE_BIT,
    GL_MAP_COHERENT_BIT,
    GL_MAP_PERSISTENT_BIT,
    GL_MAP_READ_BIT,
    GL_SHADER_STORAGE_BUFFER,
    GL_STREAM_READ,
)
from gpuc.runtime.objects import Buffer

_TARGET = GL_SHADER_STORAGE_BUFFER
_WORTH_FLUSHING = 128 << 10
"""Bytes that take the bus longer than a flush takes the host."""


def buffer_storage_function(device: Device) -> str | None:
    if device.is_desktop:
        return "BufferStorage"
    return "BufferStorageEXT" if "GL_EXT_buffer_storage" in device.limits.extensions else None


class Staging:
    """Every method needs the context entered. Its GL buffer lasts for as long as any view of `bytes` does.

    Where it can and may, the host keeps a buffer mapped, and the GPU copies between that and its own memory. Shaders
    could use the mapped buffer itself, but their small, scattered accesses would each cross the bus.
    """

    def __init__(self, buffer: Buffer, access: int, may_map: bool = True) -> None:
        """`access` has GL's bits for how the host uses the bytes. What it only writes, a driver can keep uncached."""
        self.context, self._gl = buffer.context, buffer.context.gl
        self._buffer, cleanup = buffer.name, ExitStack()
        storage = buffer_storage_function(self.context.device) if may_map else None
        self._mapped = bool(storage)
        with cleanup:
            self.bytes = self._allocate(buffer.size or ALIGNMENT, access, storage, cleanup)  # GL maps no empty buffer.
            weakref.finalize(self.bytes, self.context.discard, cleanup.pop_all().close)

    def _allocate(self, size: int, access: int, storage: str | None, cleanup: ExitStack) -> np.ndarray:
        gl = self._gl
        if storage:
            access |= GL_MAP_PERSISTENT_BIT | GL_MAP_COHERENT_BIT
            self._own = gl.new_buffer(cleanup)
            getattr(gl, storage)(_TARGET, size, None, access | GL_CLIENT_STORAGE_BIT)
            return gl.map_buffer(size, access)
        if access == GL_MAP_READ_BIT:
            self._own = gl.allocate(size, GL_STREAM_READ, cleanup)
        try:
            return np.zeros(size, np.uint8)
        except MemoryError:  # Some drivers put off their own allocation, and so have not complained yet.
            raise DeviceError(f"while allocating {size:,} bytes, the host ran out of memory") from None

    def send(self, start: int, end: int, hurried: bool) -> None:
        """If they are mapped, those bytes must not change until the GPU has taken them."""
        gl = self._gl
        if self._mapped:
            gl.copy(self._own, start, self._buffer, start, end - start)
            if hurried and end - start >= _WORTH_FLUSHING:
                gl.Flush()
        else:
            gl.BindBuffer(_TARGET, self._buffer)
            gl.BufferSubData(_TARGET, start, end - start, self.bytes.ctypes.data + start)

    def fetch(self, start: int, end: int) -> None:
        self._gl.copy(self._buffer, start, self._own, start, end - start)

    def receive(self, start: int, end: int) -> None:
        """Once the GPU has done `fetch`, brings those bytes up to date."""
        if not self._mapped:
            self._gl.BindBuffer(_TARGET, self._own)
            self.bytes[start:end] = self._gl.map_buffer(end, GL_MAP_READ_BIT)[start:]
            if not self._gl.UnmapBuffer(_TARGET):
                raise DeviceError("the driver lost the outputs while they were being read")
