"""How a tensor holds an image: where its channels are, and what its pixels become."""

from collections.abc import Sequence
from dataclasses import dataclass

import click
import numpy as np

from gpuc.artifact import Tensor
from gpuc.errors import InputError

MODES = {3: "RGB", 1: "L", 4: "RGBA"}
"""By the number of channels, the likeliest first."""

Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Scaling:
    """Maps pixels onto `low` to `high`, then subtracts `mean` and divides by `std`."""

    low: float
    high: float
    mean: Numbers
    std: Numbers

    def of_each_level(self, channels: int) -> np.ndarray:
        """As [256, channels]."""
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            raise InputError(f"--mean and --std take one number, or one for each of the input's {channels} channels")
        return (np.linspace([self.low] * channels, self.high, 256) - self.mean) / self.std


def parse_scaling(pixel_range: Numbers | None, mean: Numbers | None, std: Numbers | None) -> Scaling | None:
    if not (pixel_range or mean or std):
        return None
    if std and not all(std):
        raise click.UsageError("--std cannot be 0")
    if not pixel_range and max((*(mean or ()), *(std or ()))) > 1:
        raise click.UsageError("--mean and --std apply to pixels of 0 to 1. For pixels of 0 to 255, add --range 0,255")
    low, high = pixel_range or (0, 1)
    return Scaling(low, high, mean or (0,), std or (1,))


def channel_axis(shape: Sequence[int]) -> int | None:
    """-1 if the shape is that of one NHWC image, and -3 if of one NCHW image. -1 is a length of one."""
    lengths = [abs(length) for length in shape]
    if len(lengths) < 3 or set(lengths[:-3]) - {1} or not all(lengths):
        return None
    return next((axis for channels in MODES for axis in (-1, -3) if lengths[axis] == channels), None)


def scale_pixels(pixels: np.ndarray, axis: int, tensor: Tensor, scaling: Scaling | None) -> np.ndarray:
    """From uint8 to the tensor's element type. `axis` has the channels."""
    levels = _levels(pixels.shape[axis], tensor, scaling).astype(tensor.dtype)
    planes = np.moveaxis(pixels, axis, 0)
    return np.stack([own.take(plane) for own, plane in zip(levels.T, planes, strict=True)], axis)


def _levels(channels: int, tensor: Tensor, scaling: Scaling | None) -> np.ndarray:
    if not np.issubdtype(tensor.dtype, np.integer):
        if not scaling:
            raise InputError(
                f"input {tensor} takes scaled pixels, and a model does not say how they are scaled. Add what it was "
                "trained with: --range LO,HI (often 0,1 or -1,1), or --mean and --std (for PyTorch's ImageNet models, "
                "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225)"
            )
        return scaling.of_each_level(channels)
    if not scaling:  # An image model's 8-bit input spans its whole type.
        return np.arange(256)[:, None].repeat(channels, 1) - (128 if tensor.dtype == "int8" else 0)
    values, limits = scaling.of_each_level(channels), np.iinfo(tensor.dtype)
    if tensor.quantization:
        values = values / tensor.quantization.scales + tensor.quantization.zero_points
    return np.clip(np.rint(values), limits.min, limits.max)
