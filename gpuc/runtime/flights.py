"""Runs that have been submitted, and whose futures are still open.

Handing each result over from another thread would cost much of what overlapping gains. So whoever asks for a result, or
needs a lane, finishes runs itself, and a thread of its own does so only once nobody has for a moment.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Self

import numpy as np

Outputs = dict[str, np.ndarray]

_LANES = 3
"""One is being filled, one computed, and one read."""
_TICK = 0.001
_SLOW_TICK = 0.005
"""While a stream attends to its own runs. Each waking takes the GIL from it, for as long as 60 µs."""
_IDLE_TICKS = 50


class Flights:
    def __init__(self) -> None:
        self._open: deque[tuple[Future[Outputs], Callable[[], Outputs], int]] = deque()
        self._lanes: SimpleQueue[int] = SimpleQueue()
        for lane in range(_LANES):
            self._lanes.put(lane + 1)
        self._landing, self._watching = threading.Lock(), threading.Lock()
        self._attended = False

    def take_lane(self) -> "_Booking":
        """Waits for the oldest run if all are in use."""
        self._attended = True
        while True:
            if self._lanes.empty():
                self._land()
            with suppress(Empty):  # Other threads, or a callback, may have taken them all.
                return _Booking(self, self._lanes.get(timeout=_TICK))

    def give_back(self, lane: int) -> None:
        self._lanes.put(lane)

    def launch(self, lane: int, finish: Callable[[], Outputs]) -> Future[Outputs]:
        """`finish` waits for the GPU, in any thread."""
        future = _EagerFuture(self)
        future.set_running_or_notify_cancel()
        self._open.append((future, finish, lane))
        if self._watching.acquire(blocking=False):
            threading.Thread(target=self._watch, name="gpuc-results").start()
        return future

    def land_all(self, until: Future[Outputs] | None = None) -> None:
        self._attended = True
        while not (until and until.done()) and self._land():
            pass

    def _land(self) -> bool:
        """Finishes the oldest run, if there is one."""
        with self._landing:
            if not self._open:
                return False
            future, finish, lane = self._open[0]
            try:
                outcome: Outputs | Exception = finish()
            except Exception as error:
                outcome = error
            self._open.popleft()
            self._lanes.put(lane)
        # Callbacks run here, and may submit or close.
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
        return True

    def _watch(self) -> None:
        while True:
            idle = busy = 0
            while idle < _IDLE_TICKS:
                time.sleep(_SLOW_TICK if busy > 2 else _TICK)
                busy = busy + 1 if self._attended else 0
                idle = 0 if self._open or self._attended else idle + 1
                while not self._attended and self._land():
                    pass
                self._attended = False
            self._watching.release()
            if not (self._open and self._watching.acquire(blocking=False)):  # One may have come just now.
                return


@dataclass
class _Booking:
    """A lane, which goes back at the end of a `with` block unless a run was launched in it."""

    flights: Flights
    number: int
    launched: bool = False

    def launch(self, finish: Callable[[], Outputs]) -> Future[Outputs]:
        self.launched = True
        return self.flights.launch(self.number, finish)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.launched:
            self.flights.give_back(self.number)


class _EagerFuture(Future[Outputs]):
    def __init__(self, flights: Flights) -> None:
        super().__init__()
        self._flights = flights

    def result(self, timeout: float | None = None) -> Outputs:
        if timeout is None:
            self._flights.land_all(until=self)
        return super().result(timeout)
