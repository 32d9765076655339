"""The GL calls that gpuc makes, as bare ctypes functions.

PyOpenGL's wrappers cost more than the driver spends on a dispatch, and whether they check errors is fixed by whoever
imports PyOpenGL first.
"""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_int, c_int64, c_ssize_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np

from gpuc.errors import DeviceError

GL_ALL_BARRIER_BITS = 0xFFFFFFFF
GL_BUFFER_SIZE = 0x8764
GL_BUFFER_UPDATE_BARRIER_BIT = 0x200
GL_CLIENT_STORAGE_BIT = 0x200
GL_COMPUTE_SHADER = 0x91B9
GL_COPY_READ_BUFFER = 0x8F36
GL_COPY_WRITE_BUFFER = 0x8F37
GL_CURRENT_PROGRAM = 0x8B8D
GL_DYNAMIC_COPY = 0x88EA
GL_EXTENSIONS = 0x1F03
GL_GPU_DISJOINT = 0x8FBB
GL_LINEAR = 0x2601
GL_LINK_STATUS = 0x8B82
GL_MAP_COHERENT_BIT = 0x80
GL_MAP_PERSISTENT_BIT = 0x40
GL_MAP_READ_BIT = 0x1
GL_MAP_WRITE_BIT = 0x2
GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS = 0x90DB
GL_MAX_COMPUTE_SHARED_MEMORY_SIZE = 0x8262
GL_MAX_COMPUTE_WORK_GROUP_COUNT = 0x91BE
GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS = 0x90EB
GL_MAX_COMPUTE_WORK_GROUP_SIZE = 0x91BF
GL_MAX_SHADER_STORAGE_BLOCK_SIZE = 0x90DE
GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS = 0x90DD
GL_MAX_TEXTURE_BUFFER_SIZE = 0x8C2B
GL_MAX_TEXTURE_SIZE = 0xD33
GL_NEAREST = 0x2600
GL_NUM_EXTENSIONS = 0x821D
GL_NUM_PROGRAM_BINARY_FORMATS = 0x87FE
GL_PROGRAM_BINARY_FORMATS = 0x87FF
GL_PROGRAM_BINARY_LENGTH = 0x8741
GL_PROGRAM_BINARY_RETRIEVABLE_HINT = 0x8257
GL_QUERY_RESULT = 0x8866
GL_R32UI = 0x8236
GL_RENDERER = 0x1F01
GL_RG32UI = 0x823C
GL_RGBA32UI = 0x8D70
GL_SHADER_STORAGE_BARRIER_BIT = 0x2000
GL_SHADER_STORAGE_BUFFER = 0x90D2
GL_SHADER_STORAGE_BUFFER_OFFSET_ALIGNMENT = 0x90DF
GL_SM_COUNT_NV = 0x933B
GL_STATIC_DRAW = 0x88E4
GL_STREAM_DRAW = 0x88E0
GL_STREAM_READ = 0x88E1
GL_SYNC_GPU_COMMANDS_COMPLETE = 0x9117
GL_TEXTURE0 = 0x84C0
GL_TEXTURE_2D = 0xDE1
GL_TEXTURE_BUFFER = 0x8C2A
GL_TEXTURE_FETCH_BARRIER_BIT = 0x8
GL_TEXTURE_HEIGHT = 0x1001
GL_TEXTURE_IMMUTABLE_FORMAT = 0x912F
GL_TEXTURE_INTERNAL_FORMAT = 0x1003
GL_TEXTURE_MAG_FILTER = 0x2800
GL_TEXTURE_MIN_FILTER = 0x2801
GL_TEXTURE_WIDTH = 0x1000
GL_TIMEOUT_EXPIRED = 0x911B
GL_TIMEOUT_IGNORED = 0xFFFFFFFFFFFFFFFF
GL_TIME_ELAPSED = 0x88BF
GL_VENDOR = 0x1F00
GL_VERSION = 0x1F02
GL_WAIT_FAILED = 0x911D
GL_WRITE_ONLY = 0x88B9

_CONTEXT_LOST = 0x507
_ERRORS = {
    0x500: "GL_INVALID_ENUM",
    0x501: "GL_INVALID_VALUE",
    0x502: "GL_INVALID_OPERATION",
    0x505: "that the device is out of memory",
    _CONTEXT_LOST: "that the context was lost, as when a GPU is reset. Open a new session",
}

