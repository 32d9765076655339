"""2-D textures that hold tensors."""

import ctypes
from typing import Self

from gpuc.errors import InputError
from gpuc.runtime.context import Context
from gpuc.runtime.gl import (
    GL,
    GL_LINEAR,
    GL_TEXTURE_2D,
    GL_TEXTURE_HEIGHT,
    GL_TEXTURE_IMMUTABLE_FORMAT,
    GL_TEXTURE_INTERNAL_FORMAT,
    GL_TEXTURE_MIN_FILTER,
    GL_TEXTURE_WIDTH,
)
from gpuc.runtime.objects.definition import TensorObjectDef
from gpuc.runtime.resource import Resource

FORMATS = {"uint8": ("rgba8", 0x8058), "float16": ("rgba16f", 0x881A), "float32": ("rgba32f", 0x8814)}
"""Each element type's format, in GLSL and in GL."""
_ONLY_READ = {0x1908: 4, 0x8051: 3, 0x1907: 3}
"""The channels of the other 8-bit formats that frames come in: unsized RGBA, RGB8 and unsized RGB."""


class Texture(Resource):
    """Level 0 of the GL texture `name`. It deletes that texture only if it made it."""

    name: int
    width: int
    height: int
    dtype: str
    channels: int
    writable: bool
    """Shaders can write only an RGBA texture that glTexStorage2D made."""

    def __init__(self, context: Context, width: int, height: int, dtype: str = "uint8") -> None:
        """A new RGBA texture, with linear filtering."""
        super().__init__(context)
        largest = context.device.texture_size
        if dtype not in FORMATS or not (0 < width <= largest and 0 < height <= largest):
            types = ", ".join(FORMATS)
            raise InputError(f"a texture is 1 to {largest} texels a side, of {types}, not {width}x{height} of {dtype}")
        self.owned = True
        with context as gl:
            name = gl.new("Textures", self._cleanup)
            gl.bind_texture(name)
            gl.TexStorage2D(GL_TEXTURE_2D, 1, FORMATS[dtype][1], width, height)
            gl.TexParameteri(GL_TEXTURE_2D, GL_TEXTURE_MIN_FILTER, GL_LINEAR)
            gl.check(f"making a texture of {width}x{height}")
            self._describe(gl, name)

    @classmethod
    def borrow(cls, context: Context, name: int) -> Self:
        """The application's texture, with the size and format that it has now."""
        self = cls.__new__(cls)
        Resource.__init__(self, context)
        self.name, self.owned = int(name), False
        self.check_open()
        return self

    @property
    def definition(self) -> TensorObjectDef:
        """As one image."""
        return TensorObjectDef((1, self.height, self.width, self.channels), self.dtype, kind="texture")

    def check_open(self) -> None:
        """The application may have deleted a borrowed one, or given it another image."""
        super().check_open()
        if not self.owned:
            with self.context as gl:
                if exists := gl.IsTexture(self.name):
                    gl.bind_texture(self.name)
                if not exists or gl.GetError():
                    raise InputError(f"{self.name} is not a 2-D texture of this context")
                self._describe(gl, self.name)

    def check_holds(self, definition: TensorObjectDef, written: bool) -> None:
        channels, (width, height) = definition.shape[-1], definition.texture_size
        if (self.width, self.height, self.dtype) != (width, height, definition.dtype) or self.channels < channels:
            own = f"{self.width}x{self.height} with {self.channels} channels of {self.dtype}"
            raise InputError(f"the texture is {own}, and {definition} takes {width}x{height}")
        if written and not self.writable:
            raise InputError("shaders cannot write this texture. Make it with glTexStorage2D, in an RGBA format")

    def _describe(self, gl: GL, name: int) -> None:
        def level(parameter: int) -> int:
            gl.GetTexLevelParameteriv(GL_TEXTURE_2D, 0, parameter, ctypes.byref(value := ctypes.c_int()))
            return value.value

        self.name, self.width, self.height = name, level(GL_TEXTURE_WIDTH), level(GL_TEXTURE_HEIGHT)
        stored, rgba = level(GL_TEXTURE_INTERNAL_FORMAT), {code: dtype for dtype, (_, code) in FORMATS.items()}
        if not self.width or not (stored in rgba or stored in _ONLY_READ):
            raise InputError(f"texture {name} has no image in RGBA8, RGB8, RGBA16F or RGBA32F")
        gl.GetTexParameteriv(GL_TEXTURE_2D, GL_TEXTURE_IMMUTABLE_FORMAT, ctypes.byref(immutable := ctypes.c_int()))
        self.dtype, self.channels = rgba.get(stored, "uint8"), _ONLY_READ.get(stored, 4)
        self.writable = bool(immutable.value) and stored in rgba
