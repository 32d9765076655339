"""A GL context as the rest of the runtime sees it."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from gpuc.errors import DeviceError
from gpuc.runtime.device import Device
from gpuc.runtime.gl import GL

if TYPE_CHECKING:
    from gpuc.runtime.fence import Fence

_forked = False
"""From a process that had loaded a driver."""


@dataclass(eq=False)
class Seat:
    """One native context, while a thread works in it."""

    depth: int = 0
    last_replay: object = None
    """Whatever set the bindings and the program that are now in force."""


class Context(ABC):
    """Where buffers, textures and sessions live. `with context:` makes it current, for GL calls of your own."""

    gl: GL
    device: Device
    adopted: bool

    def __init__(self) -> None:
        check_process()
        _watch_for_forks()
        self._discarded: deque[Callable[[], object]] = deque()

    @abstractmethod
    def enter(self, in_order: bool = True) -> Seat:
        """Paired with `leave`, and may nest. Unless `in_order`, what follows need not wait for other threads' work."""

    @abstractmethod
    def leave(self) -> None: ...

    @abstractmethod
    def put_after(self, fence: "Fence | None" = None) -> None:
        """Has what other threads issue wait for this thread's work so far, which ends with `fence` if there is one."""

    @abstractmethod
    def collect(self) -> None:
        """Deletes what was discarded, if this thread may."""

    def discard(self, delete: Callable[[], object]) -> None:
        """Safe in any thread and in a finalizer, because nothing happens until the context is next entered."""
        self._discarded.append(delete)

    def __enter__(self) -> GL:
        self.enter().last_replay = None
        return self.gl

    def __exit__(self, *exception: object) -> None:
        try:
            self.put_after()
        finally:
            self.leave()

    def _delete_discarded(self) -> None:
        while self._discarded:
            try:
                delete = self._discarded.popleft()
            except IndexError:  # Another thread took it.
                return
            delete()


def require_context(given: object) -> Context:
    if not isinstance(given, Context):
        raise TypeError(f"expected gpuc.open_context() or gpuc.adopt_context(), not {type(given).__name__}")
    return given


@cache
def _watch_for_forks() -> None:
    """Asking for the process's id at each run would cost a system call."""

    def mark() -> None:
        global _forked
        _forked = True

    if os.name == "posix":
        os.register_at_fork(after_in_child=mark)


def in_own_process() -> bool:
    return not _forked


def check_process() -> None:
    if _forked:
        raise DeviceError("a GL driver does not survive a fork. Start worker processes with the 'spawn' method")
