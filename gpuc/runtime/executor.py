"""A model's objects on the GPU, and the commands of one pass through them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from gpuc.artifact import CompiledModel, Space, Tensor
from gpuc.errors import InputError
from gpuc.runtime.attachments import Attachment, unbound
from gpuc.runtime.context import Context, Seat
from gpuc.runtime.device import Device
from gpuc.runtime.gl import (
    GL_ALL_BARRIER_BITS,
    GL_BUFFER_UPDATE_BARRIER_BIT,
    GL_MAP_READ_BIT,
    GL_MAP_WRITE_BIT,
    GL_SHADER_STORAGE_BARRIER_BIT,
)
from gpuc.runtime.lane import Lane, check_guards, guard_words
from gpuc.runtime.objects import Buffer, TensorObjectConverterBuilder, TensorTie
from gpuc.runtime.places import Places
from gpuc.runtime.replay import Replay
from gpuc.runtime.resource import Resource
from gpuc.runtime.shaders import link_programs
from gpuc.runtime.staging import Staging
from gpuc.runtime.wiring import wire

WAITED, UNWAITED = 0, -1
"""The lanes of `run` and of `enqueue`. Those of `submit` count from 1."""
_BEFORE_COPIES = GL_BUFFER_UPDATE_BARRIER_BIT | GL_SHADER_STORAGE_BARRIER_BIT
_KEPT = 32
"""Routes, for the batch sizes and the bindings that were used last."""

Attachments = tuple[Attachment, ...]
Key = TypeVar("Key")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Route:
    """All that a pass needs, for one batch size, set of bindings and lane."""

    lane: Lane
    inputs: list[TensorTie]
    replay: Replay
    outputs: list[TensorTie]
    samples: int
    carry: bool
    """Whether the state is the last pass's on the GPU, and not fed."""


