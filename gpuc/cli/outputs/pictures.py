"""Turns an image-shaped output into a picture."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from gpuc.artifact import Tensor
from gpuc.cli.pixels import MODES, channel_axis
from gpuc.errors import InputError

_ROUNDING = 1e-3
"""How far a sigmoid or a softmax may stray from 0 to 1."""
_PALETTE = [0, 0, 0] + [round(255 * x) for n in range(255) for x in colorsys.hsv_to_rgb(n * 0.382 % 1, 0.75, 1)]
"""Black for class 0, and then hues that lie far apart."""


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    stretched: bool
    """Whether black and white are its own least and largest values."""


def picture_shape(shape: Sequence[int]) -> tuple[int, int, int] | None:
    """The height, width and channels of an output that can be drawn."""
    if (planes := _as_planes(np.broadcast_to(0, [abs(length) for length in shape]))) is None:
        return None
    height, width, channels = planes.shape
    return height, width, channels


def draw(array: np.ndarray, tensor: Tensor, span: Sequence[float] | None) -> Picture:
    """`span` has the values that become black and white."""
    if (values := _as_planes(tensor.real_values(array))) is None:
        raise InputError(f"output {tensor.name!r} has the shape {list(array.shape)}, which is not one image")
    channels = values.shape[-1]
    if channels not in MODES:
        return _classes(values.argmax(-1))
    if span is None and values.dtype == np.uint8:
        span = 0, 255
    if span is None and values.dtype.kind in "iu" and channels == 1 and 0 <= values.min() <= values.max() <= 255:
        return _classes(values[..., 0])
    finite = values[np.isfinite(values)].astype(np.float64)
    least, most = (finite.min(), finite.max()) if finite.size else (0, 0)
    stretched = span is None and not -_ROUNDING <= least <= most <= 1 + _ROUNDING
    low, high = span or ((least, most) if stretched else (0, 1))
    levels = np.nan_to_num(np.clip((values - np.float64(low)) * (255 / (high - low or 1)), 0, 255))
    pixels = np.rint(levels).astype(np.uint8)
    return Picture(Image.fromarray(pixels[..., 0] if channels == 1 else pixels), bool(stretched))


def _classes(indices: np.ndarray) -> Picture:
    """Each pixel's value is its class."""
    if indices.max() > 255:
        return Picture(Image.fromarray(indices.astype(np.uint16)), stretched=False)
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(_PALETTE)
    return Picture(image, stretched=False)


def _as_planes(array: np.ndarray) -> np.ndarray | None:
    """As [height, width, channels]. Other than 1, 3 or 4 channels are on the axis that is least like the middle one."""
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim < 3 or set(array.shape[:-3]) - {1} or not array.size:
        return None
    first, middle, last = array.shape[-3:]
    axis = channel_axis(array.shape) or (-3 if abs(np.log(first / middle)) > abs(np.log(last / middle)) else -1)
    planes = np.moveaxis(array.reshape(first, middle, last), axis, -1)
    return planes if min(planes.shape[:2]) > 1 else None