# The result's type, then the arguments'.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ActiveTexture": (None, c_uint),
    "AttachShader": (None, c_uint, c_uint),
    "BeginQuery": (None, c_uint, c_uint),
    "BindBufferRange": (None, c_uint, c_uint, c_uint, c_ssize_t, c_ssize_t),
    "BindImageTexture": (None, c_uint, c_uint, c_int, c_bool, c_int, c_uint, c_uint),
    "BindSampler": (None, c_uint, c_uint),
    "BindTexture": (None, c_uint, c_uint),
    "BufferData": (None, c_uint, c_ssize_t, c_void_p, c_uint),
    "BufferStorage": (None, c_uint, c_ssize_t, c_void_p, c_uint),
    "BufferStorageEXT": (None, c_uint, c_ssize_t, c_void_p, c_uint),
    "BufferSubData": (None, c_uint, c_ssize_t, c_ssize_t, c_void_p),
    "ClientWaitSync": (c_uint, c_void_p, c_uint, c_uint64),
    "CompileShader": (None, c_uint),
    "CopyBufferSubData": (None, c_uint, c_uint, c_ssize_t, c_ssize_t, c_ssize_t),
    "CreateProgram": (c_uint,),
    "CreateShader": (c_uint, c_uint),
    "DeleteBuffers": (None, c_int, c_void_p),
    "DeleteProgram": (None, c_uint),
    "DeleteQueries": (None, c_int, c_void_p),
    "DeleteSamplers": (None, c_int, c_void_p),
    "DeleteShader": (None, c_uint),
    "DeleteSync": (None, c_void_p),
    "DeleteTextures": (None, c_int, c_void_p),
    "EndQuery": (None, c_uint),
    "FenceSync": (c_void_p, c_uint, c_uint),
    "Finish": (None,),
    "Flush": (None,),
    "GenBuffers": (None, c_int, c_void_p),
    "GenQueries": (None, c_int, c_void_p),
    "GenSamplers": (None, c_int, c_void_p),
    "GenTextures": (None, c_int, c_void_p),
    "GetBufferParameteri64v": (None, c_uint, c_uint, c_void_p),
    "GetError": (c_uint,),
    "GetGraphicsResetStatus": (c_uint,),
    "GetGraphicsResetStatusEXT": (c_uint,),
    "GetInteger64v": (None, c_uint, c_void_p),
    "GetIntegeri_v": (None, c_uint, c_uint, c_void_p),
    "GetIntegerv": (None, c_uint, c_void_p),
    "GetProgramBinary": (None, c_uint, c_int, c_void_p, c_void_p, c_void_p),
    "GetProgramInfoLog": (None, c_uint, c_int, c_void_p, c_char_p),
    "GetProgramiv": (None, c_uint, c_uint, c_void_p),
    "GetQueryObjectui64v": (None, c_uint, c_uint, c_void_p),
    "GetQueryObjectui64vEXT": (None, c_uint, c_uint, c_void_p),
    "GetShaderInfoLog": (None, c_uint, c_int, c_void_p, c_char_p),
    "GetString": (c_char_p, c_uint),
    "GetStringi": (c_char_p, c_uint, c_uint),
    "GetTexLevelParameteriv": (None, c_uint, c_int, c_uint, c_void_p),
    "GetTexParameteriv": (None, c_uint, c_uint, c_void_p),
    "GetUniformLocation": (c_int, c_uint, c_char_p),
    "IsBuffer": (c_bool, c_uint),
    "IsTexture": (c_bool, c_uint),
    "LinkProgram": (None, c_uint),
    "MapBufferRange": (c_void_p, c_uint, c_ssize_t, c_ssize_t, c_uint),
    "MaxShaderCompilerThreadsKHR": (None, c_uint),
    "ProgramBinary": (None, c_uint, c_uint, c_void_p, c_int),
    "ProgramParameteri": (None, c_uint, c_uint, c_int),
    "SamplerParameteri": (None, c_uint, c_uint, c_int),
    "ShaderSource": (None, c_uint, c_int, c_void_p, c_void_p),
    "TexBufferRangeEXT": (None, c_uint, c_uint, c_uint, c_ssize_t, c_ssize_t),
    "TexParameteri": (None, c_uint, c_uint, c_int),
    "TexStorage2D": (None, c_uint, c_int, c_uint, c_int, c_int),
    "UnmapBuffer": (c_bool, c_uint),
    "WaitSync": (None, c_void_p, c_uint, c_uint64),
    # A run is mostly these. They take only Python's ints and ctypes' arrays, which pass three times as fast undeclared.
    **dict.fromkeys(["BindBuffer", "DispatchCompute", "MemoryBarrier", "UseProgram"], (None,)),
    **{f"Uniform{width}{kind}v": (None,) for width in "1234" for kind in ("i", "ui", "f")},
}


