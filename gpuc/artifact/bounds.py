"""Checks that the records point only at things that exist, so that a runtime can trust their indices and ranges."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpuc.artifact.records import (
    ALIGNMENT,
    MAX_MEMORY,
    Allocation,
    CompiledModelOptions,
    Manifest,
    Program,
    Range,
    Space,
    Tensor,
)

_ELEMENT_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_MOST_AXES = 32

_RangeCheck = Callable[..., None]


def check_bounds(
    shader_count: int,
    programs: Sequence[Program],
    manifest: Manifest,
    constants_size: int,
    options: CompiledModelOptions,
) -> None:
    """Raises ValueError, naming the first record that is out of bounds."""
    sizes = manifest.buffer_sizes(constants_size)

    def check_range(what: str, place: Range, alignment: int = 1) -> None:
        if place.end > sizes[place.space]:
            buffer = place.space.name.lower()
            raise ValueError(f"{what} ends at byte {place.end} of the {buffer} buffer, which has {sizes[place.space]}")
        if place.offset % alignment:
            raise ValueError(f"{what} starts at byte {place.offset}, which is not a multiple of {alignment}")

    for space, size in sizes.items():
        if size % ALIGNMENT:
            raise ValueError(f"the {space.name.lower()} buffer's size, {size}, is not a multiple of {ALIGNMENT}")
    if (memory := sum(sizes.values())) > MAX_MEMORY:
        raise ValueError(f"its buffers take {memory:,} bytes, and the limit is {MAX_MEMORY >> 30} GiB")

    for index, program in enumerate(programs):
        if not 0 <= program.shader_index < shader_count:
            raise ValueError(f"program {index} uses shader {program.shader_index} of {shader_count}")
        if options.dynamic_batch and program.num_workgroups[2] != 1:
            raise ValueError(f"program {index} uses the z axis, which belongs to the dynamic batch")
        _check_program(f"program {index}", program, check_range)

    for space, tensors in (Space.INPUTS, manifest.inputs), (Space.OUTPUTS, manifest.outputs):
        for tensor in tensors:
            _check_tensor(f"tensor {tensor.name!r}", tensor)
            check_range(f"tensor {tensor.name!r}", Range(space, tensor.offset, tensor.stored_size))
            if options.dynamic_batch and tensor.shape[:1] != (1,):
                raise ValueError(f"tensor {tensor.name!r} has no first axis of 1 for the dynamic batch")
    for state in manifest.states:
        check_range("a state", Range(Space.INPUTS, state.input_offset, state.size))
        check_range("a state", Range(Space.OUTPUTS, state.output_offset, state.size))
    for guard in manifest.guards:
        check_range("a guard", Range(Space.OUTPUTS, guard.offset, 4), 4)
    for allocation in manifest.allocations:
        check_range("an allocation", allocation.range)
        _check_allocation(allocation, len(programs))


def _check_program(what: str, program: Program, check_range: _RangeCheck) -> None:
    if not all(program.workgroup_size + program.num_workgroups):
        raise ValueError(f"{what} has an empty grid")
    if not 0 <= program.info.burst < math.inf:
        raise ValueError(f"{what} takes {program.info.burst} of a burst")
    if len({(block.texture, block.binding) for block in program.objects}) < len(program.objects):
        raise ValueError(f"{what} uses a binding twice")
    for block in program.objects:
        check_range(f"binding {block.binding} of {what}", block.range, ALIGNMENT)
        if block.texture and block.element_type not in ("uint", "uvec2", "uvec4"):
            raise ValueError(f"{what} has a texture of the unknown type {block.element_type!r}")
    for place in (*program.info.reads, *program.info.writes):
        check_range(f"a range of {what}", place)


def _check_tensor(what: str, tensor: Tensor) -> None:
    for name in tensor.dtype, tensor.storage:
        if name not in _ELEMENT_TYPES:
            raise ValueError(f"{what} has the unknown element type {name!r}")
    if not _is_shape(tensor.shape):
        raise ValueError(f"{what} has an impossible shape")
    if tensor.quantization and not tensor.quantization.fits(tensor.shape):
        raise ValueError(f"{what} has scales or zero points that do not fit its shape")


def _check_allocation(allocation: Allocation, programs: int) -> None:
    if not 0 <= allocation.first_program <= allocation.last_program < programs:
        lifetime = f"{allocation.first_program} to {allocation.last_program}"
        raise ValueError(f"an allocation lives from program {lifetime} of {programs}")
    if allocation.storage not in ("float16", "float32", "int32"):
        raise ValueError(f"an allocation has the unknown element type {allocation.storage!r}")
    if allocation.rows * allocation.pitch * np.dtype(allocation.storage).itemsize > allocation.size:
        raise ValueError(f"an allocation of {allocation.size} bytes is too small for its rows and columns")
    if (source := allocation.source) and not (
        _is_shape(source.shape)
        and sorted(source.order) == list(range(len(source.shape)))
        and math.prod(source.shape) == allocation.rows * allocation.columns
    ):
        raise ValueError(f"an allocation does not fit the source's tensor {source.key!r}")


def _is_shape(shape: Sequence[int]) -> bool:
    return len(shape) <= _MOST_AXES and math.prod(max(length, 1) for length in shape) <= MAX_MEMORY
