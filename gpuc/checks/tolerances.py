"""How far a right tensor may be from the CPU's, and how that distance is measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuc import ir
from gpuc.ir.pointwise import POINTWISE

_JUMPS = {"round", "floor", "ceil", "trunc", "sign", "floor_div", "mod", "fmod", "to_int", "to_bool"}
_HUGE = float(np.finfo(np.float32).max)


@dataclass(frozen=True, order=True)
class Tolerance:
    layer: float
    """For what is computed from the CPU's own inner tensors."""
    output: float
    """For what is computed from the inputs, with every layer's error."""
    slack: float
    """An absolute error that does not count: a CPU's sigmoid is no better, and a GPU may flush halves as small."""
    jumps: bool = False
    """Whether quantization or a choice comes first, where the last bit of a near tie moves the result a whole step."""

    def distance(self, got: np.ndarray, want: np.ndarray, dtype: np.dtype, limit: float, scale: float = 1) -> float:
        """The root mean square of the error, as a share of that of `want`. Both are values of `dtype` times `scale`.

        The share is of a little more, such that it passes `limit` just where the error does beyond the slack.
        Quantized values may be off by one step. Other integers name things, so there it is the share that differ.
        """
        if not want.size:
            return 0
        # A runtime may mask with the largest float where the specification has an infinity.
        got, want = (np.where(np.abs(x) >= _HUGE, np.copysign(np.inf, x), x) for x in map(np.float64, (got, want)))
        quantized = self.jumps and dtype.kind in "iu" and dtype.itemsize <= 2
        with np.errstate(all="ignore"):
            gaps = np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, np.abs(got - want))
            if quantized:
                gaps, want = np.maximum(gaps - 1.01 * abs(scale), 0), want - want.mean()
            elif dtype.kind != "f":
                return float(np.mean(~(gaps <= 0.5 * abs(scale))))
            error, size = (np.sqrt(np.mean(np.square(x))) for x in (gaps, np.where(np.isfinite(want), want, 0)))
        return np.inf if np.isnan(error) else float(error / (size + self.slack / limit))


SINGLE = Tolerance(1e-4, 2e-3, 1e-6)
HALF = Tolerance(2e-2, 1e-1, 1e-4)
STEPS = Tolerance(2e-2, 1e-1, 1e-4, jumps=True)


def tolerances(tensors: Sequence[ir.Tensor], fp16: bool) -> dict[ir.Tensor, Tolerance]:
    """For these and their ancestors: that of the coarsest rounding on which each depends."""
    found: dict[ir.Tensor, Tolerance] = {}
    for x in ir.ancestors(tensors):
        if x.static:  # A CPU may round what it multiplies by 8-bit weights to 8 bits as well.
            own = HALF if x.dtype.itemsize == 1 and x.dtype.kind != "b" and x.rank > 1 else SINGLE
        else:
            own = STEPS if _jumps(x) else HALF if fp16 or x.dtype == np.float16 else SINGLE
        found[x] = max([own, *(found[y] for y in x.inputs)])
    return found


def _jumps(x: ir.Tensor) -> bool:
    if not isinstance(x.op, ir.Map):
        return False
    first = x.inputs[0]
    if x.op.function in _JUMPS:
        return first.dtype.kind == "f"
    if x.op.function == "copy" and x.dtype.kind in "iu" and x.dtype.itemsize <= 2 < first.dtype.itemsize:
        return True
    compares = isinstance(first.op, ir.Map) and POINTWISE[first.op.function].predicate
    # A comparison that only picks between floats mostly joins two pieces of one curve, as in a PReLU.
    return compares and first.inputs[0].dtype.kind == "f" and not (x.op.function == "where" and x.dtype.kind == "f")