class GL:
    """`gl.UseProgram` is the driver's glUseProgram, and so on. Each call acts on the thread's current context."""

    def __init__(self, address_of: Callable[[str], int | None]) -> None:
        self._address_of = address_of
        self.lost = self._parallel = False
        self.reset_status: Callable[[], int] = int
        """Non-zero once the GPU has been reset. Mesa raises no error for that until it is asked."""

    def __getattr__(self, name: str) -> Any:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        address = self._address_of(f"gl{name}")
        if not address:
            raise DeviceError(f"the driver has no gl{name}")
        function = ctypes.CFUNCTYPE(*_SIGNATURES[name])(address)
        setattr(self, name, function)
        return function

    def check(self, activity: str) -> None:
        """Raises whatever error the calls since the last check caused."""
        if error := _CONTEXT_LOST if self.lost or self.reset_status() else self.GetError():
            self.lost = error == _CONTEXT_LOST
            self.forget_errors()
            raise DeviceError(f"while {activity}, the driver reported {_ERRORS.get(error, f'error {error:#x}')}")

    def forget_errors(self) -> None:
        """A driver may hold one flag for each kind."""
        for _ in _ERRORS:
            if not (error := self.GetError()):
                return
            self.lost |= error == _CONTEXT_LOST

    def watch_for_resets(self, desktop: bool) -> None:
        """Without this, a reset GPU would drop its work, and leave the last run's outputs in place."""
        if desktop:
            self.reset_status = self.GetGraphicsResetStatus
        elif b"GL_EXT_robustness" in self.GetString(GL_EXTENSIONS).split():
            self.reset_status = self.GetGraphicsResetStatusEXT

    def compile_in_parallel(self) -> None:
        """NVIDIA's driver takes 0.2 s over each request after the first."""
        if not self._parallel:
            self._parallel = True
            self.MaxShaderCompilerThreadsKHR(0xFFFFFFFF)

    def integer(self, name: int) -> int:
        value = c_int64()
        self.GetInteger64v(name, ctypes.byref(value))
        return value.value

    def program_integer(self, program: int, name: int) -> int:
        value = c_int()
        self.GetProgramiv(program, name, ctypes.byref(value))
        return value.value

    def triple(self, name: int) -> tuple[int, int, int]:
        x, y, z = values = c_int(), c_int(), c_int()
        for axis, value in enumerate(values):
            self.GetIntegeri_v(name, axis, ctypes.byref(value))
        return x.value, y.value, z.value

    def string(self, name: int) -> str:
        return self.GetString(name).decode(errors="replace")

    def bind_texture(self, texture: int) -> None:
        """A 2-D one, on unit 0."""
        self.ActiveTexture(GL_TEXTURE0)
        self.BindTexture(GL_TEXTURE_2D, texture)

    def bind_buffer_texture(self, unit: int, texture: int) -> None:
        self.ActiveTexture(GL_TEXTURE0 + unit)
        self.BindTexture(GL_TEXTURE_BUFFER, texture)

    def new(self, kind: str, cleanup: ExitStack) -> int:
        """The name of one of the `Buffers`, `Textures` or `Samplers`, that lasts until `cleanup` closes."""
        getattr(self, f"Gen{kind}")(1, ctypes.byref(name := c_uint()))
        cleanup.callback(getattr(self, f"Delete{kind}"), 1, ctypes.byref(name))
        return name.value

    def new_program(self, cleanup: ExitStack) -> int:
        def delete() -> None:
            if self.integer(GL_CURRENT_PROGRAM) == name:
                self.UseProgram(0)  # GL keeps a deleted program for as long as it is in use.
            self.DeleteProgram(name)

        name = self.CreateProgram()
        cleanup.callback(delete)
        return name

    def new_buffer(self, cleanup: ExitStack) -> int:
        """A buffer with no memory yet, left bound to GL_SHADER_STORAGE_BUFFER, that lasts until `cleanup` closes."""
        self.BindBuffer(GL_SHADER_STORAGE_BUFFER, name := self.new("Buffers", cleanup))
        return name

    def copy(self, source: int, source_offset: int, result: int, result_offset: int, size: int) -> None:
        self.BindBuffer(GL_COPY_READ_BUFFER, source)
        self.BindBuffer(GL_COPY_WRITE_BUFFER, result)
        self.CopyBufferSubData(GL_COPY_READ_BUFFER, GL_COPY_WRITE_BUFFER, source_offset, result_offset, size)

    def allocate(self, size: int, usage: int, cleanup: ExitStack, data: int | None = None) -> int:
        """A new buffer of `size` bytes, which are copied from the address `data` if there is one."""
        buffer = self.new_buffer(cleanup)
        self.BufferData(GL_SHADER_STORAGE_BUFFER, size, data, usage)
        self.check(f"allocating {size:,} bytes")
        return buffer

    def map_buffer(self, size: int, access: int) -> np.ndarray:
        """The bytes of the bound buffer. The array must not be touched once the buffer is unmapped or deleted."""
        address = self.MapBufferRange(GL_SHADER_STORAGE_BUFFER, 0, size, access)
        if not address:
            self.check(f"mapping a buffer of {size:,} bytes")
            raise DeviceError(f"the driver could not map a buffer of {size:,} bytes")
        return np.asarray((ctypes.c_ubyte * size).from_address(address))
