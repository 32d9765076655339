"""The buffer textures through which some artifacts read their buffers."""

import ctypes
from collections.abc import Mapping
from contextlib import ExitStack

from gpuc.artifact import CompiledModel, Object, Space
from gpuc.runtime.gl import GL, GL_R32UI, GL_RG32UI, GL_RGBA32UI, GL_TEXTURE_BUFFER

_FORMATS = {"uint": GL_R32UI, "uvec2": GL_RG32UI, "uvec4": GL_RGBA32UI}


def make_textures(
    gl: GL, model: CompiledModel, buffers: Mapping[Space, int], samples: int, cleanup: ExitStack
) -> dict[Object, int]:
    """A texture for each object that is one, large enough for up to so many samples."""
    textures = {}
    for block in {block for program in model.programs for block in program.objects if block.texture}:
        name, place = ctypes.c_uint(), model.manifest.for_samples(block.range, samples)
        gl.GenTextures(1, ctypes.byref(name))
        cleanup.callback(gl.DeleteTextures, 1, ctypes.byref(name))
        gl.BindTexture(GL_TEXTURE_BUFFER, name)
        gl.TexBufferRangeEXT(
            GL_TEXTURE_BUFFER, _FORMATS[block.element_type], buffers[place.space], place.offset, place.size
        )
        textures[block] = name.value
    return textures
