"""Turns a picture into the tensor that a model takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import click
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gpuc.artifact import Tensor
from gpuc.errors import InputError

_MODES = {3: "RGB", 1: "L", 4: "RGBA"}  # By the number of channels, the likeliest first.

Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Scaling:
    """Maps pixels onto `low` to `high`, then subtracts `mean` and divides by `std`."""

    low: float
    high: float
    mean: Numbers
    std: Numbers

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        channels = pixels.shape[-1]
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            raise InputError(f"--mean and --std take one number, or one for each of the input's {channels} channels")
        return (self.low + pixels * ((self.high - self.low) / 255) - self.mean) / self.std


def parse_scaling(pixel_range: Numbers | None, mean: Numbers | None, std: Numbers | None) -> Scaling | None:
    if not (pixel_range or mean or std):
        return None
    if pixel_range and len(pixel_range) != 2:
        raise click.UsageError("--range takes two numbers, such as --range -1,1")
    if std and not all(std):
        raise click.UsageError("--std cannot be 0")
    if not pixel_range and max((*(mean or ()), *(std or ()))) > 1:
        raise click.UsageError("--mean and --std apply to pixels of 0 to 1. For pixels of 0 to 255, add --range 0,255")
    low, high = pixel_range or (0, 1)
    return Scaling(low, high, mean or (0,), std or (1,))


def read_image(file: BinaryIO, path: Path, tensor: Tensor, scaling: Scaling | None) -> np.ndarray:
    """The picture upright, stretched to the tensor's size, and in its layout and element type."""
    try:
        image = ImageOps.exif_transpose(Image.open(file))
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not a .npy file, a .npz file or an image") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error
    if image.mode.startswith("I;16"):  # Pillow would clip these to 8 bits, where they need scaling.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))

    shape = [abs(length) for length in tensor.shape]  # One image is a dynamic batch of one.
    axis = _channel_axis(shape, tensor)
    height, width = shape[-3:-1] if axis == -1 else shape[-2:]
    image = image.convert(_MODES[shape[axis]]).resize((width, height), Image.Resampling.BILINEAR)
    values = _to_element_type(np.asarray(image).reshape(height, width, -1), tensor, scaling)
    return np.moveaxis(values, -1, axis).reshape(shape)


def _channel_axis(shape: list[int], tensor: Tensor) -> int:
    if len(shape) >= 3 and set(shape[:-3]) <= {1} and all(shape):
        for channels in _MODES:
            for axis in -1, -3:
                if shape[axis] == channels:
                    return axis
    raise InputError(f"input {tensor} does not hold one NHWC or NCHW image of 1, 3 or 4 channels. Give it a .npy file")


def _to_element_type(pixels: np.ndarray, tensor: Tensor, scaling: Scaling | None) -> np.ndarray:
    if not np.issubdtype(tensor.dtype, np.integer):
        if not scaling:
            raise InputError(
                f"input {tensor} takes scaled pixels, and a model does not say how they are scaled. Add what it was "
                "trained with: --range LO,HI (often 0,1 or -1,1), or --mean and --std (for PyTorch's ImageNet models, "
                "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225)"
            )
        return scaling.apply(pixels).astype(tensor.dtype)
    if not scaling:  # An image model's 8-bit input spans its whole type.
        return (pixels.astype(int) - (128 if tensor.dtype == "int8" else 0)).astype(tensor.dtype)
    values, limits = scaling.apply(pixels), np.iinfo(tensor.dtype)
    if tensor.quantization:
        values = values / tensor.quantization.scales + tensor.quantization.zero_points
    return np.clip(np.rint(values), limits.min, limits.max).astype(tensor.dtype)
