"""Flattens programs into the fewest GL calls, once, so that a run is one tight loop."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuc.artifact import PARAMETER_TYPES, TEXTURES, CompiledModel, Parameter, Program
from gpuc.runtime.context import Seat
from gpuc.runtime.device import Device
from gpuc.runtime.gl import GL, GL_SHADER_STORAGE_BARRIER_BIT, GL_SHADER_STORAGE_BUFFER, GL_TEXTURE_FETCH_BARRIER_BIT
from gpuc.runtime.places import Places

Call = tuple[Callable[..., object], tuple[Any, ...]]
_Step = tuple[object, Call]
"""A call, after the piece of GL state that it sets, or None if it does work."""

_FLUSH_AFTER = (7, 63, 255)
"""A driver holds commands until it is flushed. This lets the GPU work while the rest are issued."""

_UNIFORM_SCALARS: dict[str, tuple[str, Any]] = {
    "int": ("i", ctypes.c_int32),
    "uint": ("ui", ctypes.c_uint32),
    "float": ("f", ctypes.c_float),
}


class Replay:
    """Issues a model's programs at `indices`, for a given number of samples. The context must be entered."""

    def __init__(
        self, model: CompiledModel, linked: Sequence[int], places: Places, indices: Sequence[int], hurried: bool
    ) -> None:
        """If `hurried`, the GPU is idle, and is set to work before all are issued."""
        self._places, context = places, places.context  # It owns the textures that the calls name.
        steps = list(_steps(context.gl, model, linked, places, bursts_at_once(context.device), indices, hurried))
        state: dict[object, Call] = {}
        self.first = [call for program in steps for call in _needed(program, state)]
        # Straight after itself, a replay finds the state that it left: most models then bind nothing at all.
        self.again_by_program = [_needed(program, state) for program in steps]
        self.again = [call for program in self.again_by_program for call in program]
        self._identity = object()  # A seat remembers this and not `self`, which it would keep alive.

    def __call__(self, seat: Seat) -> None:
        calls = self.again if seat.last_replay is self._identity else self.first
        # What another native context wrote shows only in objects that are bound anew, so its mark must not last.
        seat.last_replay, self._identity = None, object()
        for function, arguments in calls:
            function(*arguments)
        seat.last_replay = self._identity


def bursts_at_once(device: Device) -> int:
    """A GPU that is known to have many cores would idle between single bursts."""
    return max((device.cores or 0) // 2, 1)


def barrier_for(gl: GL, model: CompiledModel) -> Call:
    fetches = GL_TEXTURE_FETCH_BARRIER_BIT * (TEXTURES in model.manifest.requires.extensions)
    return gl.MemoryBarrier, (GL_SHADER_STORAGE_BARRIER_BIT | fetches,)


def _sample_parts(program: Program, samples: int, bursts: int) -> list[range]:
    """The samples of each of the program's dispatches, so that none takes more than so many bursts."""
    whole = program.info.burst * samples <= bursts or any(block.texture for block in program.objects)
    most = samples if whole else max(int(bursts / program.info.burst), 1)
    return [range(first, min(first + most, samples)) for first in range(0, samples, most)]


def _steps(
    gl: GL,
    model: CompiledModel,
    linked: Sequence[int],
    places: Places,
    bursts: int,
    indices: Sequence[int],
    hurried: bool,
) -> Iterator[list[_Step]]:
    """Each program's."""
    barrier = barrier_for(gl, model)
    uniforms: dict[tuple[int, Parameter], Call | None] = {}  # Equal values must make one call, to compare equal.
    flushes = [n for n in _FLUSH_AFTER if hurried and n < len(indices) - 4]
    unflushed = 0.0
    for index, at in enumerate(indices):
        program, name = model.programs[at], linked[at]
        steps: list[_Step] = [("program", (gl.UseProgram, (name,)))]
        for parameter in program.parameters:
            if (name, parameter) not in uniforms:
                uniforms[name, parameter] = _set_uniform(gl, name, parameter)
            if call := uniforms[name, parameter]:
                steps.append(((name, parameter.name), call))
        if program.info.barrier and index:  # The barrier that ended the last run serves the first program.
            steps.append((None, barrier))
        x, y, z = program.num_workgroups
        for part in _sample_parts(program, places.samples, bursts):
            burst = program.info.burst * len(part)
            if unflushed and unflushed + burst > bursts:  # Adreno's watchdog times all of one flush as one job.
                steps.append((None, (gl.Flush, ())))
                unflushed = 0
            steps += _bindings(gl, program, places, part)
            steps.append((None, (gl.DispatchCompute, (x, y, z * len(part)))))
            unflushed += burst
        if index in flushes:
            steps.append((None, (gl.Flush, ())))
            unflushed = 0
        yield steps


def _bindings(gl: GL, program: Program, places: Places, samples: range) -> Iterator[_Step]:
    for block in program.objects:
        if block.texture:
            yield ("texture", block.binding), (gl.bind_buffer_texture, (block.binding, places.textures[block]))
        elif block.range.size:  # GL refuses an empty range, and no shader can touch one.
            arguments = GL_SHADER_STORAGE_BUFFER, block.binding, *places.locate(block.range, samples)
            yield block.binding, (gl.BindBufferRange, arguments)


def _set_uniform(gl: GL, program: int, parameter: Parameter) -> Call | None:
    """None if the driver optimised the uniform out. If it only cut an array short, GL ignores the extra values."""
    location = gl.GetUniformLocation(program, parameter.name.encode())
    if location < 0:
        return None
    scalar, width = PARAMETER_TYPES[parameter.type]
    suffix, element = _UNIFORM_SCALARS[scalar]
    values = (element * len(parameter.values))(*parameter.values)
    return getattr(gl, f"Uniform{width}{suffix}v"), (location, len(values) // width, values)


def _needed(steps: list[_Step], state: dict[object, Call]) -> list[Call]:
    """The calls that do work or change `state`, which follows them."""
    calls = []
    for slot, call in steps:
        if slot is None or state.get(slot) != call:
            calls.append(call)
            state[slot] = call
    return calls
