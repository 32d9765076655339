"""Tensors as applications hold them, in CPU memory, storage buffers and textures, and the ways between those."""

from gpuc.runtime.objects.buffer import Buffer
from gpuc.runtime.objects.converter import TensorObjectConverter, TensorObjectConverterBuilder
from gpuc.runtime.objects.definition import TensorObjectDef
from gpuc.runtime.objects.operands import TensorObject
from gpuc.runtime.objects.texture import Texture
from gpuc.runtime.objects.tie import TensorTie, TensorTieDef

__all__ = [
    "Buffer",
    "TensorObject",
    "TensorObjectConverter",
    "TensorObjectConverterBuilder",
    "TensorObjectDef",
    "TensorTie",
    "TensorTieDef",
    "Texture",
]
