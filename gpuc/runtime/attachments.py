"""What it means to bind the caller's buffer or texture to one of a model's inputs or outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from gpuc.artifact import CompiledModel, Tensor
from gpuc.errors import InputError
from gpuc.runtime.objects import Buffer, TensorObjectDef, TensorTieDef, Texture
from gpuc.runtime.objects.definition import DTYPES
from gpuc.runtime.objects.operands import Numbers, as_numbers


@dataclass(frozen=True)
class Attachment:
    tensor: Tensor
    object: Buffer | Texture
    definition: TensorTieDef
    """The batch of a dynamic input is the object's own, and that of an output is whatever a run has."""

    @property
    def is_input(self) -> bool:
        return self.definition.access == "read"

    @property
    def samples(self) -> int:
        return self.definition.external.dimensions[0]

    def for_samples(self, samples: int, stride: int) -> TensorTieDef:
        """In a dynamic batch, whose samples lie `stride` bytes apart in the model's buffer."""
        internal, external = (
            _with_batch(each, samples) for each in (self.definition.internal, self.definition.external)
        )
        if samples > 1 and stride != internal.sample_bytes:
            internal = replace(internal, stride=stride)
        return replace(self.definition, internal=internal, external=external)


def unbound(model: CompiledModel, attachments: Sequence[Attachment]) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and the outputs that a run passes as arrays."""
    bound = {(each.is_input, each.tensor.name) for each in attachments}
    inputs = [tensor for tensor in model.inputs if (True, tensor.name) not in bound]
    return inputs, [tensor for tensor in model.outputs if (False, tensor.name) not in bound]


def attach(
    model: CompiledModel,
    tensor: Tensor,
    access: str,
    target: Buffer | Texture,
    definition: TensorObjectDef | str | None,
    scale: Numbers | None,
    offset: Numbers,
) -> Attachment:
    if not isinstance(target, Buffer | Texture):
        raise InputError(f"only a Buffer or a Texture can be bound, not {type(target).__name__}. Give arrays to run")
    readings, dynamic = _readings(model, tensor), model.options.dynamic_batch
    if not isinstance(definition, TensorObjectDef):
        definition = _usual(tensor, readings, access, target, definition)
        if dynamic and access == "read" and isinstance(target, Buffer):
            definition = _with_batch(definition, max(target.size // max(definition.sample_bytes, 1), 1))
    given = _with_batch(definition, 1).dimensions if dynamic else definition.dimensions
    resized = [each for each in readings if access == "read" and definition.kind == "texture" and _is_image(each)]
    internal = next((each for each in readings if each.dimensions == given), resized[0] if resized else None)
    if internal is None:
        raise InputError(f"{definition} does not have the dimensions of {tensor}")
    internal = _with_batch(internal, definition.dimensions[0]) if dynamic else internal
    affine = _affine(tensor, access, definition, internal.dimensions[3], scale, offset)
    return Attachment(tensor, target, TensorTieDef(tensor.name, access, internal, definition, *affine))


def _readings(model: CompiledModel, tensor: Tensor) -> list[TensorObjectDef]:
    """A shape does not say where its channels are. The likelier reading, by the source's format, comes first."""
    shape = (1, 1, 1, 1, *tensor.shape)
    b, first, second, third = shape[-4:] if len(tensor.shape) <= 4 else (1, prod(shape[:-2]), *shape[-2:])
    storage = "uint8" if tensor.storage == "bool" else tensor.storage
    last = TensorObjectDef((b, first, second, third), storage, "BHWC", "buffer")
    leading = TensorObjectDef((b, second, third, first), storage, "BCHW", "buffer")
    return [leading, last] if model.manifest.origin.format == "onnx" and len(tensor.shape) == 4 else [last, leading]


def _usual(
    tensor: Tensor, readings: list[TensorObjectDef], access: str, target: Buffer | Texture, dtype: str | None
) -> TensorObjectDef:
    if isinstance(target, Buffer):
        own = {"bool": "uint8"}.get(tensor.dtype, tensor.dtype if tensor.dtype in DTYPES else tensor.storage)
        return replace(readings[0], dtype=own if dtype is None else dtype)
    if not (images := list(filter(_is_image, readings))):
        raise InputError(f"{tensor} is not an image of up to four channels. Bind a buffer, or give a DHWC4 definition")
    own_form = target.definition if access == "read" else TensorObjectDef(images[0].dimensions, kind="texture")
    return replace(own_form, dtype=target.dtype if dtype is None else dtype)


def _affine(
    tensor: Tensor, access: str, external: TensorObjectDef, channels: int, scale: Numbers | None, offset: Numbers
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The caller's scale and offset are in real numbers, so a quantized tensor adds its own."""
    if scale is None and (external.kind, external.dtype) == ("texture", "uint8") and tensor.dtype.startswith("float"):
        usual = "scale=1/255 for 0 to 1, or scale=2/255 and offset=-1" if access == "read" else "scale=255 for 0 to 1"
        raise InputError(f"a model does not say how {tensor} relates to pixels of 0 to 255. Give {usual}")
    gain, shift = (np.array(as_numbers(each, channels)) for each in (1 if scale is None else scale, offset))
    real = scale is not None or shift.any() or external.dtype.startswith("float")
    if tensor.quantization and real:
        if len(tensor.quantization.scales) > 1:
            raise InputError(f"{tensor} has a scale for each channel. Bind it as {tensor.dtype}")
        step, zero = tensor.quantization.scales[0], tensor.quantization.zero_points[0]
        gain, shift = (
            (gain / step, shift / step + zero) if access == "read" else (gain * step, shift - gain * step * zero)
        )
    elif not real and (external.dtype, tensor.dtype) == ("uint8", "int8"):  # Pixels span an image model's whole type.
        shift = shift + (-128 if access == "read" else 128)
    return tuple(gain.tolist()), tuple(shift.tolist())


def _is_image(definition: TensorObjectDef) -> bool:
    return definition.dimensions[3] <= 4


def _with_batch(definition: TensorObjectDef, batch: int) -> TensorObjectDef:
    return replace(definition, dimensions=(batch, *definition.dimensions[1:]))
