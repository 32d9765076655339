"""Finds the thread's current context, whoever made it, so that gpuc can adopt it or put it back."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_void_p
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuc.errors import DeviceError


@dataclass(frozen=True)
class ForeignContext:
    """A context that gpuc found current, and how to make it so again."""

    api: str
    identify: Callable[[], int | None]
    """Gives the API's current context."""
    address_of: Callable[[str], int | None]
    release: Callable[[], object]
    restore: Callable[[], object]


def current_context() -> ForeignContext | None:
    return _egl() or _glx()


def _egl() -> ForeignContext | None:
    egl = _loaded("libEGL.so.1", "egl", ["CurrentContext", "CurrentDisplay", "CurrentSurface", "ProcAddress"])
    if not (egl and (context := egl.eglGetCurrentContext())):
        return None
    display, surfaces = egl.eglGetCurrentDisplay(), map(egl.eglGetCurrentSurface, (0x3059, 0x305A))  # Draw, and read.
    return ForeignContext(
        "egl",
        egl.eglGetCurrentContext,
        lambda name: egl.eglGetProcAddress(c_char_p(name.encode())),
        partial(_make_current, egl.eglMakeCurrent, display, None, None, None),
        partial(_make_current, egl.eglMakeCurrent, display, *surfaces, context),
    )


def _glx() -> ForeignContext | None:
    getters = ["CurrentContext", "CurrentDisplay", "CurrentDrawable", "CurrentReadDrawable", "ProcAddress"]
    glx = _loaded("libGLX.so.0", "glX", getters)
    if not (glx and (context := glx.glXGetCurrentContext())):
        return None
    display, drawables = glx.glXGetCurrentDisplay(), (glx.glXGetCurrentDrawable(), glx.glXGetCurrentReadDrawable())
    return ForeignContext(
        "glx",
        glx.glXGetCurrentContext,
        lambda name: glx.glXGetProcAddress(c_char_p(name.encode())),
        partial(_make_current, glx.glXMakeContextCurrent, display, None, None, None),
        partial(_make_current, glx.glXMakeContextCurrent, display, *drawables, context),
    )


_libraries: dict[str, ctypes.CDLL] = {}


def _loaded(name: str, prefix: str, getters: list[str]) -> Any:
    """None unless somebody has loaded the library. Until then, it can have no context."""
    if name not in _libraries and os.name == "posix":
        with suppress(OSError):
            library = ctypes.CDLL(name, os.RTLD_NOLOAD)
            for getter in getters:
                getattr(library, f"{prefix}Get{getter}").restype = c_void_p
            _libraries[name] = library
    return _libraries.get(name)


def _make_current(function: Any, *handles: int | None) -> None:
    if not function(*map(c_void_p, handles)):
        raise DeviceError(f"{function.__name__} failed on the application's context")
