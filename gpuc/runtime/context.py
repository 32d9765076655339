"""Who may use a context, and when it is current.

A thread's sessions on one device share one context, so that opening a session is cheap and taking turns costs no
switch. It stays current between runs, because releasing it costs more than a small model's run.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Protocol

from gpuc.errors import DeviceError, GpucError
from gpuc.runtime.gl import GL


class NativeContext(Protocol):
    """A context as EGL or glfw offers it."""

    api: str

    def address_of(self, name: str) -> int | None: ...
    def is_current(self) -> bool: ...
    def make_current(self) -> None: ...
    def release(self) -> None: ...
    def destroy(self) -> None: ...


Opener = Callable[[], NativeContext]


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.shared: dict[Opener, Context] = {}
        self.current: NativeContext | None = None

    def release_current(self) -> None:
        if self.current and self.current.is_current():
            self.current.release()
        self.current = None


_thread = _ThreadState()
_driver_process = cache(os.getpid)  # The first call comes just before this process first loads a driver.


class Context:
    def __init__(self, opener: Opener) -> None:
        _check_process()
        self._opener = opener
        self._native = opener()
        self._owner = threading.current_thread()
        self._users = 0
        self._departures: deque[Callable[[], None]] = deque()
        self.api = self._native.api
        self.gl = GL(self._native.address_of)
        self.last_replay: object = None
        """Whatever set the bindings and the program that are now in force."""

    @staticmethod
    def join(opener: Opener) -> "Context":
        """This thread's context on that device, made current. Each call is paired with one of `leave`."""
        if opener not in _thread.shared or _thread.shared[opener].gl.lost:
            _thread.shared[opener] = Context(opener)
        context = _thread.shared[opener]
        context.activate()
        context.gl.watch_for_resets()
        context._users += 1
        context.collect()
        return context

    def leave(self, delete_objects: Callable[[], None]) -> None:
        """Safe in any thread and in a finalizer, because nothing happens until `collect`."""
        self._departures.append(delete_objects)

    def collect(self) -> None:
        """Deletes what departed users left, if this thread may."""
        if threading.current_thread() is not self._owner or os.getpid() != _driver_process():
            return
        while self._departures:
            self.activate()
            self._departures.popleft()()
            self._users -= 1
            # Another thread may end at any time, and nobody could destroy its context afterwards.
            if not self._users and self._owner is not threading.main_thread():
                _thread.shared.pop(self._opener, None)
                self.destroy()

    def activate(self) -> None:
        _check_process()
        if threading.current_thread() is not self._owner:
            raise GpucError(
                f"this session was opened in the thread {self._owner.name!r}, and runs only there. "
                "Open one session in each thread"
            )
        if not self._native.is_current():
            _thread.release_current()  # EGL and GLX each refuse while the other has a current context.
            self._native.make_current()
            _thread.current = self._native

    def destroy(self) -> None:
        if _thread.current is self._native:
            _thread.release_current()
        self._native.destroy()


def _check_process() -> None:
    if os.getpid() != _driver_process():
        raise DeviceError("a GL driver does not survive a fork. Start worker processes with the 'spawn' method")
