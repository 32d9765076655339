"""Turns a picture into the tensor that a model takes."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gpuc.artifact import Tensor
from gpuc.cli.pixels import MODES, Scaling, channel_axis, scale_pixels
from gpuc.errors import InputError


def open_image(file: BinaryIO, path: Path) -> Image.Image:
    """Upright, and with 8 bits a channel."""
    try:
        image: Image.Image = Image.open(file)
        ImageOps.exif_transpose(image, in_place=True)
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not a .npy file, a .npz file or an image, such as a JPEG or PNG") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):  # Pillow would clip these.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise InputError(f"{path} has 32-bit pixels, of no known range. Save it with 8 or 16 bits, or as a .npy file")
    return image.convert("RGBA") if "transparency" in image.info else image


def fit_image(image: Image.Image, tensor: Tensor, scaling: Scaling | None) -> np.ndarray:
    """Stretched to the tensor's size, and in its layout and element type."""
    shape = [abs(length) for length in tensor.shape]  # One image is a dynamic batch of one.
    if (axis := channel_axis(shape)) is None:
        raise InputError(
            f"input {tensor} does not hold one NHWC or NCHW image of 1, 3 or 4 channels. Give it a .npy file"
        )
    height, width = shape[-3:-1] if axis == -1 else shape[-2:]
    resized = image.convert(MODES[shape[axis]]).resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.moveaxis(np.asarray(resized).reshape(height, width, -1), -1, axis)
    return scale_pixels(pixels, axis, tensor, scaling).reshape(shape)
