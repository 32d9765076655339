"""A point in a context's stream of commands."""

import weakref
from collections.abc import Callable
from functools import partial

from gpuc.errors import DeviceError
from gpuc.runtime.context import Context
from gpuc.runtime.gl import GL_SYNC_GPU_COMMANDS_COMPLETE, GL_TIMEOUT_EXPIRED, GL_TIMEOUT_IGNORED, GL_WAIT_FAILED

_LONGEST_WAIT = 0.25
"""Between two waits, Python can see a Ctrl-C."""


class Fence:
    """Passed once the GPU has done all that came before it. `sync` is its GLsync, which lives as long as it does."""

    def __init__(self, context: Context, verdict: Callable[[], None] | None = None) -> None:
        """The context must be entered. `verdict` raises if the work was done, but went wrong."""
        self.context, self._verdict, self._passed = context, verdict, False
        self.sync: int = context.gl.FenceSync(GL_SYNC_GPU_COMMANDS_COMPLETE, 0)
        context.gl.Flush()
        weakref.finalize(self, context.discard, partial(context.gl.DeleteSync, self.sync))

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the GPU passed it within so many seconds."""
        self.context.enter(in_order=False)
        try:
            left = float("inf") if timeout is None else max(timeout, 0)
            while not self._poll(min(left, _LONGEST_WAIT)) and (left := left - _LONGEST_WAIT) > 0:
                pass
            self.context.gl.check("waiting for the GPU")
        finally:
            self.context.leave()
        if self._passed and self._verdict:
            self._verdict()
        return self._passed

    def done(self) -> bool:
        return self.wait(0)

    def _poll(self, seconds: float) -> bool:
        if not self._passed:
            status = self.context.gl.ClientWaitSync(self.sync, 0, int(seconds * 1e9))
            if status == GL_WAIT_FAILED:
                self.context.gl.check("waiting for the GPU")
                raise DeviceError("the driver could not wait for the GPU")
            self._passed = status != GL_TIMEOUT_EXPIRED
        return self._passed

    def hold_back_gpu(self) -> None:
        """What the current native context issues next waits for it."""
        if not self._passed:
            self.context.gl.WaitSync(self.sync, 0, GL_TIMEOUT_IGNORED)
