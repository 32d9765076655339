"""Ties the caller's buffers and textures to a model's, and finds those that its shaders can use in place."""

from collections.abc import Mapping, Sequence

from gpuc.artifact import CompiledModel, Range, Space
from gpuc.runtime.attachments import Attachment
from gpuc.runtime.objects import Buffer, TensorObjectConverterBuilder, TensorTie, TensorTieDef
from gpuc.runtime.objects.operands import share_memory


def wire(
    model: CompiledModel,
    buffers: Mapping[Space, Buffer],
    samples: int,
    attachments: Sequence[Attachment],
    builder: TensorObjectConverterBuilder,
) -> tuple[list[TensorTie], dict[Range, Buffer]]:
    """A tie for each attachment, and the caller's buffer for each object's range that it stands in for."""
    ties: list[TensorTie] = []
    in_place: dict[Range, Buffer] = {}
    sources = [attachment.object for attachment in attachments if attachment.is_input]
    for attachment in attachments:
        space = Space.INPUTS if attachment.is_input else Space.OUTPUTS
        stride = model.manifest.sample_strides[space]
        definition = attachment.for_samples(samples, stride) if model.options.dynamic_batch else attachment.definition
        # An output that is also an input may be written only once every program has read it.
        shared = not attachment.is_input and any(share_memory(source, attachment.object) for source in sources)
        blocks = None if shared else _own_blocks(model, space, attachment, definition)
        if blocks is not None and isinstance(attachment.object, Buffer):
            internal = attachment.object
            in_place |= dict.fromkeys(blocks, internal)
        else:
            internal = buffers[space].part(attachment.tensor.offset, definition.internal.nbytes)
        ties.append(tie := TensorTie(definition, internal, builder))
        tie.set_external_object(attachment.object)
        if internal is not attachment.object:
            tie.prepare()
    return ties, in_place


def _own_blocks(
    model: CompiledModel, space: Space, attachment: Attachment, definition: TensorTieDef
) -> set[Range] | None:
    """The objects' ranges that hold this tensor and no other, if the caller's buffer can stand in for them all."""
    if not (isinstance(attachment.object, Buffer) and definition.is_plain):
        return None
    own = Range(space, attachment.tensor.offset, attachment.tensor.stored_size)
    others = [place for _, place in model.manifest.ports(space) if place != own]
    blocks = {block.range for program in model.programs for block in program.objects if block.range.overlaps(own)}
    if any(block.offset != own.offset or any(map(block.overlaps, others)) for block in blocks):
        return None
    # Shaders may load a whole vec4 for the last element, which the caller's buffer may not have.
    ends = [place.end for program in model.programs for place in program.info.reads if place.overlaps(own)]
    beyond = max(ends, default=own.end) - own.end
    return blocks if definition.internal.nbytes + beyond <= attachment.object.capacity else None
