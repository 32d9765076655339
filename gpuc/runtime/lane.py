"""The host's side of one run: the ties of its arrays to staged bytes, and the guards among those."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpuc.artifact import ALIGNMENT, CompiledModel, Manifest, Tensor
from gpuc.errors import InputError
from gpuc.runtime.host_ties import HostTie, tie_input
from gpuc.runtime.staging import Staging


class Lane:
    """For one number of samples, with every view of the staged bytes made beforehand."""

    def __init__(
        self,
        model: CompiledModel,
        samples: int,
        inward: Staging,
        fed: Sequence[Tensor],
        outward: Staging,
        returned: Sequence[Tensor],
        hurried: bool,
    ) -> None:
        manifest, self._inward, self._outward, self._hurried = model.manifest, inward, outward, hurried
        self.inputs = [_view(inward, manifest.inputs_size, samples, tensor) for tensor in fed]
        """Uploading one of these very arrays copies nothing, since NumPy skips an assignment to itself."""
        pairs = zip(fed, self.inputs, strict=True)
        self._ties = [tie_input(inward, *pair, hurried and len(fed) == 1) for pair in pairs]
        self._unsent = _span(inward, [tie.internal for tie in self._ties if not tie.sends_itself])
        views = [_view(outward, manifest.outputs_size, samples, tensor) for tensor in returned]
        self._outputs = [HostTie(outward, "write", *pair) for pair in zip(returned, views, strict=True)]
        self._guards = guard_words(manifest, samples, outward.bytes)
        self._wanted = _span(outward, views + [words for words, _ in self._guards])

    def upload(self, arrays: Sequence[np.ndarray]) -> None:
        for tie, array in zip(self._ties, arrays, strict=True):
            tie.set_external_object(array)
            tie.copy_from_external_object()
        if self._unsent:
            self._inward.send(*self._unsent, self._hurried)

    def fetch(self) -> None:
        if self._wanted:
            self._outward.fetch(*self._wanted)

    def results(self, guarded: bool = True) -> list[np.ndarray]:
        """Once the GPU has done `fetch`."""
        if self._wanted:
            self._outward.receive(*self._wanted)
        if guarded and self._guards:
            check_guards(self._guards)
        for tie in self._outputs:
            tie.copy_to_external_object()
        return [tie.take_external_object() for tie in self._outputs]


def guard_words(manifest: Manifest, samples: int, outputs: np.ndarray, start: int = 0) -> list[tuple[np.ndarray, str]]:
    """Each guard's word for each sample, and its message. `outputs` has that buffer's bytes from `start` on."""
    return [
        (np.ndarray(samples, np.int32, outputs, guard.offset - start, manifest.outputs_size), guard.message)
        for guard in manifest.guards
    ]


def check_guards(guards: Sequence[tuple[np.ndarray, str]]) -> None:
    for words, message in guards:
        if np.count_nonzero(words):
            raise InputError(message)


def _view(staging: Staging, stride: int, samples: int, tensor: Tensor) -> np.ndarray:
    """An axis of -1 is the samples'."""
    rows = staging.bytes[: samples * stride].reshape(samples, stride)
    shape = [samples if length < 0 else length for length in tensor.shape]
    return rows[:, tensor.offset : tensor.offset + tensor.stored_size].view(tensor.storage).reshape(shape)


def _span(staging: Staging, views: Sequence[np.ndarray]) -> tuple[int, int] | None:
    """In whole blocks, as a shader may load a little more than a tensor."""
    if not (bounds := [byte_bounds(view) for view in views if view.size]):
        return None
    base = staging.bytes.ctypes.data
    start, end = min(low for low, _ in bounds) - base, max(high for _, high in bounds) - base
    return start - start % ALIGNMENT, end + -end % ALIGNMENT
