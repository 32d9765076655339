"""Runs an artifact as its users do, and measures its outputs against the CPU's."""

from collections.abc import Iterable, Sequence

import numpy as np

from gpuc.artifact import CompiledModel, Tensor
from gpuc.checks.samples import Sample
from gpuc.checks.source import Source
from gpuc.runtime import Session

Outputs = dict[Tensor, np.ndarray]
"""Each output's values for all the samples, in a row."""


class Expectation:
    """The CPU's outputs for some samples. `tolerance` replaces each output's own."""

    def __init__(
        self, model: CompiledModel, source: Source, samples: Sequence[Sample], tolerance: float | None
    ) -> None:
        self.samples = samples
        self._tolerances = {tensor: source.tolerances[source.twins[tensor]] for tensor in model.manifest.outputs}
        self._want = joined(model, (answer.outputs for answer in source.answers(samples)))
        self.limits = {t: own.output if tolerance is None else tolerance for t, own in self._tolerances.items()}
        zeros = self.errors({tensor: _zeros(tensor, len(samples)) for tensor in self.limits})
        self.silent = [tensor for tensor, limit in self.limits.items() if zeros[tensor] <= limit]
        """The outputs for which zeros would pass."""

    @property
    def inconclusive(self) -> bool:
        return len(self.silent) == len(self.limits)

    def errors(self, got: Outputs) -> dict[Tensor, float]:
        pairs = self._tolerances.items()
        return {t: own.distance(got[t], self._want[t], np.dtype(t.dtype), own.output) for t, own in pairs}


def run_samples(model: CompiledModel, samples: Sequence[Sample], device: str | None) -> Outputs:
    """As one batch, if they can be. A model with state takes them in turn, as the CPU does."""
    runs = [sample.arrays for sample in samples]
    if model.options.dynamic_batch and model.inputs and not model.manifest.states:
        runs = [[np.concatenate(parts) for parts in zip(*runs, strict=True)]]
    with Session(model, device) as session:
        results = (session.run({t.name: x for t, x in zip(model.inputs, arrays, strict=True)}) for arrays in runs)
        return joined(model, ([result[tensor.name] for tensor in model.outputs] for result in results))


def joined(model: CompiledModel, runs: Iterable[Sequence[np.ndarray]]) -> Outputs:
    parts = zip(*runs, strict=True)
    return {tensor: np.concatenate(arrays, None) for tensor, arrays in zip(model.manifest.outputs, parts, strict=True)}


def _zeros(tensor: Tensor, samples: int) -> np.ndarray:
    zero_points = tensor.quantization.zero_points if tensor.quantization else (0,)
    axes = len(tensor.shape) - 1 - tensor.quantization.axis if tensor.quantization and len(zero_points) > 1 else 0
    return np.broadcast_to(np.reshape(zero_points, (-1,) + (1,) * axes), (samples, *tensor.shape)).ravel()
