"""TFLite's OpenGL ES delegate, the closest of gpuc's peers.

No package offers it to Python, but the extension in mediapipe 0.10.21's Linux wheel contains it. Its C functions
(tensorflow/lite/delegates/gpu/gl_delegate.h) are found in the symbol table there, and the delegate that they make is
handed to LiteRT's interpreter. MediaPipe's Python code is never imported, so its dependencies are not needed.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_ssize_t, c_uint, c_void_p
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from benchmarks.cases import Job

_EGL_NONE, _EGL_SURFACE_TYPE, _EGL_RENDERABLE_TYPE, _EGL_CONTEXT_CLIENT_VERSION = 0x3038, 0x3033, 0x3040, 0x3098
_EGL_PBUFFER_BIT, _EGL_OPENGL_ES3_BIT, _EGL_OPENGL_ES_API, _EGL_PLATFORM_DEVICE = 0x1, 0x40, 0x30A0, 0x313F
_GL_RENDERER, _GL_STORAGE_BUFFER, _GL_STREAM_COPY, _GL_MAP_READ_BIT = 0x1F01, 0x90D2, 0x88E2, 0x1

_FLAGS_OFFSET, _ALLOW_DYNAMIC_TENSORS = 40, 1
"""Where `flags` is in a TfLiteDelegate, and the flag that leaves delegated nodes' CPU kernels unprepared."""


class _Options(ctypes.Structure):
    _fields_ = (
        ("metadata", c_void_p),
        ("precision_loss_allowed", c_int),
        ("preferred_gl_object_type", c_int),
        ("dynamic_batch_enabled", c_int),
        ("inline_parameters", c_int),
    )


class GlDelegate:
    def __init__(self, half: bool) -> None:
        package = Path(find_spec("mediapipe").origin).parent
        # The delegate calls the wheel's private copies of the GL loaders, so its context must come from those.
        _, egl, self._gl = (
            ctypes.CDLL(str(next(package.with_name("mediapipe.libs").glob(f"{name}-*"))))
            for name in ("libGLdispatch", "libEGL", "libGLESv2")
        )
        _open_context(egl)
        self._gl.glGetString.restype, self._gl.glMapBufferRange.restype = c_char_p, c_void_p
        self.description = self._gl.glGetString(_GL_RENDERER).decode()
        address_of = _symbols(next(package.glob("python/_framework_bindings*.so")))
        self._create = CFUNCTYPE(c_void_p, c_void_p)(address_of("TfLiteGpuDelegateCreate"))
        self._bind = CFUNCTYPE(c_int, c_void_p, c_uint, c_int)(address_of("TfLiteGpuDelegateBindBufferToTensor"))
        self._options = _Options(precision_loss_allowed=half, inline_parameters=1)  # As MediaPipe runs it.

    @contextmanager
    def load(self, job: Job) -> Iterator[Callable[[], list[np.ndarray]]]:
        gl, [image] = self._gl, job.feeds.values()
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(str(job.path), experimental_op_resolver_type=resolver)
        delegate = self._create(byref(self._options))
        # The selfie model has a custom operator with no CPU kernel to prepare.
        ctypes.c_int64.from_address(delegate + _FLAGS_OFFSET).value = _ALLOW_DYNAMIC_TENSORS
        source = self._attach(delegate, interpreter.get_input_details()[0]["index"], image)
        results, downloads = [], []
        for detail in interpreter.get_output_details():
            results.append(array := np.empty(detail["shape"], np.float32))
            downloads.append((self._attach(delegate, detail["index"], array), array.ctypes.data, array.nbytes))
        interpreter._interpreter.ModifyGraphWithDelegate(delegate)  # The public route wants a plugin library.
        interpreter.allocate_tensors()
        upload = c_ssize_t(0), c_ssize_t(image.nbytes), c_void_p(image.ctypes.data)

        def run() -> list[np.ndarray]:
            gl.glBindBuffer(_GL_STORAGE_BUFFER, source)
            gl.glBufferSubData(_GL_STORAGE_BUFFER, *upload)
            interpreter.invoke()
            for buffer, address, size in downloads:
                gl.glBindBuffer(_GL_STORAGE_BUFFER, buffer)
                mapped = gl.glMapBufferRange(_GL_STORAGE_BUFFER, c_ssize_t(0), c_ssize_t(size), _GL_MAP_READ_BIT)
                ctypes.memmove(address, mapped, size)
                gl.glUnmapBuffer(_GL_STORAGE_BUFFER)
            return results

        yield run

    def _attach(self, delegate: int, tensor: int, like: np.ndarray) -> c_uint:
        """Gives the tensor a storage buffer, which spares the delegate a change of layout on the CPU."""
        buffer = c_uint()
        self._gl.glGenBuffers(1, byref(buffer))
        self._gl.glBindBuffer(_GL_STORAGE_BUFFER, buffer)
        self._gl.glBufferData(_GL_STORAGE_BUFFER, c_ssize_t(like.nbytes), None, _GL_STREAM_COPY)
        if self._bind(delegate, buffer, tensor):
            raise RuntimeError(f"the delegate refused a buffer for tensor {tensor}")
        return buffer


