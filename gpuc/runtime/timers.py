"""How long the GPU spends on lists of GL calls, and the host on a function."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter

from gpuc.runtime.device import Device
from gpuc.runtime.gl import GL, GL_GPU_DISJOINT, GL_QUERY_RESULT, GL_TIME_ELAPSED
from gpuc.runtime.replay import Call

_ATTEMPTS = 3


def issue(calls: Iterable[Call]) -> None:
    for function, arguments in calls:
        function(*arguments)


def time_repeats(run: Callable[[], object], seconds: float, fewest: int = 1) -> list[float]:
    """Calls `run` for about so long, and at least so often. Gives each call's seconds."""
    times: list[float] = []
    deadline = perf_counter() + seconds
    while (start := perf_counter()) < deadline or len(times) < fewest:
        run()
        times.append(perf_counter() - start)
    return times


def has_timer(device: Device) -> bool:
    """llvmpipe offers timer queries, but they time only its rasterizer, and miss all compute work."""
    return not device.software and (device.is_desktop or "GL_EXT_disjoint_timer_query" in device.limits.extensions)


def time_stages(gl: GL, device: Device, stages: Sequence[Sequence[Call]]) -> list[float]:
    """Issues the stages in order, and returns each one's seconds."""
    if has_timer(device):
        for _ in range(_ATTEMPTS):
            if seconds := time_by_queries(gl, device, stages):
                return seconds
    return time_by_clock(gl, stages)


def time_by_clock(gl: GL, stages: Sequence[Sequence[Call]]) -> list[float]:
    """Each stage's time includes one round trip to the GPU."""
    seconds = []
    gl.Finish()
    for calls in stages:
        start = perf_counter()
        issue(calls)
        gl.Finish()
        seconds.append(perf_counter() - start)
    return seconds


def time_by_queries(gl: GL, device: Device, stages: Sequence[Sequence[Call]]) -> list[float] | None:
    """None if the driver disowns the results, as it may after a change of clock speed."""
    desktop = device.is_desktop
    read = gl.GetQueryObjectui64v if desktop else gl.GetQueryObjectui64vEXT
    queries = (ctypes.c_uint * len(stages))()
    gl.GenQueries(len(queries), queries)
    try:
        calls: list[Call] = []
        for query, stage in zip(queries, stages, strict=True):
            calls += [(gl.BeginQuery, (GL_TIME_ELAPSED, query)), *stage, (gl.EndQuery, (GL_TIME_ELAPSED,))]
        issue(calls)
        gl.Finish()
        seconds, nanoseconds = [], ctypes.c_uint64()
        for query in queries:
            read(query, GL_QUERY_RESULT, ctypes.byref(nanoseconds))
            seconds.append(nanoseconds.value * 1e-9)
    finally:
        gl.DeleteQueries(len(queries), queries)
    return None if not desktop and gl.integer(GL_GPU_DISJOINT) else seconds
