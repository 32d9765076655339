"""Where each object of a model's programs lies: in the model's own buffers, or in one of the caller's."""

from collections.abc import Mapping

from gpuc.artifact import CompiledModel, Object, Range, Space
from gpuc.runtime.gl import GL_R32UI, GL_RG32UI, GL_RGBA32UI, GL_TEXTURE_BUFFER
from gpuc.runtime.objects import Buffer
from gpuc.runtime.resource import Resource

_FORMATS = {"uint": GL_R32UI, "uvec2": GL_RG32UI, "uvec4": GL_RGBA32UI}


class Places(Resource):
    """For one number of samples. It owns the buffer textures through which some artifacts read."""

    def __init__(
        self, model: CompiledModel, buffers: Mapping[Space, Buffer], samples: int, in_place: Mapping[Range, Buffer]
    ) -> None:
        super().__init__(buffers[Space.CONSTANTS].context)
        self._manifest, self._buffers, self._in_place, self.samples = model.manifest, buffers, in_place, samples
        self.textures: dict[Object, int] = {}
        for block in {block for program in model.programs for block in program.objects if block.texture}:
            with self.context as gl:
                self.textures[block] = gl.new("Textures", self._cleanup)
                gl.bind_buffer_texture(0, self.textures[block])
                place = self.locate(block.range, range(samples))
                gl.TexBufferRangeEXT(GL_TEXTURE_BUFFER, _FORMATS[block.element_type], *place)

    def locate(self, block: Range, samples: range) -> tuple[int, int, int]:
        """The GL buffer, the offset and the size of an object's range, for these samples."""
        size = self._manifest.for_samples(block, len(samples)).size
        skipped = samples.start * self._manifest.sample_strides[block.space]
        if own := self._in_place.get(block):
            reach = own.capacity if block.space == Space.INPUTS else own.size  # What follows an output is not its own.
            return own.name, own.offset + skipped, min(size, reach - skipped)
        return self._buffers[block.space].name, block.offset + skipped, size