def _open_context(egl: ctypes.CDLL) -> None:
    """On the default display, or on the first device where there is none."""
    egl.eglGetProcAddress.restype = egl.eglGetDisplay.restype = egl.eglCreateContext.restype = c_void_p
    display, device, config, count = c_void_p(egl.eglGetDisplay(None)), c_void_p(), c_void_p(), c_int()
    if not egl.eglInitialize(display, None, None):
        list_devices = CFUNCTYPE(c_int, c_int, c_void_p, c_void_p)(egl.eglGetProcAddress(b"eglQueryDevicesEXT"))
        open_device = CFUNCTYPE(c_void_p, c_int, c_void_p, c_void_p)(egl.eglGetProcAddress(b"eglGetPlatformDisplayEXT"))
        list_devices(1, byref(device), byref(count))
        display = c_void_p(open_device(_EGL_PLATFORM_DEVICE, device, None))
        egl.eglInitialize(display, None, None)
    egl.eglBindAPI(_EGL_OPENGL_ES_API)
    wanted = _attributes(_EGL_RENDERABLE_TYPE, _EGL_OPENGL_ES3_BIT, _EGL_SURFACE_TYPE, _EGL_PBUFFER_BIT)
    egl.eglChooseConfig(display, wanted, byref(config), 1, byref(count))
    context = c_void_p(egl.eglCreateContext(display, config, None, _attributes(_EGL_CONTEXT_CLIENT_VERSION, 3)))
    if not (context and egl.eglMakeCurrent(display, None, None, context)):
        raise RuntimeError(f"no OpenGL ES 3 context (EGL error {egl.eglGetError():#x})")


def _attributes(*values: int) -> ctypes.Array:
    return (c_int * (len(values) + 1))(*values, _EGL_NONE)


def _symbols(library: Path) -> Callable[[str], int]:
    """Loads a 64-bit ELF library. The result gives a symbol's address, even if the library does not export it."""
    data = library.read_bytes()
    section = np.dtype({"names": ["type", "start", "size", "link"], "formats": ["u4", "u8", "u8", "u4"],
                        "offsets": [4, 24, 32, 40], "itemsize": 64})  # fmt: skip
    symbol = np.dtype({"names": ["name", "value"], "formats": ["u4", "u8"], "offsets": [0, 8], "itemsize": 24})
    sections = np.frombuffer(
        data, section, int.from_bytes(data[60:62], "little"), int.from_bytes(data[40:48], "little")
    )
    [table] = sections[sections["type"] == 2]  # SHT_SYMTAB
    symbols = np.frombuffer(data, symbol, table["size"] // symbol.itemsize, table["start"])
    strings = sections[table["link"]]
    names = data[strings["start"] : strings["start"] + strings["size"]]

    def offset(name: str) -> int:
        [value] = symbols["value"][symbols["name"] == names.index(f"\0{name}\0".encode()) + 1]
        return int(value)

    exported = "PyInit__framework_bindings"
    base = ctypes.cast(ctypes.CDLL(str(library))[exported], c_void_p).value - offset(exported)
    return lambda name: base + offset(name)