class Executor(Resource):
    """Every method but `close` needs the context entered."""

    def __init__(self, context: Context, model: CompiledModel) -> None:
        super().__init__(context)
        self._gl, self._model = context.gl, model
        self.buffers: dict[Space, Buffer] = {}
        self._capacity, self._inward_access = 0, GL_MAP_WRITE_BIT
        self._stagings: dict[int, tuple[Staging, Staging]] = {}
        self._routes: dict[tuple[int, Attachments, int, bool], Route] = {}
        self._wirings: dict[tuple[int, Attachments, bool], tuple[list[TensorTie], Replay]] = {}
        self._builder = TensorObjectConverterBuilder(context)
        self.max_samples = _max_samples(model, context.device)

    def load(self, cache: bool) -> None:
        self._linked = link_programs(self._gl, self.context.device, self._model, self._cleanup, cache)
        self.buffers[Space.CONSTANTS] = Buffer(self.context, self._model.constants)
        self.route(1)
        self._gl.check("loading the model")

    def discard(self) -> None:
        for buffer in self.buffers.values():
            buffer.discard()
        self._forget_routes()
        self._builder.shared_converter.cache_clear()
        super().discard()

    def route(self, samples: int, attachments: Attachments = (), lane: int = WAITED, carry: bool = False) -> Route:
        """Makes `buffers` large enough for that many samples, which may replace them."""
        key = samples, attachments, lane, carry
        return self._routes.get(key) or _remember(self._routes, key, self._make_route(*key))

    def replay(self, samples: int, indices: Sequence[int]) -> Replay:
        """For timing, so with no early flush: a GPU's timer would count its waiting for the host."""
        return Replay(self._model, self._linked, Places(self._model, self.buffers, samples, {}), indices, hurried=False)

    def staged_inputs(self) -> list[np.ndarray]:
        """Where a waited run of one sample uploads from, in memory that can be read as well."""
        if not self._inward_access & GL_MAP_READ_BIT:
            self._inward_access |= GL_MAP_READ_BIT
            self._forget_routes()
        return self.route(1).lane.inputs

    def try_out(self, attachment: Attachment) -> None:
        """Raises now what a run with it would, and links its shader."""
        tie = TensorTie(attachment.definition, attachment.object, self._builder)
        tie.set_external_object(attachment.object)
        if not attachment.definition.is_plain:
            tie.prepare()

    def read_states(self, samples: int) -> list[np.ndarray]:
        """Those that the last pass left."""
        manifest = self._model.manifest
        rows = self.buffers[Space.OUTPUTS].part(0, samples * manifest.outputs_size).read().reshape(samples, -1)
        return [rows[:, state.output_offset :][:, : state.size] for state in manifest.states]

    def issue(self, seat: Seat, route: Route, arrays: Sequence[np.ndarray]) -> None:
        """Takes the unbound inputs and then the states. The lane has the unbound outputs and the states to fetch."""
        gl = self._gl
        try:
            if self.context.adopted or route.inputs:  # The application's shaders may have written what is bound.
                gl.MemoryBarrier(GL_ALL_BARRIER_BITS)
            for tie in route.inputs + route.outputs:
                tie.check_external_object()
            route.lane.upload(arrays)
            if route.carry:
                self._carry_states(route.samples)
            for tie in route.inputs:
                tie.copy_from_external_object()
            route.replay(seat)
            gl.MemoryBarrier(GL_ALL_BARRIER_BITS if route.outputs else _BEFORE_COPIES)
            for tie in route.outputs:
                tie.copy_to_external_object()
        except BaseException:
            seat.last_replay = None
            gl.Finish()  # The GPU may still be reading the lane's bytes.
            raise

    def run(self, seat: Seat, route: Route, arrays: Sequence[np.ndarray], guarded: bool = True) -> list[np.ndarray]:
        self.issue(seat, route, arrays)
        route.lane.fetch()
        self._gl.Finish()
        self.check(seat)
        return route.lane.results(guarded)

    def check(self, seat: Seat) -> None:
        """The next replay would skip a call that failed, as one whose state is already set, and then seem to work."""
        mark, seat.last_replay = seat.last_replay, None
        self._gl.check("running the model")
        seat.last_replay = mark

    def keep_guards(self, samples: int) -> Callable[[], None] | None:
        """Copies the last pass's guards aside, and gives the function that reads them and raises if one has tripped."""
        manifest = self._model.manifest
        if not manifest.guards:
            return None
        start = min(guard.offset for guard in manifest.guards)
        copy = Buffer(self.context, samples * manifest.outputs_size - start)
        self._gl.copy(self.buffers[Space.OUTPUTS].name, start, copy.name, 0, copy.size)
        return lambda: check_guards(guard_words(manifest, samples, copy.read(), start))

    def _make_route(self, samples: int, attachments: Attachments, lane: int, carry: bool) -> Route:
        self._reserve(samples)
        if lane not in self._stagings:
            # A driver copies unmapped bytes at once, so the next `enqueue` need not wait for the GPU to take them.
            stage = partial(Staging, may_map=lane != UNWAITED)
            self._stagings[lane] = (
                stage(self.buffers[Space.INPUTS], self._inward_access),
                stage(self.buffers[Space.OUTPUTS], GL_MAP_READ_BIT),
            )
        model, (inward, outward), states = self._model, self._stagings[lane], self._model.manifest.states
        fed, returned = unbound(model, attachments)
        fed += [_as_tensor(state.input_offset, state.size) for state in states if not carry]
        returned += [_as_tensor(state.output_offset, state.size) for state in states]
        hurried = lane in (WAITED, UNWAITED)  # Under `submit` the GPU has the last run to do, and flushes only cost.
        key = samples, attachments, hurried
        ties, replay = self._wirings.get(key) or _remember(self._wirings, key, self._wire(*key))
        inputs, outputs = ([tie for tie in ties if tie.definition.access == access] for access in ("read", "write"))
        host_side = Lane(model, samples, inward, fed, outward, returned, hurried)
        return Route(host_side, inputs, replay, outputs, samples, carry)

    def _wire(self, samples: int, attachments: Attachments, hurried: bool) -> tuple[list[TensorTie], Replay]:
        ties, in_place = wire(self._model, self.buffers, samples, attachments, self._builder)
        places = Places(self._model, self.buffers, samples, in_place)
        return ties, Replay(self._model, self._linked, places, range(len(self._linked)), hurried)

    def _reserve(self, samples: int) -> None:
        if not 0 < samples <= self.max_samples:
            raise InputError(f"one pass takes a batch of 1 to {self.max_samples} on this device, not {samples}")
        if samples <= self._capacity:
            return
        # A pass that is still under way keeps its lane, and GL keeps a deleted buffer for the commands that use it.
        self._capacity = 0
        self._forget_routes()
        self.buffers = {Space.CONSTANTS: self.buffers[Space.CONSTANTS]}
        self.context.collect()  # The old ones make room.
        for space in Space.ARENA, Space.INPUTS, Space.OUTPUTS:
            self.buffers[space] = Buffer(self.context, self._model.manifest.sample_strides[space] * samples)
        self._capacity = samples

    def _forget_routes(self) -> None:
        for each in self._routes, self._wirings, self._stagings:
            each.clear()

    def _carry_states(self, samples: int) -> None:
        manifest, inputs, outputs = self._model.manifest, self.buffers[Space.INPUTS], self.buffers[Space.OUTPUTS]
        for state in manifest.states:
            for n in range(samples):
                start = state.output_offset + n * manifest.outputs_size
                self._gl.copy(
                    outputs.name, start, inputs.name, state.input_offset + n * manifest.inputs_size, state.size
                )


def _remember(kept: dict[Key, Value], key: Key, value: Value) -> Value:
    if len(kept) == _KEPT:
        del kept[next(iter(kept))]
    kept[key] = value
    return value


def _as_tensor(offset: int, size: int) -> Tensor:
    """A state is a row of bytes for each sample."""
    return Tensor("", (-1, size), "uint8", "uint8", offset)


def _max_samples(model: CompiledModel, device: Device) -> int:
    """How many samples fit the z axis and every storage block. One always does."""
    limits, strides = device.limits, model.manifest.sample_strides
    ranges = {block.range for program in model.programs for block in program.objects}
    fits = [1 + (limits.storage_block_bytes - r.size) // strides[r.space] for r in ranges if strides[r.space]]
    return max(1, min([limits.workgroup_count[2], *fits]))
