"""gpuc's own context on a device, which any thread may enter.

Only the thread that made a native context current can release it, and releasing costs more than a small model's run.
So behind one context are several native ones that share their objects, and a thread keeps its own between calls.
"""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from gpuc.runtime.context import Context, Seat, check_process, in_own_process
from gpuc.runtime.current import ForeignContext
from gpuc.runtime.device import query_device
from gpuc.runtime.fence import Fence
from gpuc.runtime.gl import GL

_MOST_KEPT = 4
"""Further threads give their native context back after each call, since each takes memory and time to make."""


class NativeContext(Protocol):
    """A context as EGL or glfw offers it."""

    api: str

    def address_of(self, name: str) -> int | None: ...
    def is_current(self) -> bool: ...
    def displaced(self) -> ForeignContext | None: ...
    def make_current(self) -> None: ...
    def release(self) -> None: ...
    def destroy(self) -> None: ...


Opener = Callable[..., NativeContext]
"""Takes `share`, a native context whose objects the new one shares, or None."""


@dataclass(eq=False, kw_only=True)
class _OwnSeat(Seat):
    context: "OwnContext"
    native: NativeContext
    outer: "_OwnSeat | None" = None
    foreign: ForeignContext | None = None
    """What was current when the thread sat down, and must be again."""
    keep: bool = False


@dataclass
class _Sitter:
    """A thread, and the native context that it has now."""

    seat: _OwnSeat | None = None

    def vacate(self) -> None:
        """Puts back whatever was current before."""
        seat = self.seat
        assert seat
        self.seat, foreign = seat.outer, seat.foreign
        seat.outer = seat.foreign = None
        if seat.native.is_current() and not _replaces(seat.native, foreign):
            seat.native.release()
        seat.context.idle.append(seat)
        if foreign:
            foreign.restore()

    def stand_up(self) -> None:
        if self.seat and not self.seat.depth and in_own_process():
            self.vacate()


class _Thread(threading.local):
    def __init__(self) -> None:
        # A thread's locals go as it ends, and in that thread. Later, nobody could release its context.
        self.sitter, self.witness = _Sitter(), _Sitter()
        weakref.finalize(self.witness, self.sitter.stand_up).atexit = False


_thread = _Thread()


def stand_up() -> None:
    """Releases the native context that this thread kept from an earlier call."""
    _thread.sitter.stand_up()


class OwnContext(Context):
    adopted = False

    def __init__(self, opener: Opener) -> None:
        super().__init__()
        self._opener, self._lock = opener, threading.RLock()
        self._seats = [_OwnSeat(context=self, native=opener(share=None))]
        self.idle = list(self._seats)
        self._unfinished: dict[Seat, Fence] = {}
        self._latest: Seat | None = None
        """The one that is known to come after all of those fences."""
        self.gl = GL(self._seats[0].native.address_of)
        stand_up()
        self._sit(_thread.sitter)
        try:
            self.device = query_device(self.gl, self._seats[0].native.api)
            self.gl.watch_for_resets(self.device.is_desktop)
        finally:
            stand_up()

    def enter(self, in_order: bool = True) -> Seat:
        check_process()
        sitter = _thread.sitter
        seat = sitter.seat
        if seat is None or seat.context is not self or not seat.native.is_current():
            sitter.stand_up()
            seat = self._sit(sitter)
        seat.depth += 1
        if seat.depth == 1:
            if in_order and self._latest is not seat:
                self._catch_up(seat)
            if self._discarded:
                self._delete_discarded()
        return seat

    def leave(self) -> None:
        sitter = _thread.sitter
        seat = sitter.seat
        assert seat
        seat.depth -= 1
        if not (seat.depth or seat.keep):
            sitter.vacate()

    def put_after(self, fence: Fence | None = None) -> None:
        seat = _thread.sitter.seat
        assert seat
        fence = fence or Fence(self)
        with self._lock:
            self._unfinished[seat] = fence
            self._latest = seat if self._latest is seat else None

    def collect(self) -> None:
        if in_own_process():
            self.enter(in_order=False)
            self._delete_discarded()
            self.leave()
            stand_up()

    def destroy(self) -> None:
        for seat in self._seats:
            seat.native.destroy()

    def _sit(self, sitter: _Sitter) -> _OwnSeat:
        with self._lock:
            if not self.idle:
                self._seats.append(_OwnSeat(context=self, native=self._opener(share=self._seats[0].native)))
                self.idle.append(self._seats[-1])
            seat = self.idle.pop()
        seat.outer, seat.foreign, sitter.seat = sitter.seat, seat.native.displaced(), seat
        # GLX refuses a thread in which EGL has a context current, and glfw uses GLX wherever there is an X display.
        in_the_way = seat.native.api == "egl" and "glfw" in sys.modules and "DISPLAY" in os.environ
        seat.keep = not (seat.foreign or in_the_way) and len(self._seats) - len(self.idle) <= _MOST_KEPT
        try:
            if seat.foreign and not _replaces(seat.native, seat.foreign):
                seat.foreign.release()
            seat.native.make_current()
        except BaseException:
            sitter.vacate()
            raise
        return seat

    def _catch_up(self, seat: Seat) -> None:
        """Native contexts keep no order among themselves."""
        with self._lock:
            self._latest = seat
            for other, fence in self._unfinished.items():
                if other is not seat:
                    fence.hold_back_gpu()


def _replaces(native: NativeContext, foreign: ForeignContext | None) -> bool:
    """Within one API, making a context current releases the last."""
    return foreign is not None and foreign.api == native.api
