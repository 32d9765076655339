"""Runs an artifact a program at a time, and shows each tensor beside the CPU's once it is complete."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuc.artifact import Allocation, CompiledModel, Range, Space, Tensor
from gpuc.artifact.byte_map import ByteMap
from gpuc.checks.source import Answer
from gpuc.runtime import Probe


@dataclass(frozen=True)
class Sighting:
    """A tensor as a program left it. Values are as the GPU stores them, and `want` is None if the CPU has no such."""

    program: int
    tensor: Allocation | Tensor
    got: np.ndarray
    want: np.ndarray | None


class Stepper:
    def __init__(self, model: CompiledModel, probe: Probe) -> None:
        self._model, self._probe = model, probe
        self._states = [np.zeros(state.size, np.uint8) for state in model.manifest.states]
        self._finished = _finished_by(model)
        self._positions = {tensor: n for n, tensor in enumerate(model.manifest.outputs)}

    def run(self, arrays: Sequence[np.ndarray], answer: Answer, steer: bool) -> Iterator[Sighting]:
        """One sample. To `steer` is to go on from the CPU's tensors, so that errors do not add up."""
        probe, manifest = self._probe, self._model.manifest
        probe.feed({tensor.name: array for tensor, array in zip(manifest.inputs, arrays, strict=True)})
        for state, data in zip(manifest.states, self._states, strict=True):
            probe.write(Range(Space.INPUTS, state.input_offset, state.size), data)
        for index in range(len(self._model.programs)):
            probe.run(index)
            sightings = [self._sight(index, tensor, answer) for tensor in self._finished[index]]
            yield from sightings
            # A tensor that the CPU lacks must go on agreeing with those beside it, as a maximum with its operand.
            if steer and all(sighting.want is not None for sighting in sightings):
                for sighting in sightings:
                    self._replace(sighting)
        self._states = [probe.read(Range(Space.OUTPUTS, s.output_offset, s.size)) for s in manifest.states]

    def _sight(self, index: int, tensor: Allocation | Tensor, answer: Answer) -> Sighting:
        if isinstance(tensor, Tensor):
            got = self._probe.read(_place(tensor)).view(tensor.storage).astype(tensor.dtype)
            return Sighting(index, tensor, got, answer.outputs[self._positions[tensor]].ravel())
        padded = np.ndarray((tensor.rows, tensor.pitch), tensor.storage, self._probe.read(tensor.range))
        got, source = padded[:, : tensor.columns], tensor.source
        if not (source and source.key in answer.inner and answer.inner[source.key].size == got.size):
            return Sighting(index, tensor, got, None)
        want = answer.inner[source.key].reshape(source.shape).transpose(source.order).reshape(got.shape)
        return Sighting(index, tensor, got, want * np.float64(source.scale) + source.shift)

    def _replace(self, sighting: Sighting) -> None:
        if isinstance(tensor := sighting.tensor, Allocation):
            padded = np.zeros((tensor.rows, tensor.pitch), tensor.storage)
            with np.errstate(all="ignore"):
                padded[:, : tensor.columns] = sighting.want
            self._probe.write(Range(Space.ARENA, tensor.offset, padded.nbytes), padded)


def _finished_by(model: CompiledModel) -> dict[int, list[Allocation | Tensor]]:
    """For each program, the tensors that it is the last to write."""
    finished: dict[int, list[Allocation | Tensor]] = defaultdict(list)
    writers = ByteMap(-1)
    for index, (program, born, dead) in enumerate(model.lives()):
        for allocation in born:
            writers[allocation.range] = -1
        for place in program.info.writes:
            writers[place] = index
        for allocation in dead:
            finished[max(writers[allocation.range])].append(allocation)
    for tensor in model.manifest.outputs:
        finished[max(writers[_place(tensor)], default=-1)].append(tensor)
    return finished


def _place(tensor: Tensor) -> Range:
    return Range(Space.OUTPUTS, tensor.offset, tensor.stored_size)
