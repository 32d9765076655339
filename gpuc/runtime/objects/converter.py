"""Moves a tensor from one object to another, changing its layout and element type on the GPU."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from gpuc.errors import InputError
from gpuc.runtime.context import Context
from gpuc.runtime.device import Device
from gpuc.runtime.gl import (
    GL,
    GL_ALL_BARRIER_BITS,
    GL_NEAREST,
    GL_SHADER_STORAGE_BUFFER,
    GL_TEXTURE_MAG_FILTER,
    GL_TEXTURE_MIN_FILTER,
    GL_WRITE_ONLY,
)
from gpuc.runtime.objects.buffer import Buffer
from gpuc.runtime.objects.definition import DTYPES, TensorObjectDef
from gpuc.runtime.objects.operands import Numbers, TensorObject, as_numbers, check_object, share_memory
from gpuc.runtime.objects.shader import ROW, THREADS, ConversionShader
from gpuc.runtime.objects.texture import FORMATS, Texture
from gpuc.runtime.resource import Resource
from gpuc.runtime.shaders import link_source

_MOST_SHARED = 64


class TensorObjectConverterBuilder:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.shared_converter = lru_cache(_MOST_SHARED)(partial(_make_converter, context))
        """As `make_converter`, for a caller that will not close it. Equal ones are linked once."""

    def is_supported(self, input_def: TensorObjectDef, output_def: TensorObjectDef) -> bool:
        return not _obstacle(self.context.device, input_def, output_def)

    def make_converter(
        self, input_def: TensorObjectDef, output_def: TensorObjectDef, scale: Numbers = 1, offset: Numbers = 0
    ) -> "TensorObjectConverter":
        """The output is the input times `scale` plus `offset`: one number each, or one for each output channel."""
        return _make_converter(self.context, input_def, output_def, scale, offset)


def _make_converter(
    context: Context, input_def: TensorObjectDef, output_def: TensorObjectDef, scale: Numbers, offset: Numbers
) -> "TensorObjectConverter":
    if obstacle := _obstacle(context.device, input_def, output_def):
        raise InputError(f"cannot convert {input_def} to {output_def}: {obstacle}")
    affine = [as_numbers(each, output_def.dimensions[3]) for each in (scale, offset)]
    return TensorObjectConverter(context, input_def, output_def, *affine)


def _obstacle(device: Device, input_def: TensorObjectDef, output_def: TensorObjectDef) -> str | None:
    most_bytes = min(device.limits.storage_block_bytes, 2**31 - 1) // 4 * 4
    for each in input_def, output_def:
        if each.dtype not in (types := FORMATS if each.kind == "texture" else DTYPES):
            return f"the element type must be one of {', '.join(types)}"
        if not all(each.dimensions):
            return "the tensor is empty"
        if each.kind != "texture" and each.nbytes > most_bytes:
            return f"a storage block holds {most_bytes:,} bytes on this device"
        if each.kind == "texture" and (each.layout == "BCHW" or each.shape[-1] > 4):
            return "a texture holds DHWC4, or BHWC with up to four channels"
        if each.kind == "texture" and max(each.texture_size) > device.texture_size:
            return f"a texture has up to {device.texture_size} texels a side on this device"
    (batch, *_, channels), (new_batch, *_, new_channels) = input_def.dimensions, output_def.dimensions
    image = (input_def.kind, input_def.layout, batch) == ("texture", "BHWC", new_batch)
    recoloured = channels == new_channels or (channels >= 3 and new_channels in (1, 3))
    if input_def.dimensions != output_def.dimensions and not (image and recoloured):
        return "the dimensions differ, and only a BHWC texture can be resized, lose its alpha, or turn grey"
    return None


class TensorObjectConverter(Resource):
    """Made by a builder. CPU memory crosses the bus as it is, and a shader does the rest."""

    def __init__(
        self,
        context: Context,
        input_def: TensorObjectDef,
        output_def: TensorObjectDef,
        scale: tuple[float, ...],
        offset: tuple[float, ...],
    ) -> None:
        super().__init__(context)
        self.input_def, self.output_def = input_def, output_def
        on_gpu = [replace(each, kind="buffer") if each.kind == "cpu" else each for each in (input_def, output_def)]
        shader = ConversionShader(on_gpu[0], on_gpu[1], scale, offset)
        groups = -(-shader.invocations // THREADS)
        self._grid = min(groups, ROW), -(-groups // ROW), 1
        with context as gl:
            self._program = link_source(gl, context.device, shader.source, self._cleanup)
            if input_def.kind == "texture":
                # A texture's own filter may want mipmaps that it lacks, and then every fetch gives black.
                self._sampler = gl.new("Samplers", self._cleanup)
                for parameter in GL_TEXTURE_MIN_FILTER, GL_TEXTURE_MAG_FILTER:
                    gl.SamplerParameteri(self._sampler, parameter, GL_NEAREST)

    def convert(self, input: TensorObject, output: TensorObject) -> None:
        """Waits for the GPU only if the output is CPU memory. Later GL commands see the result."""
        with self.context as gl:
            self.check_open()
            check_object(self.context, input, self.input_def, written=False)
            check_object(self.context, output, self.output_def, written=True)
            if share_memory(input, output):
                raise InputError("a converter's input and output must not overlap")
            source = Buffer(self.context, input) if isinstance(input, np.ndarray) else input
            result = Buffer(self.context, self.output_def) if isinstance(output, np.ndarray) else output
            self._dispatch(gl, source, result)
            gl.check("converting a tensor")
            if isinstance(output, np.ndarray) and isinstance(result, Buffer):
                output[...] = result.read().view(output.dtype).reshape(output.shape)

    def _dispatch(self, gl: GL, source: Buffer | Texture, result: Buffer | Texture) -> None:
        for binding, (each, definition) in enumerate([(source, self.input_def), (result, self.output_def)]):
            if isinstance(each, Buffer):
                size = definition.nbytes + -definition.nbytes % 4
                gl.BindBufferRange(GL_SHADER_STORAGE_BUFFER, binding, each.name, each.offset, size)
        if isinstance(source, Texture):
            gl.bind_texture(source.name)
            gl.BindSampler(0, self._sampler)
        if isinstance(result, Texture):
            gl.BindImageTexture(0, result.name, 0, False, 0, GL_WRITE_ONLY, FORMATS[result.dtype][1])
        gl.check("binding a tensor's objects")  # Or the shader would write whatever was bound before.
        gl.UseProgram(self._program)
        gl.MemoryBarrier(GL_ALL_BARRIER_BITS)
        gl.DispatchCompute(*self._grid)
        gl.MemoryBarrier(GL_ALL_BARRIER_BITS)
        if isinstance(source, Texture):
            gl.BindSampler(0, 0)  # It would override the filter of whatever the application samples next.
