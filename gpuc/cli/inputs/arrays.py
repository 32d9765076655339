"""Fits an array, as somebody saved it, to the shape and element type that a model takes."""

from collections.abc import Sequence

import numpy as np

from gpuc.artifact import Tensor
from gpuc.cli.pixels import Scaling, channel_axis, scale_pixels
from gpuc.errors import InputError


def fit_array(array: np.ndarray, tensor: Tensor, scaling: Scaling | None) -> np.ndarray:
    """With a further first axis, along which are the model's runs."""
    stack = _stacked(array, tensor.shape)
    if stack is None and (axis := _image_axis(tensor)) and array.ndim >= 3:
        stack = _stacked(np.moveaxis(array, -3 if axis == -1 else -1, axis), tensor.shape)
    if stack is None:
        wanted = f"{tensor.dtype} {list(tensor.shape)}"
        raise InputError(f"input {tensor.name!r} must be {wanted}, but is {array.dtype} {list(array.shape)}")
    if is_pixels(array, tensor) and (scaling or np.issubdtype(tensor.dtype, np.floating)):
        return scale_pixels(stack, _image_axis(tensor) or -1, tensor, scaling)
    return stack if stack.dtype == tensor.dtype else _cast(stack, tensor)


def is_pixels(array: np.ndarray, tensor: Tensor) -> bool:
    return array.dtype == np.uint8 and _image_axis(tensor) is not None


def _image_axis(tensor: Tensor) -> int | None:
    """With fewer axes, a batch of one would pass for a grey channel."""
    return channel_axis(tensor.shape) if len(tensor.shape) > 3 or tensor.shape[:1] == (3,) else None


def _stacked(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """Axes of length one may come and go, since they change no element's place."""
    single = tuple(map(abs, shape))
    if _squeezed(array.shape) == _squeezed(single):
        return array.reshape(1, *single)
    if array.ndim >= len(shape) > 0 and single[0] == 1 and _squeezed(array.shape[1:]) == _squeezed(single):
        if shape[0] < 0:
            return array.reshape(1, len(array), *shape[1:])
        if len(array) and len(shape) > 1:
            return array.reshape(len(array), *shape)
    return None


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]


def _cast(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """A float may round to the nearest of a shorter type. No other value may change."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"it holds {array.dtype}, and the model takes {tensor}")
    if (steps := tensor.quantization) and (array.dtype.kind == "f" or array.dtype.itemsize == 1):
        raise InputError(
            f"it holds {array.dtype}, and input {tensor} is quantized. Save it as {tensor.dtype}, where a real value x "
            f"is round(x / {steps.scales[0]:.6g}) + {steps.zero_points[0]}"
        )
    with np.errstate(all="ignore"):
        cast = array.astype(tensor.dtype)
        if array.dtype.kind == cast.dtype.kind == "f":
            changed = np.isinf(cast) != np.isinf(array)
        else:  # One comparison alone would miss a wrapped integer, or one that is too long for a float.
            changed = (cast != array) | (cast.astype(array.dtype) != array)
    if changed.any():
        raise InputError(
            f"it holds the {array.dtype} value {array[changed][0]}, which input {tensor} cannot hold. "
            f"Convert the array to {tensor.dtype} as you see fit"
        )
    return cast
