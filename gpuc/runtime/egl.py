"""Headless contexts, with no display server, configuration or surface."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from OpenGL import EGL
from OpenGL.EGL.EXT.platform_base import eglGetPlatformDisplayEXT
from OpenGL.EGL.EXT.platform_device import EGL_PLATFORM_DEVICE_EXT
from OpenGL.error import Error

from gpuc.errors import DeviceError
from gpuc.runtime.current import ForeignContext, current_context

_TELL_OF_RESETS = 0x3138, 0x31BF
"""EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT, and EGL_LOSE_CONTEXT_ON_RESET_EXT."""


def openers() -> list[Callable[..., "EglContext"]]:
    """A way to open each of EGL's devices, hardware first. A driver that lists none may still have a default."""
    devices = sorted(EGL.devices.devices(), key=lambda device: device.software)
    return [
        partial(EglContext, eglGetPlatformDisplayEXT, EGL_PLATFORM_DEVICE_EXT, device.handle, None)
        for device in devices
    ] or [partial(EglContext, EGL.eglGetDisplay, EGL.EGL_DEFAULT_DISPLAY)]


class EglContext:
    api = "egl"

    def __init__(self, get_display: Callable[..., Any], *arguments: object, share: "EglContext | None") -> None:
        # A display is never terminated, because the whole process shares it, and that includes the host application.
        self._display = _call(get_display, *arguments)
        _call(EGL.eglInitialize, self._display, None, None)
        self._share: Any = share._handle if share else EGL.EGL_NO_CONTEXT
        api = EGL.eglQueryAPI()  # The thread's, which the application's next context would get.
        _call(EGL.eglBindAPI, EGL.EGL_OPENGL_ES_API)
        try:
            self._handle: Any = self._create(*_TELL_OF_RESETS)
        except DeviceError:  # Not every driver can.
            self._handle = self._create()
        finally:
            _call(EGL.eglBindAPI, api)
        self._address = ctypes.cast(self._handle, ctypes.c_void_p).value
        # A run may make these calls, so they go around PyOpenGL's wrappers.
        signature = ctypes.CFUNCTYPE(ctypes.c_uint, *[ctypes.c_void_p] * 4)
        display = ctypes.cast(self._display, ctypes.c_void_p).value
        self._switch = partial(signature(self.address_of("eglMakeCurrent") or 0), display, None, None)
        self._current = ctypes.CFUNCTYPE(ctypes.c_void_p)(self.address_of("eglGetCurrentContext") or 0)

    def _create(self, *more: int) -> Any:
        wanted = EGL.EGL_CONTEXT_MAJOR_VERSION, 3, EGL.EGL_CONTEXT_MINOR_VERSION, 1, *more, EGL.EGL_NONE
        attributes = (EGL.EGLint * len(wanted))(*wanted)
        return _call(EGL.eglCreateContext, self._display, EGL.EGLConfig(), self._share, attributes)

    def address_of(self, name: str) -> int | None:
        return EGL.eglGetProcAddress(name.encode())

    def is_current(self) -> bool:
        return self._current() == self._address

    def displaced(self) -> ForeignContext | None:
        return current_context()

    def make_current(self) -> None:
        if not self._switch(self._address):
            raise DeviceError(f"eglMakeCurrent failed with {EGL.eglGetError():#x}")

    def release(self) -> None:
        self._switch(None)

    def destroy(self) -> None:
        _call(EGL.eglDestroyContext, self._display, self._handle)


def _call(function: Any, *arguments: object) -> Any:
    """A failure raises or returns null, as the first importer of PyOpenGL chose."""
    try:
        result = function(*arguments)
    except Error as error:
        raise DeviceError(f"{function.__name__} failed with {getattr(error, 'err', error)}") from error
    if not result:
        raise DeviceError(f"{function.__name__} failed")
    return result
