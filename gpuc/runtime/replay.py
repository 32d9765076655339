"""Flattens programs into the fewest GL calls, once, so that a run is one tight loop."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuc.artifact import PARAMETER_TYPES, TEXTURES, CompiledModel, Object, Parameter, Space
from gpuc.runtime.context import Context
from gpuc.runtime.gl import GL, GL_SHADER_STORAGE_BARRIER_BIT, GL_SHADER_STORAGE_BUFFER, GL_TEXTURE_FETCH_BARRIER_BIT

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
    """Issues a model's programs, or those at `indices`, over given buffers, for a given number of samples."""

    def __init__(
        self,
        context: Context,
        model: CompiledModel,
        linked: Sequence[int],
        buffers: Mapping[Space, int],
        textures: Mapping[Object, int],
        samples: int,
        indices: Sequence[int] | None = None,
    ) -> None:
        self._context = context
        indices = range(len(linked)) if indices is None else indices
        steps = _steps(context.gl, model, linked, buffers, textures, samples, indices)
        state: dict[object, Call] = {}
        self.first = _needed(steps, state)
        # Straight after itself, a replay finds the state that it left: most models then bind nothing at all.
        self.again = _needed(steps, state)
        self._identity = object()  # The context remembers this and not `self`, which it would keep alive.

    def __call__(self) -> None:
        context = self._context
        calls = self.again if context.last_replay is self._identity else self.first
        context.last_replay = None
        for function, arguments in calls:
            function(*arguments)
        context.last_replay = self._identity


def barrier_for(gl: GL, model: CompiledModel) -> Call:
    fetches = GL_TEXTURE_FETCH_BARRIER_BIT * (TEXTURES in model.manifest.requires.extensions)
    return gl.MemoryBarrier, (GL_SHADER_STORAGE_BARRIER_BIT | fetches,)


def _steps(
    gl: GL,
    model: CompiledModel,
    linked: Sequence[int],
    buffers: Mapping[Space, int],
    textures: Mapping[Object, int],
    samples: int,
    indices: Sequence[int],
) -> list[_Step]:
    barrier = barrier_for(gl, model)
    uniforms: dict[tuple[int, Parameter], Call | None] = {}  # Equal values must make one call, to compare equal.
    steps: list[_Step] = []
    for index, (program, name) in enumerate((model.programs[at], linked[at]) for at in indices):
        steps.append(("program", (gl.UseProgram, (name,))))
        for block in program.objects:
            place = model.manifest.for_samples(block.range, samples)
            if block.texture:
                steps.append((("texture", block.binding), (gl.bind_texture, (block.binding, textures[block]))))
            elif block.range.size:  # GL refuses an empty range, and no shader can touch one.
                arguments = GL_SHADER_STORAGE_BUFFER, block.binding, buffers[place.space], place.offset, place.size
                steps.append((block.binding, (gl.BindBufferRange, arguments)))
        for parameter in program.parameters:
            if (name, parameter) not in uniforms:
                uniforms[name, parameter] = _set_uniform(gl, name, parameter)
            if call := uniforms[name, parameter]:
                steps.append(((name, parameter.name), call))
        if program.info.barrier and index:  # The barrier that ended the last run serves the first program.
            steps.append((None, barrier))
        x, y, z = program.num_workgroups
        steps.append((None, (gl.DispatchCompute, (x, y, z * samples))))
        if index in _FLUSH_AFTER and index < len(indices) - 4:
            steps.append((None, (gl.Flush, ())))
    return steps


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
