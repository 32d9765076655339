"""How inputs reach the GPU and outputs come back."""

from contextlib import ExitStack
from typing import Protocol

import numpy as np

from gpuc.errors import DeviceError
from gpuc.runtime.device import Device
from gpuc.runtime.gl import (
    GL,
    GL_BUFFER_UPDATE_BARRIER_BIT,
    GL_CLIENT_STORAGE_BIT,
    GL_COPY_READ_BUFFER,
    GL_COPY_WRITE_BUFFER,
    GL_DYNAMIC_COPY,
    GL_MAP_COHERENT_BIT,
    GL_MAP_PERSISTENT_BIT,
    GL_MAP_READ_BIT,
    GL_MAP_WRITE_BIT,
    GL_SHADER_STORAGE_BARRIER_BIT,
    GL_SHADER_STORAGE_BUFFER,
    GL_STREAM_DRAW,
    GL_STREAM_READ,
)

_TARGET = GL_SHADER_STORAGE_BUFFER
_WORTH_FLUSHING = 128 << 10
"""Bytes that take the bus longer than a flush takes the host."""


class Transfer(Protocol):
    """The inputs and outputs buffers, with the host's bytes for each."""

    input_buffer: int
    output_buffer: int
    inputs: np.ndarray
    outputs: np.ndarray

    def upload(self, start: int, end: int) -> None:
        """Makes those bytes of `inputs` visible to the programs that follow."""

    def download(self, size: int) -> None:
        """Waits for all programs, and brings the first `size` bytes of `outputs` up to date."""


def make_transfer(gl: GL, device: Device, inputs_size: int, outputs_size: int, cleanup: ExitStack) -> Transfer:
    storage = buffer_storage_function(device)
    if storage:
        return _PersistentMaps(gl, storage, inputs_size, outputs_size, cleanup)
    return _Copies(gl, inputs_size, outputs_size, cleanup)


def buffer_storage_function(device: Device) -> str | None:
    if not device.version.startswith("OpenGL ES"):
        return "BufferStorage"
    return "BufferStorageEXT" if "GL_EXT_buffer_storage" in device.limits.extensions else None


class _PersistentMaps:
    """The host keeps two buffers mapped, and the GPU copies between those and its own memory.

    Shaders could use the mapped buffers themselves, but their small, scattered accesses would each cross the bus.
    """

    def __init__(self, gl: GL, storage: str, inputs_size: int, outputs_size: int, cleanup: ExitStack) -> None:
        def mapped(size: int, access: int) -> tuple[int, np.ndarray]:
            access |= GL_MAP_PERSISTENT_BIT | GL_MAP_COHERENT_BIT
            buffer = gl.new_buffer(cleanup)
            getattr(gl, storage)(_TARGET, size, None, access | GL_CLIENT_STORAGE_BIT)
            return buffer, gl.map_buffer(size, access)

        self._gl = gl
        self._mapped_inputs, self.inputs = mapped(inputs_size, GL_MAP_WRITE_BIT)
        self._mapped_outputs, self.outputs = mapped(outputs_size, GL_MAP_READ_BIT)
        self.input_buffer = gl.allocate(inputs_size, GL_DYNAMIC_COPY, cleanup)
        self.output_buffer = gl.allocate(outputs_size, GL_DYNAMIC_COPY, cleanup)

    def upload(self, start: int, end: int) -> None:
        self._copy(self._mapped_inputs, self.input_buffer, start, end)
        if end - start >= _WORTH_FLUSHING:
            self._gl.Flush()

    def download(self, size: int) -> None:
        self._gl.MemoryBarrier(GL_BUFFER_UPDATE_BARRIER_BIT | GL_SHADER_STORAGE_BARRIER_BIT)
        self._copy(self.output_buffer, self._mapped_outputs, 0, size)
        self._gl.Finish()

    def _copy(self, source: int, destination: int, start: int, end: int) -> None:
        self._gl.BindBuffer(GL_COPY_READ_BUFFER, source)
        self._gl.BindBuffer(GL_COPY_WRITE_BUFFER, destination)
        self._gl.CopyBufferSubData(GL_COPY_READ_BUFFER, GL_COPY_WRITE_BUFFER, start, start, end - start)


class _Copies:
    """Plain ES 3.1, where a buffer cannot be used while it is mapped."""

    def __init__(self, gl: GL, inputs_size: int, outputs_size: int, cleanup: ExitStack) -> None:
        self._gl = gl
        self.input_buffer = gl.allocate(inputs_size, GL_STREAM_DRAW, cleanup)
        self.output_buffer = gl.allocate(outputs_size, GL_STREAM_READ, cleanup)
        try:
            self.inputs, self.outputs = np.zeros(inputs_size, np.uint8), np.zeros(outputs_size, np.uint8)
        except MemoryError:  # Some drivers put off their own allocation, and so have not complained yet.
            raise DeviceError(
                f"while allocating {inputs_size + outputs_size:,} bytes, the host ran out of memory"
            ) from None

    def upload(self, start: int, end: int) -> None:
        self._gl.BindBuffer(_TARGET, self.input_buffer)
        self._gl.BufferSubData(_TARGET, start, end - start, self.inputs.ctypes.data + start)

    def download(self, size: int) -> None:
        self._gl.MemoryBarrier(GL_BUFFER_UPDATE_BARRIER_BIT | GL_SHADER_STORAGE_BARRIER_BIT)
        self._gl.BindBuffer(_TARGET, self.output_buffer)
        self.outputs[:size] = self._gl.map_buffer(size, GL_MAP_READ_BIT)
        if not self._gl.UnmapBuffer(_TARGET):
            raise DeviceError("the driver lost the outputs while they were being read")
