"""Finds the first tensor on which an artifact and the CPU part, and says which source ops made it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuc import ir
from gpuc.artifact import Allocation, CompiledModel, Tensor
from gpuc.checks.samples import Sample
from gpuc.checks.source import Source
from gpuc.checks.stepper import Sighting, Stepper
from gpuc.runtime import Probe

_SHOWN_OPS = 24
_LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Divergence:
    source_op: str
    fused_with: list[str]
    """The ops since the last tensor that agreed. They store nothing to compare, so the fault may be in any of them."""
    program: int
    error: float
    limit: float
    input: str
    overflow: str = ""
    """Which tensor overflowed, if that was the cause."""

    def __str__(self) -> str:
        if self.overflow:
            return f"{self.overflow}, on {self.input}. Compile it at fp32"
        shown = ", ".join(map(repr, self.fused_with[:_SHOWN_OPS])) + ", ..." * (len(self.fused_with) > _SHOWN_OPS)
        return (
            f"{self.source_op!r} diverges first, by {self.error:.2g} (the limit is {self.limit:g}), "
            f"in program {self.program}, on {self.input}" + f". Fused before it: {shown}" * bool(shown)
        )


@dataclass(frozen=True)
class Layers:
    """`tolerance` is the user's for the outputs, which no single layer need beat."""

    model: CompiledModel
    source: Source
    samples: Sequence[Sample]
    device: str | None
    tolerance: float | None

    def compare(self, steer: bool) -> Divergence | list[float]:
        """The first divergence, or else each tensor's largest error. Unsteered, the outputs' tolerances apply."""
        errors: dict[ir.Tensor, float] = {}
        agreed: set[ir.Tensor] = set()
        overflow, current = "", None
        for sample, sighting in self._sightings(steer):
            if sample is not current:
                agreed, overflow, current = set(), "", sample
            overflow = overflow or _overflow(sighting)
            if sighting.want is None:
                continue
            twin, stored = self.source.twins[sighting.tensor], sighting.tensor
            own = self.source.tolerances[twin]
            limit = max(own.layer, self.tolerance or 0) if steer else self.tolerance or own.output
            got, want, scale = sighting.got, sighting.want, 1.0
            if isinstance(stored, Allocation) and stored.source:  # A NaN within is often masked out later.
                got, want, scale = got[~np.isnan(want)], want[~np.isnan(want)], stored.source.scale
            error = own.distance(got, want, twin.dtype, own.layer if steer else own.output, scale)
            if error > limit:
                *fused, last = self.source.ops_toward(twin, agreed) or [getattr(stored, "name", "")]
                return Divergence(last, fused, sighting.program, error, limit, sample.kind, overflow)
            errors[twin] = max(errors.get(twin, 0), error)
            agreed.add(twin)
        return list(errors.values())

    def ties_explain(self, wrong: Sequence[Tensor], got: Mapping[Tensor, np.ndarray]) -> bool:
        """Whether outputs that differ may do so rightly, given that every layer agrees.

        One step that rounds the other way can change all after it. But `got` must come from the programs that agreed.
        """
        jumps = all(self.source.tolerances[self.source.twins[tensor]].jumps for tensor in wrong)
        if self.tolerance is not None or not jumps:
            return False
        seen = [sighting for _, sighting in self._sightings(steer=False) if sighting.tensor in wrong]
        return all(
            np.array_equal(got[tensor], np.concatenate([each.got for each in seen if each.tensor == tensor]), True)
            for tensor in wrong
        )

    def _sightings(self, steer: bool) -> Iterator[tuple[Sample, Sighting]]:
        with Probe(self.model, self.device) as probe:
            stepper = Stepper(self.model, probe)
            for sample, answer in zip(self.samples, self.source.answers(self.samples, inner=True), strict=True):
                yield from ((sample, sighting) for sighting in stepper.run(sample.arrays, answer, steer))


def _overflow(sighting: Sighting) -> str:
    tensor, want = sighting.tensor, sighting.want
    if not isinstance(tensor, Allocation) or tensor.storage != "float16":
        return ""
    infinite = np.isinf(sighting.got) & (True if want is None else np.isfinite(want))
    if not infinite.any():
        return ""
    if want is None:
        return f"a tensor within {tensor.source_op!r} overflows fp16's {_LARGEST_HALF:,.0f}"
    reach = np.abs(want[infinite]).max()
    return f"the tensor of {tensor.source_op!r} overflows fp16's {_LARGEST_HALF:,.0f}: it reaches {reach:.3g}"
