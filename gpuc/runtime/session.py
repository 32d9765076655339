"""The runtime's public face."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from gpuc.artifact import CompiledModel
from gpuc.errors import GpucError, InputError
from gpuc.runtime.attachments import Attachment, attach, unbound
from gpuc.runtime.context import Context, Seat, check_process, in_own_process
from gpuc.runtime.executor import UNWAITED, Route
from gpuc.runtime.feeds import FeedChecker
from gpuc.runtime.fence import Fence
from gpuc.runtime.flights import Flights, Outputs
from gpuc.runtime.loaded import LoadedModel
from gpuc.runtime.objects import Buffer, TensorObjectDef, Texture
from gpuc.runtime.objects.operands import Numbers, share_memory

Feeds = Mapping[str, ArrayLike]
_NONE: Feeds = MappingProxyType({})


class Session(LoadedModel):
    """A compiled model, loaded on a device.

    `device` is `software`, an index into `list_devices()`, or part of a renderer's name. Without it, GPUC_DEVICE
    decides, or else the first GPU is used. `context` is for one from `adopt_context()`.
    """

    def __init__(
        self, model: CompiledModel, device: str | int | None = None, *, context: Context | None = None
    ) -> None:
        super().__init__(model, device, context, cache=True)
        self._model, self._flights = model, Flights()
        self._state_sizes = [state.size for state in model.manifest.states]
        self._states: list[np.ndarray] = []
        self._state_samples, self._state_is_on_gpu = 0, False
        self._use(())

    def run(self, feeds: Feeds = _NONE) -> Outputs:
        """The outputs for these inputs, each by name, but for those that are bound. The arrays are the caller's own."""
        seat = self._enter()
        try:
            return self._run(seat, *self._check(feeds))
        finally:
            self._leave()

    def submit(self, feeds: Feeds = _NONE) -> Future[Outputs]:
        """As `run`, but it returns once the inputs are copied, so that the next run's transfers overlap this one."""
        check_process()
        with self._flights.take_lane() as lane:
            seat = self._enter()
            try:
                arrays, samples = self._check(feeds)
                if self.context.adopted or self._state_sizes or not 0 < samples <= self._executor.max_samples:
                    return _done(partial(self._run, seat, arrays, samples))
                route = self._executor.route(samples, self._attachments, lane.number)
                self._executor.issue(seat, route, arrays)
                route.lane.fetch()
                return lane.launch(partial(_finish, self._fence(seat), route, self._returned))
            finally:
                self._leave()

    def enqueue(self, feeds: Feeds = _NONE) -> Fence:
        """Issues a run into the bound outputs, with no wait and no read-back. Later GL commands see its results."""
        seat = self._enter()
        try:
            if len(self._returned) == len(self.outputs) > 0:
                raise InputError("nothing is read back from an enqueued run, so bind an output first")
            arrays, samples = self._check(feeds)
            arrays += self._states_for(samples)
            route = self._executor.route(samples, self._attachments, UNWAITED, self._state_is_on_gpu)
            self._executor.issue(seat, route, arrays)
            self._state_samples, self._state_is_on_gpu = samples, bool(self._state_sizes)
            return self._fence(seat, self._executor.keep_guards(samples))
        finally:
            self._leave()

    def bind(
        self,
        name: str,
        target: Buffer | Texture | None,
        definition: TensorObjectDef | str | None = None,
        *,
        scale: Numbers | None = None,
        offset: Numbers = 0,
    ) -> None:
        """Has later runs take an input from, or leave an output in, the caller's object. None undoes that.

        `definition` says how the tensor lies there, or only as what element type. By default a buffer holds it as an
        array would, and a texture as an image. On its way, each real value is multiplied by `scale` and given `offset`.
        """
        manifest = self._model.manifest
        ports = [(t, "read") for t in manifest.inputs if t.name == name]
        ports += [(t, "write") for t in manifest.outputs if t.name == name]
        if not ports:
            names = ", ".join(repr(tensor.name) for tensor in manifest.inputs + manifest.outputs)
            raise InputError(f"there is no input or output {name!r}. The model has {names}")
        self._enter()
        try:
            attachments = [each for each in self._attachments if each.tensor.name != name]
            if target is not None:
                new = attach(self._model, *ports[0], target, definition, scale, offset)
                for other in attachments:
                    if not (new.is_input or other.is_input) and share_memory(other.object, target):
                        raise InputError(f"it overlaps what {other.tensor.name!r} is bound to")
                self._executor.try_out(new)
                attachments.append(new)
            self._use(sorted(attachments, key=lambda each: each.tensor.name))
        except InputError as error:
            raise InputError(f"cannot bind {name!r}: {error}") from error
        finally:
            self._leave()

    def staged_inputs(self) -> dict[str, np.ndarray]:
        """Arrays that `run` takes with no copy, for those inputs that have one. It overwrites them with any other."""
        self._enter()
        try:
            staged = self._executor.staged_inputs()
        finally:
            self._leave()
        pairs = zip(self.inputs, staged, strict=False)
        return {t.name: array for t, array in pairs if (array.shape, array.dtype) == (t.shape, t.dtype)}

    def reset(self) -> None:
        """Zeroes the state that a recurrent model keeps between runs."""
        with self._lock:
            self._states, self._state_samples, self._state_is_on_gpu = [], 0, False

    def close(self) -> None:
        """Finishes what was submitted, and frees the model's GPU memory."""
        if in_own_process():
            self._flights.land_all()
            with self._lock:
                self._flights.land_all()  # Another thread may have submitted more.
                super().close()

    def _use(self, attachments: Sequence[Attachment]) -> None:
        self._attachments = tuple(attachments)
        fed, returned = unbound(self._model, attachments)
        self._check_feeds, self._returned = FeedChecker(fed), [tensor.name for tensor in returned]

    def _check(self, feeds: Feeds) -> tuple[list[np.ndarray], int]:
        if not self._attachments:
            return self._check_feeds(feeds)
        bound = [each for each in self._attachments if each.is_input]
        if twice := [each.tensor.name for each in bound if isinstance(feeds, Mapping) and each.tensor.name in feeds]:
            raise InputError(
                f"input {twice[0]!r} is bound, so it takes no array. Undo that with bind({twice[0]!r}, None)"
            )
        arrays, samples = self._check_feeds(feeds)
        if self._model.options.dynamic_batch:
            batches = sorted({each.samples for each in bound} | ({samples} if arrays or not bound else set()))
            if len(batches) > 1:
                raise InputError(f"the inputs have batches of {' and '.join(map(str, batches))}, which must agree")
            (samples,) = batches
        return arrays, samples

    def _run(self, seat: Seat, arrays: list[np.ndarray], samples: int) -> Outputs:
        if not samples:
            return {t.name: np.empty((0, *t.shape[1:]), t.dtype) for t in self.outputs if t.name in self._returned}
        executor = self._executor
        if self._state_is_on_gpu:  # On the host, it outlasts a run that fails.
            self._states, self._state_is_on_gpu = executor.read_states(self._state_samples), False
        if self._state_sizes:
            arrays += self._states_for(samples)
        if samples <= executor.max_samples or self._attachments:
            results = executor.run(seat, executor.route(samples, self._attachments), arrays)
        else:
            step = executor.max_samples
            chunks = [
                executor.run(seat, executor.route(min(step, samples - n)), [array[n : n + step] for array in arrays])
                for n in range(0, samples, step)
            ]
            results = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
        self._states, self._state_samples = results[len(self._returned) :], samples
        return dict(zip(self._returned, results, strict=False))

    def _states_for(self, samples: int) -> list[np.ndarray]:
        """What to feed."""
        if self._state_sizes and self._state_samples not in (0, samples):
            raise InputError(
                f"the session holds state for a batch of {self._state_samples}, not {samples}. "
                "Call reset() before changing the batch size"
            )
        if self._state_is_on_gpu:
            return []
        return self._states or [np.zeros((samples, size), np.uint8) for size in self._state_sizes]

    def _fence(self, seat: Seat, verdict: Callable[[], None] | None = None) -> Fence:
        self.context.put_after(fence := Fence(self.context, verdict))
        self._executor.check(seat)
        return fence


def _finish(fence: Fence, route: Route, names: Sequence[str]) -> Outputs:
    fence.context.enter(in_order=False)
    try:
        fence.wait()
        return dict(zip(names, route.lane.results(), strict=True))
    finally:
        fence.context.leave()


def _done(run: Callable[[], Outputs]) -> Future[Outputs]:
    future: Future[Outputs] = Future()
    try:
        future.set_result(run())
    except GpucError as error:
        future.set_exception(error)
    return future
