"""A loaded model whose programs run one at a time, for profiling and tuning."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median

import numpy as np
from numpy.typing import ArrayLike

from gpuc.artifact import CompiledModel, Range
from gpuc.errors import InputError
from gpuc.runtime.context import Seat
from gpuc.runtime.feeds import FeedChecker
from gpuc.runtime.gl import GL_BUFFER_UPDATE_BARRIER_BIT
from gpuc.runtime.loaded import LoadedModel
from gpuc.runtime.objects import Buffer
from gpuc.runtime.replay import Call, Replay, barrier_for
from gpuc.runtime.timers import issue, time_by_clock, time_repeats, time_stages


class Probe(LoadedModel):
    """Programs are named by their index. `cache=False` keeps throw-away shaders out of the program cache.

    Timing a program runs it, several times. Guards are not checked.
    """

    def __init__(self, model: CompiledModel, device: str | int | None = None, *, cache: bool = True) -> None:
        super().__init__(model, device, None, cache)
        self._gl, self._model, self._check_feeds = self.context.gl, model, FeedChecker(self.inputs)
        with self.context:
            self._barrier = barrier_for(self._gl, model)
        self._samples = 1
        self._arrays: list[np.ndarray] | None = None
        self._replays: dict[tuple[int, ...], Replay] = {}
        self._warm: set[int] = set()
        self.max_samples = self._executor.max_samples
        """The largest dynamic batch that `feed` takes. A Session cuts a larger one into chunks of this size."""

    def feed(self, feeds: Mapping[str, ArrayLike]) -> None:
        """Checks and uploads the inputs, with every state zero."""
        arrays, samples = self._check_feeds(feeds)
        arrays += [np.zeros((samples, state.size), np.uint8) for state in self._model.manifest.states]
        with self._working("uploading the inputs"):
            if samples != self._samples:
                self._replays.clear()
            self._gl.Finish()  # The last upload may still be reading the host's bytes.
            self._gl.MemoryBarrier(GL_BUFFER_UPDATE_BARRIER_BIT)
            self._executor.route(samples).lane.upload(arrays)
            self._arrays, self._samples = arrays, samples

    def run(self, index: int) -> None:
        """Issues one program, after a barrier."""
        with self._working("running a program"):
            issue([self._barrier, *self._replay([index]).first])
            self._warm.add(index)

    def time(self, indices: Sequence[int], repeats: int = 1) -> float:
        """The GPU's seconds for one pass through these programs, out of `repeats` passes back to back."""
        if repeats < 1:
            raise ValueError(f"repeats must be at least 1, not {repeats}")
        with self._working("timing programs"):
            calls = [call for program in self._steady_calls(indices) for call in program]
            return time_stages(self._gl, self.device, [calls * repeats])[0] / repeats

    def time_each(self, runs: int = 5, indices: Sequence[int] | None = None) -> list[float]:
        """Each program's seconds, with the barrier before it, within a pass through them: the median of `runs`."""
        with self._working("timing programs"):
            stages = self._steady_calls(range(len(self._model.programs)) if indices is None else indices)
            # A driver submits after so many commands, and a timer counts that. Leads move it from run to run.
            leads = [stages[:1] * (run % 3) * (indices is None) for run in range(runs)]
            return _medians([time_stages(self._gl, self.device, lead + stages)[len(lead) :] for lead in leads])

    def time_whole(self, seconds: float) -> tuple[float, list[np.ndarray]]:
        """Runs the fed inputs from host to host for about so long. Gives the median seconds, and the outputs."""
        with self._working("running the model") as seat:
            arrays, route = self._fed(), self._executor.route(self._samples)
            last: deque[list[np.ndarray]] = deque(maxlen=1)
            times = time_repeats(lambda: last.append(self._executor.run(seat, route, arrays, guarded=False)), seconds)
            return median(times), last[0][: len(self.outputs)]

    def time_transfers(self, runs: int = 25) -> tuple[float, float]:
        """The host's seconds to upload the fed inputs, and to download the outputs, each waited for: the medians."""
        with self._working("timing transfers"):
            lane = self._executor.route(self._samples).lane
            stages: list[list[Call]] = [
                [(lane.upload, (self._fed(),))],
                [(lane.fetch, ()), (self._gl.Finish, ()), (lane.results, (False,))],
            ]
            upload, download = _medians([time_by_clock(self._gl, stages) for _ in range(runs)])
            return upload, download

    def read(self, place: Range) -> np.ndarray:
        """The bytes of a range of any buffer, once all programs have finished."""
        with self._working("reading a buffer"):
            return self._part(place).read()

    def write(self, place: Range, data: np.ndarray) -> None:
        """Sets a range of any buffer to the array's bytes."""
        with self._working("writing a buffer"):
            if data.nbytes != place.size:
                raise InputError(f"the range has {place.size} bytes, and the array has {data.nbytes}")
            self._part(place).write(data)

    @contextmanager
    def _working(self, activity: str) -> Iterator[Seat]:
        seat = self._enter()
        try:
            with self.context:
                yield seat
                seat.last_replay = None
                self._gl.check(activity)
        finally:
            self._leave()

    def _fed(self) -> list[np.ndarray]:
        if self._arrays is None:
            raise InputError("feed the probe before timing a run or its transfers")
        return self._arrays

    def _replay(self, indices: Sequence[int]) -> Replay:
        key = tuple(indices)
        if key not in self._replays:
            self._replays[key] = self._executor.replay(self._samples, key)
        return self._replays[key]

    def _steady_calls(self, indices: Sequence[int]) -> list[list[Call]]:
        """Sets the bindings that a pass leaves, and returns each program's calls in a pass that follows another."""
        gl, replay = self._gl, self._replay(indices)
        warm = self._warm.issuperset(indices)  # Drivers finish compiling a program at its first dispatch.
        issue(call for call in [self._barrier, *replay.first] if not (warm and call[0] is gl.DispatchCompute))
        self._warm.update(indices)
        gl.Finish()
        return [calls if n else [self._barrier, *calls] for n, calls in enumerate(replay.again_by_program)]

    def _part(self, place: Range) -> Buffer:
        return self._executor.buffers[place.space].part(place.offset, place.size)


def _medians(runs: Sequence[Sequence[float]]) -> list[float]:
    return [median(times) for times in zip(*runs, strict=True)]
