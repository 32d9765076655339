"""Checks that need nothing but the artifact. They trust each program's record of the ranges that it touches."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise
from math import prod

from gpuc.artifact import TEXTURES, VEC4_BYTES, Access, Allocation, CompiledModel, Limits, Program, Range, Space
from gpuc.artifact.byte_map import ByteMap
from gpuc.artifact.hazards import Hazards
from gpuc.checks.records import Check, unless

_SHARED = re.compile(r"^[ \t]*shared\s+(?:\w+p\s+)?\w*?([234]?)\s+\w+\s*(?:\[(\d{1,18})\])?\s*;", re.MULTILINE)
_EXTENSION = re.compile(r"^[ \t]*#extension\s+(\w+)\s*:\s*require", re.MULTILINE)
_BINDING = re.compile(r"\bbinding\s*=\s*(\d{1,18})\s*\)\s*(uniform)?")


def check_soundness(model: CompiledModel) -> list[Check]:
    return [unless(name, faults(model), otherwise) for name, (faults, otherwise) in SOUNDNESS.items()]


def _unbound(model: CompiledModel) -> Iterator[str]:
    declared = [{(int(n), bool(texture)) for n, texture in _BINDING.findall(shader)} for shader in model.shaders]
    for index, program in enumerate(model.programs):
        if missing := declared[program.shader_index] - {(block.binding, block.texture) for block in program.objects}:
            yield f"{_describe(index, program)} has nothing for its shader's binding {min(missing)[0]}"
        for verb, places, other in (
            ("reads", program.info.reads, Access.WRITE),
            ("writes", program.info.writes, Access.READ),
        ):
            bound = ByteMap(False)
            for block in program.objects:
                if block.access != other:
                    bound[block.range] = True
            for place in places:
                if not all(bound[place]):
                    yield f"{_describe(index, program)} {verb} {_where(place)}, which it does not bind for that"
                if verb == "writes" and place.space in (Space.CONSTANTS, Space.INPUTS):
                    yield f"{_describe(index, program)} writes {_where(place)}, which must not change"


def _unwritten(model: CompiledModel) -> Iterator[str]:
    written = ByteMap(False)
    written[Range(Space.CONSTANTS, 0, len(model.constants))] = True
    for _, place in model.manifest.ports(Space.INPUTS):
        written[Range(place.space, place.offset, place.size + -place.end % VEC4_BYTES)] = True
    relays = ["coherent" in shader for shader in model.shaders]  # Only so can workgroups read each other's results.
    for index, (program, born, _) in enumerate(model.lives()):
        for allocation in born:  # What a dead tensor left there is of no use to this one.
            written[allocation.range] = False
        for place in program.info.writes * relays[program.shader_index]:
            written[place] = True
        for place in program.info.reads:
            if not all(written[place]):
                yield f"{_describe(index, program)} reads {_where(place)}, which nothing has written"
        for place in program.info.writes:
            written[place] = True
    for name, place in model.manifest.ports(Space.OUTPUTS):
        if not all(written[place]):
            yield f"no program writes all of {name}"


def _overlaps(model: CompiledModel) -> Iterator[str]:
    for space in Space.INPUTS, Space.OUTPUTS:
        ports = sorted((port for port in model.manifest.ports(space) if port[1].size), key=lambda port: port[1].offset)
        for (first, a), (second, b) in pairwise(ports):
            if a.overlaps(b):
                yield f"{first} and {second} share bytes of the {space.name.lower()}"
    live: list[Allocation] = []  # By offset.
    for index, (program, born, dead) in enumerate(model.lives()):
        for new in born:
            at = bisect_left(live, new.offset, key=lambda each: each.offset)
            for old in live[max(at - 1, 0) : at + 1]:
                if old.range.overlaps(new.range):
                    names = f"{old.source_op!r} and {new.source_op!r}"
                    yield f"the tensors of {names} are both alive at program {index}, and share {_where(new.range)}"
            live.insert(at, new)
        for place in program.info.reads + program.info.writes:
            at = bisect_right(live, place.offset, key=lambda each: each.offset)
            if place.space == Space.ARENA and place.size and not (at and place.end <= live[at - 1].range.end):
                yield f"{_describe(index, program)} touches {_where(place)}, which is not within one live tensor"
        for old in dead:
            del live[bisect_left(live, old.offset, key=lambda each: each.offset)]


def _missing_barriers(model: CompiledModel) -> Iterator[str]:
    hazards = Hazards()
    for index, program in enumerate(model.programs):
        if program.info.barrier:
            hazards.forget()
        if hazards.need_barrier(program.info.reads, program.info.writes):
            yield f"{_describe(index, program)} has no barrier, but races with an unfinished program"


def _understated(model: CompiledModel) -> Iterator[str]:
    requires = model.manifest.requires
    shared = [
        sum({"": 4, "2": 8}.get(width, 16) * int(length or 1) for width, length in _SHARED.findall(shader))
        for shader in model.shaders
    ]
    # A driver offers an extension under the start of the names that shaders ask for.
    extensions = [
        tuple(name for name in _EXTENSION.findall(shader) if not name.startswith(requires.extensions))
        for shader in model.shaders
    ]
    for index, program in enumerate(model.programs):
        textures = (TEXTURES,) * any(block.texture for block in program.objects)
        needs = Limits(
            workgroup_invocations=prod(program.workgroup_size),
            workgroup_size=program.workgroup_size,
            workgroup_count=program.num_workgroups,
            shared_bytes=shared[program.shader_index],
            storage_blocks=max((block.binding + 1 for block in program.objects if not block.texture), default=0),
            storage_block_bytes=max((block.range.size for block in program.objects), default=0),
            extensions=extensions[program.shader_index] + textures,
        )
        if lacks := needs.beyond(requires):
            yield f"{_describe(index, program)} needs more than the artifact declares ({'; '.join(lacks)})"


def _describe(index: int, program: Program) -> str:
    return f"program {index}" + "".join(f" ({name!r})" for name in program.info.source_ops[:1])


def _where(place: Range) -> str:
    return f"bytes {place.offset:,} to {place.end:,} of the {place.space.name.lower()}"


SOUNDNESS = {
    "bindings": (_unbound, "each program binds all that it touches"),
    "dataflow": (_unwritten, "no program reads what nothing wrote"),
    "overlap": (_overlaps, "no two live tensors share memory"),
    "barriers": (_missing_barriers, "one stands at each hazard"),
    "requirements": (_understated, "true of every program"),
}
"""Each check's faults, and what holds if there are none."""
