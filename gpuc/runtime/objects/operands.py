"""What converters and ties are given: the object that holds a tensor, and a scale or an offset."""

from collections.abc import Sequence

import numpy as np

from gpuc.errors import InputError
from gpuc.runtime.context import Context
from gpuc.runtime.objects.buffer import Buffer
from gpuc.runtime.objects.definition import TensorObjectDef
from gpuc.runtime.objects.texture import Texture

TensorObject = np.ndarray | Buffer | Texture
Numbers = float | Sequence[float]

_CLASSES = {"cpu": np.ndarray, "buffer": Buffer, "texture": Texture}
_MOST_CHANNEL_NUMBERS = 64


def check_object(context: Context, tensor: object, definition: TensorObjectDef, written: bool) -> None:
    if not isinstance(tensor, kind := _CLASSES[definition.kind]):
        raise InputError(f"{definition} needs an object of the class {kind.__name__}, not {type(tensor).__name__}")
    if isinstance(tensor, np.ndarray):
        if _squeezed(tensor.shape) != _squeezed(definition.shape) or tensor.dtype != definition.dtype:
            raise InputError(f"the array is {tensor.dtype} {list(tensor.shape)}, and not {definition}")
        if written and not tensor.flags.writeable:
            raise InputError("the array is read-only")
    elif isinstance(tensor, Buffer | Texture):
        if tensor.context != context:
            raise InputError(f"the {definition.kind} belongs to another context")
        tensor.check_open()
        tensor.check_holds(definition, written)


def share_memory(a: TensorObject, b: TensorObject) -> bool:
    """On the GPU."""
    if isinstance(a, Buffer) and isinstance(b, Buffer):
        return a.overlaps(b)
    return isinstance(a, Texture) and isinstance(b, Texture) and a.name == b.name


def as_numbers(given: Numbers, channels: int) -> tuple[float, ...]:
    try:
        with np.errstate(over="ignore"):
            numbers = np.array(given, np.float32).ravel()
    except (TypeError, ValueError):
        numbers = np.empty(0, np.float32)
    if len(numbers) not in (1, channels) or len(numbers) > _MOST_CHANNEL_NUMBERS:
        raise InputError(
            f"a scale or an offset is one number, or one for each of up to {_MOST_CHANNEL_NUMBERS} channels, "
            f"not {given!r:.60}"
        )
    if not np.isfinite(numbers).all():
        raise InputError(f"a scale or an offset must be finite, not {given!r:.60}")
    return tuple(numbers.tolist())


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]
