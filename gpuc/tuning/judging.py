"""What counts as faster on a noisy host, and as the same answer."""

import numpy as np
from numpy.typing import ArrayLike

_LEAST_GAIN = 0.01


def challengers(times: ArrayLike) -> list[int]:
    """The columns that beat the first, the best first. Each row holds times that were taken back to back.

    Other work, and the GPU's own clock, can double every time for a while. So only ratios within a row count, and a
    challenger must win in more rows than chance allows: half, and two standard deviations.
    """
    seconds = np.maximum(times, 1e-9)
    ratios = seconds / seconds[:, :1]
    typical, wins = np.median(ratios, axis=0), np.mean(ratios < 1, axis=0)
    needed = min(0.5 + len(ratios) ** -0.5, 1)
    return [n for n in np.argsort(typical).tolist() if typical[n] < 1 - _LEAST_GAIN and wins[n] >= needed]


def agree(got: np.ndarray, want: np.ndarray, tolerance: float) -> bool:
    """Floats within `tolerance` of the largest value, since the order of a sum may differ. All else exactly."""
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    got, want = got.astype(np.float64), want.astype(np.float64)
    slack = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0)
    return bool(np.allclose(got, want, rtol=0, atol=slack, equal_nan=True))
