"""Keeps linked programs between processes, in the driver's own binary form."""

import ctypes

import numpy as np

from gpuc.runtime.device import Device
from gpuc.runtime.gl import GL, GL_NUM_PROGRAM_BINARY_FORMATS, GL_PROGRAM_BINARY_FORMATS, GL_PROGRAM_BINARY_LENGTH
from gpuc.store import Store

_MAX_BYTES = 512 << 20


class BinaryCache:
    """An entry is a program's binary and then its format. Drivers crash on damaged ones, which a Store never gives."""

    def __init__(self, gl: GL, device: Device) -> None:
        self._gl = gl
        self._driver = repr((device.vendor, device.renderer, device.version))
        self._store = Store("programs", _MAX_BYTES)
        formats = (ctypes.c_uint * gl.integer(GL_NUM_PROGRAM_BINARY_FORMATS))()
        if len(formats):  # Mesa has none while its own shader cache is disabled.
            gl.GetIntegerv(GL_PROGRAM_BINARY_FORMATS, formats)
        self._formats = set(formats)

    def restore(self, program: int, source: str) -> bool:
        """Whether there was a binary to hand to the driver. If that is stale, the program is still not linked."""
        entry = self._store.get(self._driver + source) if self._formats else None
        if not entry or (binary_format := int.from_bytes(entry[-4:], "little")) not in self._formats:
            return False
        binary = np.asarray(entry[:-4])
        self._gl.ProgramBinary(program, binary_format, binary.ctypes.data, binary.size)
        return True

    def save(self, program: int, source: str) -> None:
        if not self._formats or not (size := self._gl.program_integer(program, GL_PROGRAM_BINARY_LENGTH)):
            return
        binary, length, binary_format = ctypes.create_string_buffer(size), ctypes.c_int(), ctypes.c_uint()
        self._gl.GetProgramBinary(program, size, ctypes.byref(length), ctypes.byref(binary_format), binary)
        if length.value:
            self._store.put(
                self._driver + source, binary.raw[: length.value] + binary_format.value.to_bytes(4, "little")
            )
