"""Resize and Upsample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.frontend.constants import as_list
from gpuc.frontend.onnx.operands import along, choose, ints, known
from gpuc.ir import Tensor
from gpuc.ops.math import clip
from gpuc.ops.resize import Taps, linear_taps, positions, resample


@dataclass(frozen=True)
class _Axis:
    old: int
    new: int
    scale: float
    start: float = 0
    end: float = 1

    def coordinates(self, mode: str, dtype: type[np.floating]) -> np.ndarray:
        """Where in the input each output lies, worked out in `dtype`."""
        i, scale, last = positions(self.new).astype(dtype), dtype(self.scale), self.old - 1
        start, end, centered = dtype(self.start), dtype(self.end), (i + 0.5) / scale - 0.5
        spread = i * (end - start) * last / max(self.new - 1, 1)
        formulas = {
            "half_pixel": centered,
            "half_pixel_symmetric": centered + self.old / 2 * (1 - self.new / (scale * self.old)),
            "pytorch_half_pixel": centered if self.new > 1 else i,
            "align_corners": i * last / max(self.new - 1, 1),
            "asymmetric": i / scale,
            "tf_half_pixel_for_nn": (i + 0.5) / scale,
            "tf_crop_and_resize": start * last + spread if self.new > 1 else i + (start + end) * last / 2,
        }
        return choose("coordinate_transformation_mode", mode, formulas)


_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def cubic_weights(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys' kernel for distances up to 1, and from 1 to 2, on arrays or tensors."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * a


def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transform, cropping = coordinate_transformation_mode, coordinate_transformation_mode == "tf_crop_and_resize"
    axes = [ir.normalize_axis(axis, x.rank) for axis in axes or range(x.rank)]
    lengths = _lengths([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    regions = np.reshape(as_list(known(roi)), (2, -1)).T.tolist() if cropping and roi is not None else [()] * len(axes)
    resized = {axis: _Axis(*n, *region) for axis, n, region in zip(axes, lengths, regions, strict=True)}

    def taps(axis: _Axis) -> Taps:
        if axis.scale == 1 and not cropping:
            return Taps(positions(axis.new))
        if mode == "nearest":
            # float32, as in ONNX Runtime: its rounding decides which side of a boundary an output falls on.
            return _nearest(choose("nearest_mode", nearest_mode, _ROUNDINGS)(axis.coordinates(transform, np.float32)))
        at, stretch = axis.coordinates(transform, np.float64), min(axis.scale, 1) if antialias else 1
        radius = choose("mode", mode, {"linear": 1, "cubic": 2})
        if radius == 1 and stretch == 1:
            return linear_taps(at)
        return _filtered(at, radius, stretch, cubic_coeff_a, axis.old if exclude_outside else None)

    y = _resampled(x, {n: taps(axis) for n, axis in resized.items()})
    for n, axis in resized.items() if cropping else ():
        at = axis.coordinates(transform, np.float32)
        if (outside := (at < 0) | (at > axis.old - 1)).any():
            y = ir.apply("where", along(ir.constant(outside), n, y.rank), extrapolation_value, y)
    return y


def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    """Also opset 10's Resize."""
    nearest = choose("mode", mode, {"nearest": True, "linear": False, "bilinear": False})

    def taps(axis: _Axis) -> Taps:
        if nearest:
            return _nearest((np.ceil if axis.scale < 1 else np.floor)(axis.coordinates("asymmetric", np.float32)))
        return linear_taps(axis.coordinates("asymmetric", np.float64))

    return _resampled(x, {n: taps(_Axis(*lengths)) for n, lengths in enumerate(_lengths(x.shape, scales))})


def _lengths(
    old: Sequence[int], scales: Tensor | Sequence[float] | None, sizes: Tensor | None = None, policy: str = "stretch"
) -> list[tuple[int, int, float]]:
    """Each axis's old length, new length and scale."""
    if new := ints(sizes):
        factors = [n / max(m, 1) for n, m in zip(new, old, strict=False)]
        if pick := choose("keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}):
            factors = [pick(factors)] * len(factors)
            new = [int(n * factors[0] + 0.5) for n in old]
    else:
        factors = [] if scales is None else as_list(known(scales))
        new = [int(np.float32(n) * np.float32(factor)) for n, factor in zip(old, factors, strict=False)]
    if len(factors) != len(old) or min(factors) <= 0:
        raise ModelError(f"it needs {len(old)} positive scales or sizes")
    return list(zip(old, new, factors, strict=True))


def _nearest(rounded: np.ndarray) -> Taps:
    return Taps(rounded.astype(np.int64))


def _filtered(at: np.ndarray, radius: int, stretch: float, a: float, extent: int | None) -> Taps:
    """A tent or cubic filter, widened by `1 / stretch`. With an `extent`, taps outside it weigh nothing."""
    reach = ceil(radius / stretch)
    ir.reserve(len(at), 2 * reach, 4)
    first = np.floor(at + 1e-9).astype(np.int64) - reach + 1
    places = first[:, None] + np.arange(2 * reach)
    distance = np.minimum(abs(places - at[:, None]) * stretch, radius)
    weights = 1 - distance if radius == 1 else np.where(distance <= 1, *cubic_weights(distance, a))
    if extent is not None:
        weights *= (places >= 0) & (places < extent)
    total = weights.sum(axis=1, keepdims=True)
    return Taps(first, weights / np.where(total, total, 1))


def _resampled(x: Tensor, taps: dict[int, Taps]) -> Tensor:
    if x.dtype == np.float32 or all(t.weights is None for t in taps.values()):
        return resample(x, taps)
    y = resample(ir.cast(x, np.float32), taps)
    if x.dtype.kind != "f":
        y = clip(ir.apply("round", y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return ir.cast(y, x.dtype, keep_precision=True)
