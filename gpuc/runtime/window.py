"""Contexts behind a hidden glfw window, for machines where EGL cannot serve."""

import ctypes
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import glfw

from gpuc.errors import DeviceError
from gpuc.runtime.current import ForeignContext, current_context

_ES = {glfw.CLIENT_API: glfw.OPENGL_ES_API, glfw.CONTEXT_VERSION_MAJOR: 3, glfw.CONTEXT_VERSION_MINOR: 1}
# 4.5 is the first desktop version that must accept `#version 310 es`.
_DESKTOP = {glfw.OPENGL_PROFILE: glfw.OPENGL_CORE_PROFILE, glfw.CONTEXT_VERSION_MAJOR: 4, glfw.CONTEXT_VERSION_MINOR: 5}


def openers() -> list[Callable[..., "WindowContext"]]:
    """Two ways to open the display's one device, the better first."""
    return [partial(WindowContext, _ES), partial(WindowContext, _DESKTOP)]


class WindowContext:
    api = "glfw"

    def __init__(self, hints: dict[int, int], share: "WindowContext | None") -> None:
        _call(glfw.init)
        glfw.default_window_hints()
        for hint, value in {
            glfw.VISIBLE: glfw.FALSE,
            glfw.CONTEXT_ROBUSTNESS: glfw.LOSE_CONTEXT_ON_RESET,
            **hints,
        }.items():
            glfw.window_hint(hint, value)
        try:
            self._window: Any = _call(glfw.create_window, 1, 1, "gpuc", None, share and share._window)
        finally:
            glfw.default_window_hints()  # Hints are global, and the host application's next window must be visible.

    def address_of(self, name: str) -> int | None:
        return _address_of(name)

    def is_current(self) -> bool:
        return _current() == ctypes.addressof(self._window.contents)

    def displaced(self) -> ForeignContext | None:
        return current_window() or current_context()

    def make_current(self) -> None:
        _call(glfw.make_context_current, self._window)

    def release(self) -> None:
        _call(glfw.make_context_current, None)

    def destroy(self) -> None:
        _call(glfw.destroy_window, self._window)


def current_window() -> ForeignContext | None:
    """Through glfw, which keeps its own record of that."""
    with suppress(DeviceError):  # Nobody has initialised it.
        if window := _call(glfw.get_current_context):
            switch = partial(_call, glfw.make_context_current)
            return ForeignContext("glfw", _current, _address_of, partial(switch, None), partial(switch, window))
    return None


def _current() -> int | None:
    return ctypes.cast(glfw.get_current_context(), ctypes.c_void_p).value


def _address_of(name: str) -> int | None:
    return ctypes.cast(glfw.get_proc_address(name), ctypes.c_void_p).value


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    """glfw reports a failure as a warning, or as an exception if the host application asked for those."""
    try:
        with warnings.catch_warnings(action="error", category=glfw.GLFWError):
            return function(*arguments)
    except glfw.GLFWError as error:
        raise DeviceError(f"glfw.{function.__name__} failed with {error}") from error
