"""The application's own context."""

import sys

from gpuc.errors import DeviceError, GpucError
from gpuc.runtime.context import Context, Seat, check_process, in_own_process
from gpuc.runtime.current import ForeignContext, current_context
from gpuc.runtime.device import query_device
from gpuc.runtime.fence import Fence
from gpuc.runtime.gl import GL
from gpuc.runtime.own_context import stand_up


class AdoptedContext(Context):
    """The application makes it current, and may change any state between two calls."""

    adopted = True

    def __init__(self, foreign: ForeignContext) -> None:
        super().__init__()
        self._identify, self._handle, self._seat = foreign.identify, foreign.identify(), Seat()
        self.gl = GL(foreign.address_of)
        self.gl.forget_errors()
        self.device = query_device(self.gl, foreign.api)
        self.gl.watch_for_resets(self.device.is_desktop)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AdoptedContext) and other._handle == self._handle

    def __hash__(self) -> int:
        return hash(self._handle)

    def enter(self, in_order: bool = True) -> Seat:
        check_process()
        if self._identify() != self._handle:
            raise GpucError("this belongs to an adopted context, which is not current in this thread. Make it current")
        seat = self._seat
        if not seat.depth:
            seat.last_replay = None
            self.gl.forget_errors()
            self._delete_discarded()
        seat.depth += 1
        return seat

    def leave(self) -> None:
        self._seat.depth -= 1

    def put_after(self, fence: Fence | None = None) -> None:
        """One native context keeps its own order."""

    def collect(self) -> None:
        if in_own_process() and self._identify() == self._handle:
            self._delete_discarded()


def adopt_context() -> Context:
    """The application's context, which must be current, of OpenGL ES 3.1 or desktop OpenGL 4.5."""
    check_process()
    stand_up()  # Or gpuc's own context might pass for the application's.
    foreign = current_context()
    if not foreign and "glfw" in sys.modules:
        from gpuc.runtime.window import current_window

        foreign = current_window()
    if not foreign:
        raise DeviceError("no context is current in this thread. Make yours current, and then adopt it")
    return AdoptedContext(foreign)
