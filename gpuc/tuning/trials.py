"""Puts plans and schedules to the test on a device."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from time import perf_counter

import numpy as np

from gpuc.artifact import CompiledModel, CompiledModelOptions, Origin, Range
from gpuc.compiler.assembly import Assembly, Plan, assemble
from gpuc.kernels.chain import Chain, columns_of, quads_of, rows_of
from gpuc.kernels.formats import HALF, word_type
from gpuc.kernels.schedule import Kernel, Launch, Schedule
from gpuc.runtime import Probe, seeded_inputs
from gpuc.tuning.judging import agree, challengers

_SWEEPS, _FEWEST_SWEEPS, _SWEEPING_SECONDS = 64, 5, 1.0
_TURN_SECONDS = 0.004
_SAMPLES = 16
"""Of a dynamic batch."""
_KERNEL_TOLERANCE = {False: 2e-5, True: 2e-3}
_MODEL_TOLERANCE = {False: 1e-3, True: 2e-2}
"""By whether halves are stored."""

Kind = tuple[str, int, bool]
"""Kernels of a kind get the same schedule: their fingerprint, their threads if those are fixed, and if in a relay."""


def kinds_in(plan: Plan) -> dict[Kernel, Kind]:
    return {
        kernel: (kernel.chain.fingerprint, launch.threads * (len(launch.kernels) > 1), launch.is_relay)
        for launch in plan.launches
        for kernel in launch.kernels
    }


class Bench:
    """`load_seconds` is what it last took to make and link one shader."""

    def __init__(self, options: CompiledModelOptions, device: str | None) -> None:
        self._options, self._device = options, device
        self.load_seconds = 0.0

    def fastest(self, plans: Sequence[Plan]) -> int:
        """From host to host, of those that give the first one's answer. The first stands unless it is beaten."""
        with ExitStack() as cleanup:
            probes = [cleanup.enter_context(self._loaded(plan, cache=True))[0] for plan in plans]
            answers = [probe.time_whole(0)[1] for probe in probes]
            times = [[probe.time_whole(_TURN_SECONDS)[0] for probe in probes] for _ in _sweeps()]
        tolerance = _MODEL_TOLERANCE[self._options.precision == "fp16"]
        same = [all(agree(a, b, tolerance) for a, b in zip(answer, answers[0], strict=True)) for answer in answers]
        return next((n for n in challengers(times) if same[n]), 0)

    def best_schedules(
        self, plan: Plan, rivals: Mapping[Kind, Sequence[Schedule]]
    ) -> tuple[dict[Kind, Schedule], dict[Kind, float]]:
        """The rivals that beat the plan's own schedules with the same answer, and each kind's seconds.

        Every entrant is a dispatch of its own, and is timed within a pass through the whole model, where it finds the
        caches as it would in use.
        """
        kinds = kinds_in(plan)
        entrants = {
            kernel: [Launch.of(Kernel(kernel.chain, each)) for each in (kernel.schedule, *rivals.get(kind, ()))]
            for kernel, kind in kinds.items()
        }
        launches = [launch for each in entrants.values() for launch in each]
        with self._loaded(replace(plan, launches=launches), cache=False) as (probe, assembly):
            programs = dict(zip(launches, assembly.programs, strict=True))
            heats = [
                [each[n % len(each)] for each in entrants.values()] for n in range(max(map(len, entrants.values())))
            ]
            sweeps = [_time_heats(probe, heats, programs) for _ in _sweeps()]
            times: dict[Kind, np.ndarray] = defaultdict(lambda: np.zeros(1))
            for kernel, each in entrants.items():
                times[kinds[kernel]] = times[kinds[kernel]] + [[sweep[one] for one in each] for sweep in sweeps]

            hopeful = {kind: challengers(seconds)[:2] for kind, seconds in times.items()}
            for kernel, each in entrants.items():
                places = list(_results(kernel.chain, plan, assembly))
                # The plan's own goes last, so that later kernels read its results.
                answers = {n: _answer(probe, programs[each[n]], places) for n in (*hopeful[kinds[kernel]], 0)}
                hopeful[kinds[kernel]] = [n for n in hopeful[kinds[kernel]] if _same(answers[n], answers[0])]
        winners = {kind: rivals[kind][numbers[0] - 1] for kind, numbers in hopeful.items() if numbers}
        return winners, {kind: float(np.median(seconds[:, 0])) for kind, seconds in times.items()}

    @contextmanager
    def _loaded(self, plan: Plan, cache: bool) -> Iterator[tuple[Probe, Assembly]]:
        start = perf_counter()
        assembly = assemble(plan, self._options, Origin())
        model = CompiledModel(assembly.data)
        with Probe(model, self._device, cache=cache) as probe:
            self.load_seconds = (perf_counter() - start) / max(len(model.shaders), 1)
            probe.feed(seeded_inputs(model.inputs, min(probe.max_samples, _SAMPLES)))
            yield probe, assembly


def _sweeps() -> Iterator[int]:
    end = perf_counter() + _SWEEPING_SECONDS
    for n in range(_SWEEPS):
        if n < _FEWEST_SWEEPS or perf_counter() < end:
            yield n


def _time_heats(
    probe: Probe, heats: Sequence[Sequence[Launch]], programs: Mapping[Launch, range]
) -> dict[Launch, float]:
    seconds: dict[Launch, float] = {}
    for heat in heats:
        each = iter(probe.time_each(1, [n for launch in heat for n in programs[launch]]))
        seconds |= {launch: sum(islice(each, len(programs[launch]))) for launch in heat}
    return seconds


_Place = tuple[Range, np.dtype, tuple[int, int], int]
"""Where a matrix lies, its type and shape there, and how many of its columns are not padding."""


def _results(chain: Chain, plan: Plan, assembly: Assembly) -> Iterator[_Place]:
    for stage in chain.stages:
        for x in filter(assembly.ranges.__contains__, stage.members):
            yield assembly.ranges[x], plan.formats[x], (rows_of(x), quads_of(x) * 4), columns_of(x)
        for _, export in stage.exports:
            result = plan.graph.results[export.result]
            yield assembly.ranges[export.result], word_type(result.dtype), (1, result.size), result.size


def _answer(probe: Probe, programs: range, places: Sequence[_Place]) -> list[np.ndarray]:
    for place, *_ in places:  # Or an entrant that wrote nothing would show the last one's answer.
        probe.write(place, np.full(place.size, 0xFF, np.uint8))
    for index in programs:
        probe.run(index)
    return [np.ndarray(shape, dtype, probe.read(place))[:, :columns] for place, dtype, shape, columns in places]


def _same(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> bool:
    return all(agree(a, b, _KERNEL_TOLERANCE[b.dtype == HALF]) for a, b in zip(got, want, strict=True))
