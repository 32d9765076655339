"""The life of a model on a device."""

import threading
from typing import Self

from gpuc.artifact import CompiledModel
from gpuc.errors import GpucError
from gpuc.runtime.context import Context, Seat, check_process, in_own_process
from gpuc.runtime.device import check_requirements
from gpuc.runtime.discovery import choose_context
from gpuc.runtime.executor import Executor


class LoadedModel:
    """What a Session and a Probe share. Threads take turns at it."""

    def __init__(self, model: CompiledModel, device: str | int | None, context: Context | None, cache: bool) -> None:
        if not isinstance(model, CompiledModel):
            kind = type(self).__name__
            raise TypeError(f"a {kind} takes the result of gpuc.load or gpuc.compile, not {type(model).__name__}")
        self.inputs, self.outputs = model.inputs, model.outputs
        self.context = choose_context(device, context)
        self._executor, self._lock = Executor(self.context, model), threading.RLock()
        self.device = self.context.device
        check_requirements(model, self.device)
        try:
            with self.context:
                self._executor.load(cache)
        except BaseException:
            self._executor.close()
            raise
        self.context.collect()  # The thread that runs the model may be another, and can then have this native context.

    def close(self) -> None:
        """Frees the model's GPU memory. An adopted context that is not current does so at its next use."""
        if in_own_process():
            with self._lock:
                self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _enter(self) -> Seat:
        """Each call is paired with one of `_leave`."""
        check_process()
        self._lock.acquire()
        try:
            if self._executor.closed:
                raise GpucError(f"this {type(self).__name__.lower()} is closed")
            return self.context.enter()
        except BaseException:
            self._lock.release()
            raise

    def _leave(self) -> None:
        try:
            self.context.leave()
        finally:
            self._lock.release()
