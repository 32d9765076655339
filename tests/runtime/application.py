"""An application with GL of its own, which reaches the driver without gpuc."""

import ctypes
from contextlib import contextmanager
from ctypes import CFUNCTYPE, byref, c_int, c_ssize_t, c_uint, c_void_p

import numpy as np
from OpenGL import EGL

from gpuc.runtime import discovery

STORAGE, TEXTURE_2D, RGBA, RGB, RGBA8, UNSIGNED_BYTE = 0x90D2, 0xDE1, 0x1908, 0x1907, 0x8058, 0x1401


def call(name, *arguments, result=c_int):
    arguments = [c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else a for a in arguments]
    types = [c_ssize_t if isinstance(a, int) else c_void_p for a in arguments]
    return CFUNCTYPE(result, *types)(EGL.eglGetProcAddress(name.encode()))(*arguments)


def current():
    return call("eglGetCurrentContext", result=c_void_p)


@contextmanager
def own_context():
    """On the device under test. Gives its handle."""
    native = discovery.choose_device(None).opener(share=None)
    native.make_current()
    try:
        yield current()
    finally:
        native.release()
        native.destroy()


def generate(kind):
    call(f"glGen{kind}", 1, byref(name := c_uint()))
    return name.value


def delete(kind, name):
    call(f"glDelete{kind}", 1, byref(c_uint(name)))


def exists(kind, name):
    return call(f"glIs{kind}", name, result=ctypes.c_bool)


def make_buffer(array):
    call("glBindBuffer", STORAGE, name := generate("Buffers"))
    call("glBufferData", STORAGE, array.nbytes, np.ascontiguousarray(array), 0x88EA)
    return name


def read_buffer(name, size, dtype=np.uint8):
    call("glBindBuffer", STORAGE, name)
    data = ctypes.string_at(call("glMapBufferRange", STORAGE, 0, size, 1, result=c_void_p), size)
    call("glUnmapBuffer", STORAGE)
    return np.frombuffer(data, dtype)


def make_texture(pixels, immutable=False):
    """With GL's default filter, which wants mipmaps."""
    height, width, channels = pixels.shape
    layout, pixels = {3: RGB, 4: RGBA}[channels], np.ascontiguousarray(pixels)
    call("glBindTexture", TEXTURE_2D, name := generate("Textures"))
    call("glPixelStorei", 0xCF5, 1)
    if immutable:
        call("glTexStorage2D", TEXTURE_2D, 1, RGBA8, width, height)
        call("glTexSubImage2D", TEXTURE_2D, 0, 0, 0, width, height, layout, UNSIGNED_BYTE, pixels)
    else:
        call("glTexImage2D", TEXTURE_2D, 0, layout, width, height, 0, layout, UNSIGNED_BYTE, pixels)
    return name


def read_texture(name, width, height, dtype="uint8"):
    """Floats come back as float32."""
    call("glBindFramebuffer", 0x8D40, framebuffer := generate("Framebuffers"))
    call("glFramebufferTexture2D", 0x8D40, 0x8CE0, TEXTURE_2D, name, 0)
    pixels = np.empty((height, width, 4), np.uint8 if dtype == "uint8" else np.float32)
    call("glReadPixels", 0, 0, width, height, RGBA, UNSIGNED_BYTE if dtype == "uint8" else 0x1406, pixels)
    delete("Framebuffers", framebuffer)
    assert not call("glGetError")
    return pixels.astype(dtype)


def spy(monkeypatch, gl, *names):
    """The list of the calls that gpuc makes of these functions from now on."""
    made = []
    for name in names:
        function = getattr(gl, name)
        monkeypatch.setattr(gl, name, lambda *a, n=name, f=function: (made.append((n, *a)), f(*a))[1])
    return made


WAITS_AND_READS = "Finish", "ClientWaitSync", "MapBufferRange"
