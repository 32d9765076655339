"""A model's objects on the GPU, and one pass through them."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from gpuc.artifact import ALIGNMENT, CompiledModel, Space, Tensor
from gpuc.errors import InputError
from gpuc.runtime.context import Context
from gpuc.runtime.device import Device
from gpuc.runtime.gl import GL_DYNAMIC_COPY, GL_STATIC_DRAW
from gpuc.runtime.replay import Replay, bursts_at_once
from gpuc.runtime.shaders import link_programs
from gpuc.runtime.textures import make_textures
from gpuc.runtime.transfer import Transfer, make_transfer
from gpuc.runtime.uploads import Upload

_KEPT_BATCH_SIZES = 16


class Executor:
    """Every method needs the context to be current. `delete` undoes `load`, however far that got."""

    def __init__(self, context: Context, device: Device, model: CompiledModel) -> None:
        self._context, self._device, self._model = context, device, model
        self._model_objects, self._sample_objects = ExitStack(), ExitStack()
        self._capacity = 0
        self._passes: dict[int, _Pass] = {}
        self.max_samples = _max_samples(model, device)

    def load(self, cache: bool) -> None:
        gl, constants = self._context.gl, np.asarray(self._model.constants)
        self._linked = link_programs(gl, self._device, self._model, self._model_objects, cache)
        self._constants = gl.allocate(constants.size, GL_STATIC_DRAW, self._model_objects, constants.ctypes.data)
        self._prepare(1)
        gl.check("loading the model")

    def run(self, arrays: Sequence[np.ndarray], samples: int) -> list[np.ndarray]:
        """Takes the inputs and then the states, and returns the outputs and then the states."""
        try:
            run = self.pass_for(samples)
            results = run(arrays)
            self._context.gl.check("running the model")
            if message := run.tripped_guard():
                raise InputError(message)
        except BaseException:
            # Programs may still be reading the inputs: the next run gets fresh buffers.
            self._free_samples()
            raise
        return results

    def pass_for(self, samples: int) -> "_Pass":
        """Makes `buffers` large enough for that many samples, which may replace them."""
        return self._passes.get(samples) or self._prepare(samples)

    def replay(self, samples: int, indices: Sequence[int] | None = None) -> Replay:
        objects = self._linked, self.buffers, self._textures
        return Replay(self._context, self._model, *objects, samples, bursts_at_once(self._device), indices)

    def delete(self) -> None:
        self._free_samples()
        self._context.gl.UseProgram(0)  # GL keeps a deleted program for as long as it is in use.
        self._context.last_replay = None
        self._model_objects.close()

    def _prepare(self, samples: int) -> "_Pass":
        if samples > self._capacity:
            self._allocate_samples(samples)
        if len(self._passes) == _KEPT_BATCH_SIZES:
            del self._passes[next(iter(self._passes))]
        self._passes[samples] = _Pass(self._model, self._transfer, self.replay(samples), samples)
        return self._passes[samples]

    def _allocate_samples(self, samples: int) -> None:
        self._free_samples()
        gl, manifest, cleanup = self._context.gl, self._model.manifest, self._sample_objects
        self._transfer = make_transfer(gl, self._device, *_transfer_sizes(self._model, samples), cleanup)
        self.buffers = {
            Space.ARENA: gl.allocate(manifest.arena_size * samples, GL_DYNAMIC_COPY, cleanup),
            Space.CONSTANTS: self._constants,
            Space.INPUTS: self._transfer.input_buffer,
            Space.OUTPUTS: self._transfer.output_buffer,
        }
        self._textures = make_textures(gl, self._model, self.buffers, samples, cleanup)
        self._context.last_replay = None  # Making a texture binds it.
        self._capacity = samples

    def _free_samples(self) -> None:
        self._capacity = 0
        self._passes.clear()
        self._sample_objects.close()


class _Pass:
    """Host to host for one number of samples, with every view of the buffers made beforehand."""

    def __init__(self, model: CompiledModel, transfer: Transfer, replay: Replay, samples: int) -> None:
        manifest = model.manifest
        self._transfer, self._replay = transfer, replay
        upload_size, self._download_size = _transfer_sizes(model, samples)
        inputs = transfer.inputs[: samples * manifest.inputs_size].reshape(samples, manifest.inputs_size)
        outputs = transfer.outputs[: samples * manifest.outputs_size].reshape(samples, manifest.outputs_size)
        destinations = [_view(inputs, tensor) for tensor in model.inputs]
        self._sources = [(_view(outputs, tensor), np.dtype(tensor.dtype)) for tensor in model.outputs]
        for state in manifest.states:
            destinations.append(_columns(inputs, state.input_offset, state.size))
            self._sources.append((_columns(outputs, state.output_offset, state.size), outputs.dtype))
        self.upload = Upload(transfer, destinations, upload_size)
        self._guards = [(_columns(outputs, guard.offset, 4), guard.message) for guard in manifest.guards]

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        self.upload(arrays)
        self._replay()
        return self.download()

    def download(self) -> list[np.ndarray]:
        self._transfer.download(self._download_size)
        return [source.astype(dtype, order="C") for source, dtype in self._sources]

    def tripped_guard(self) -> str | None:
        for words, message in self._guards:
            if np.count_nonzero(words):
                return message
        return None


def _columns(rows: np.ndarray, offset: int, size: int) -> np.ndarray:
    return rows[:, offset : offset + size]


def _view(rows: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The tensor within a buffer that has one row of bytes for each sample."""
    shape = [len(rows) if length < 0 else length for length in tensor.shape]
    return _columns(rows, tensor.offset, tensor.stored_size).view(tensor.storage).reshape(shape)


def _transfer_sizes(model: CompiledModel, samples: int) -> tuple[int, int]:
    """Never zero, because GL cannot map an empty buffer."""
    return model.manifest.inputs_size * samples or ALIGNMENT, model.manifest.outputs_size * samples or ALIGNMENT


def _max_samples(model: CompiledModel, device: Device) -> int:
    """How many samples fit the z axis and every storage block. One always does."""
    limits, strides = device.limits, model.manifest.sample_strides
    ranges = {block.range for program in model.programs for block in program.objects}
    fits = [1 + (limits.storage_block_bytes - r.size) // strides[r.space] for r in ranges if strides[r.space]]
    return max(1, min([limits.workgroup_count[2], *fits]))
