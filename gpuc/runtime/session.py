"""The runtime's public face."""

import weakref
from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gpuc.artifact import CompiledModel
from gpuc.errors import GpucError, InputError
from gpuc.runtime.context import Context
from gpuc.runtime.device import check_requirements
from gpuc.runtime.discovery import choose_device
from gpuc.runtime.executor import Executor
from gpuc.runtime.feeds import FeedChecker


class Session:
    """A compiled model, loaded on a device. It runs in the thread that opened it.

    `device` is `software`, an index into `list_devices()`, or part of a renderer's name. Without it, GPUC_DEVICE
    decides, or else the first GPU is used.
    """

    def __init__(self, model: CompiledModel, device: str | None = None) -> None:
        if not isinstance(model, CompiledModel):
            raise TypeError(f"a Session takes the result of gpuc.load or gpuc.compile, not {type(model).__name__}")
        self.inputs, self.outputs = model.inputs, model.outputs
        self.device, opener = choose_device(device)
        check_requirements(model.manifest.requires, self.device)
        self._check_feeds = FeedChecker(self.inputs)
        self._output_names = [tensor.name for tensor in self.outputs]
        self._state_sizes = [state.size for state in model.manifest.states]
        self._states: list[np.ndarray] = []
        self._context = Context.join(opener)
        executor = Executor(self._context, self.device, model)
        self._executor: Executor | None = executor
        self._leave = weakref.finalize(self, self._context.leave, executor.delete)
        try:
            executor.load()
        except BaseException:
            self.close()
            raise

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """The outputs for these inputs, each by name. The arrays are the caller's own."""
        executor = self._executor
        if executor is None:
            raise GpucError("this session is closed")
        arrays, samples = self._check_feeds(feeds)
        self._context.activate()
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

    def close(self) -> None:
        """Frees the model's GPU memory. From another thread, that waits for its own to open or close a session."""
        self._executor = None
        self._leave()
        self._context.collect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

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
