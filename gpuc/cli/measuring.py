"""What `gpuc bench` measures. The records are its JSON, and every time is in milliseconds."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import numpy as np

from gpuc.artifact import CompiledModel
from gpuc.cli.descriptions import traffic
from gpuc.errors import GpucError
from gpuc.reference import Reference, largest_differences
from gpuc.runtime import Probe, Session
from gpuc.runtime.timers import has_timer, time_repeats

_FEWEST_RUNS = 3
_WARM_UP = 0.25  # Of the time spent measuring. An idle GPU drops its clocks.
_MOST_CPU_THREADS = 4  # At batch 1, more mostly add waiting.

Feeds = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Latency:
    runs: int
    min: float
    p50: float
    p90: float
    p99: float
    max: float
    mean: float


@dataclass(frozen=True)
class ProgramTime:
    ms: float
    flops: int
    bytes: int
    source_ops: tuple[str, ...]


@dataclass(frozen=True)
class Profile:
    batch: int
    """Less than the whole batch, if the device runs that in chunks."""
    timer: str
    upload_ms: float
    gpu_ms: float
    download_ms: float
    programs: list[ProgramTime]


@dataclass(frozen=True)
class CpuTime:
    runtime: str | None = None
    threads: int | None = None
    latency_ms: Latency | None = None
    error: float | None = None
    steps: int | None = None
    """How far gpuc's float outputs, and its others, are from the CPU's."""
    unavailable: str | None = None


@dataclass(frozen=True)
class Report:
    renderer: str
    driver: str
    precision: str
    target: str
    batch: int
    startup_ms: dict[str, float]
    latency_ms: Latency
    profile: Profile
    cpu: CpuTime


@contextmanager
def stopwatch(times: dict[str, float], name: str) -> Iterator[None]:
    start = perf_counter()
    yield
    times[name] = 1e3 * (perf_counter() - start)


def measure(
    model: CompiledModel,
    feeds: Feeds,
    device: str | None,
    source: Path | None,
    seconds: float,
    startup: dict[str, float],
) -> Report:
    """`startup` has the steps that came before opening a session."""
    with stopwatch(startup, "link"):
        session = Session(model, device)
    with session:
        with stopwatch(startup, "first_run"):
            outputs = session.run(feeds)
        latency = _latency(lambda: session.run(feeds), seconds)
    options, found = model.options, session.device
    batch = len(next(iter(feeds.values()))) if options.dynamic_batch and feeds else 1
    profile = _profile(model, feeds, batch, device, seconds)
    cpu = _cpu_time(source, options.signature, feeds, outputs, seconds)
    return Report(
        found.renderer, found.version, options.precision, options.target, batch, startup, latency, profile, cpu
    )


def _latency(run: Callable[[], object], seconds: float) -> Latency:
    time_repeats(run, seconds * _WARM_UP)
    times = [1e3 * time for time in time_repeats(run, seconds, _FEWEST_RUNS)]
    least, p50, p90, p99, most = np.percentile(times, [0, 50, 90, 99, 100]).tolist()
    return Latency(len(times), least, p50, p90, p99, most, sum(times) / len(times))


def _profile(model: CompiledModel, feeds: Feeds, batch: int, device: str | None, seconds: float) -> Profile:
    with Probe(model, device) as probe:
        if batch > probe.max_samples:
            batch = probe.max_samples
            feeds = {name: array[:batch] for name, array in feeds.items()}
        probe.feed(feeds)
        passes: list[float] = []
        time_repeats(lambda: passes.append(probe.time(range(len(model.programs)))), seconds * _WARM_UP)
        warm = passes[len(passes) // 2 :]
        each = probe.time_each(runs=int(np.clip(len(warm), _FEWEST_RUNS, 51)))
        upload, download = probe.time_transfers()
    programs = [
        ProgramTime(1e3 * time, batch * program.info.flops, traffic(program, batch), program.info.source_ops)
        for time, program in zip(each, model.programs, strict=True)
    ]
    timer = "queries" if has_timer(probe.device) else "clock"
    return Profile(batch, timer, 1e3 * upload, 1e3 * float(np.median(warm)), 1e3 * download, programs)


def _cpu_time(source: Path | None, signature: str, feeds: Feeds, outputs: Feeds, seconds: float) -> CpuTime:
    if not source:
        return CpuTime(unavailable="the source model is not known. Name it with --source MODEL")
    threads = min(os.cpu_count() or 1, _MOST_CPU_THREADS)
    try:
        reference = Reference(source, signature=signature, threads=threads)
        expected = reference.run(feeds)  # Each side's first run, since a model may keep state.
        latency = _latency(lambda: reference.run(feeds), seconds)
    except GpucError as error:
        return CpuTime(unavailable=str(error))
    differences = largest_differences([outputs[name] for name in expected], expected.values())
    return CpuTime(f"{reference.name} {reference.version}", threads, latency, *differences)
