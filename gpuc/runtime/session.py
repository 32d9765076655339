"""The runtime's public face."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from gpuc.artifact import CompiledModel
from gpuc.errors import InputError
from gpuc.runtime.executor import Executor
from gpuc.runtime.loaded import LoadedModel


class Session(LoadedModel):
    """A compiled model, loaded on a device. It runs in the thread that opened it.

    `device` is `software`, an index into `list_devices()`, or part of a renderer's name. Without it, GPUC_DEVICE
    decides, or else the first GPU is used.
    """

    def __init__(self, model: CompiledModel, device: str | None = None) -> None:
        super().__init__(model, device, cache=True)
        self._output_names = [tensor.name for tensor in self.outputs]
        self._state_sizes = [state.size for state in model.manifest.states]
        self._states: list[np.ndarray] = []

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """The outputs for these inputs, each by name. The arrays are the caller's own."""
        executor = self._activate()
        arrays, samples = self._check_feeds(feeds)
        if not samples:
            return {tensor.name: np.empty((0, *tensor.shape[1:]), tensor.dtype) for tensor in self.outputs}
        if self._state_sizes:
            arrays += self._states_for(samples)
        if samples <= executor.max_samples:
            results = executor.run(arrays, samples)
        else:
            results = _run_in_chunks(executor, arrays, samples)
        self._states = results[len(self._output_names) :]
        return dict(zip(self._output_names, results, strict=False))

    def reset(self) -> None:
        """Zeroes the state that a recurrent model keeps between runs."""
        self._states = []

    def _states_for(self, samples: int) -> list[np.ndarray]:
        if not self._states:
            return [np.zeros((samples, size), np.uint8) for size in self._state_sizes]
        if len(self._states[0]) != samples:
            raise InputError(
                f"the session holds state for a batch of {len(self._states[0])}, not {samples}. "
                "Call reset() before changing the batch size"
            )
        return self._states


def _run_in_chunks(executor: Executor, arrays: list[np.ndarray], samples: int) -> list[np.ndarray]:
    step = executor.max_samples
    chunks = [
        executor.run([array[start : start + step] for array in arrays], min(step, samples - start))
        for start in range(0, samples, step)
    ]
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
