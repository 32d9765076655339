"""Completes a shader once its tensors are placed: storage blocks, accessors, and dispatches within limits.

The arena and the constants are bound whole if they fit a storage block, so most models bind them once. A larger buffer
is seen through windows, and a kernel that would need too many is dispatched a part of its grid at a time.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import count

from gpuc.artifact.records import ALIGNMENT, TEXTURES, Access, Limits, Object, Parameter, Range, Space
from gpuc.ir import Tensor
from gpuc.ir.index import variable
from gpuc.kernels.accessors import Accessor, Block, Sharing, define_accessor
from gpuc.kernels.generator import Body
from gpuc.kernels.target import DIRECTIVES

_MOST_PARAMETERS = 64
"""Past this many, offsets as uniforms would strain ES 3.1's minimum."""
_VARYING = {"group", "ticket", "thread", "item"}
"""The variables that no unrolling makes constant."""


@dataclass(frozen=True)
class Placement:
    ranges: Mapping[Tensor | int, Range]
    """Where each tensor lies, and each of the graph's results by its number."""
    sizes: Mapping[Space, int]
    dynamic_batch: bool


@dataclass(frozen=True)
class Dispatch:
    source: str
    parameters: tuple[Parameter, ...]
    objects: tuple[Object, ...]
    groups: int
    reads: tuple[Range, ...]
    writes: tuple[Range, ...]
    extensions: frozenset[str]


def bind(body: Body, parts: Sequence[range], placement: Placement, limits: Limits, uniforms: bool) -> list[Dispatch]:
    """Dispatches for these parts of the workgroups. Empty if even one workgroup needs too many storage blocks.

    With offsets as `uniforms`, equal layers have the same shader. As literals, they save a GPU's first wait.
    """
    dispatches, pending = [], list(reversed(parts))
    while pending:
        groups = pending.pop()
        cut = len(groups) < parts[-1].stop
        spans = [_span(accessor, groups if cut else None, placement) for accessor in body.accessors]
        windows = _with_ports_apart(_cover(spans, placement, limits), body.accessors, placement, limits)
        if len(windows) <= limits.storage_blocks and len(groups) <= limits.workgroup_count[0]:
            offsets = _Offsets(uniforms)
            first = f" + {offsets.code(groups.start)}" if cut else ""
            dispatches.append(_dispatch(body, len(groups), first, spans, windows, placement, limits, offsets))
        elif middle := len(groups) // 2:
            pending += groups[middle:], groups[:middle]
        else:
            return []
    return dispatches


def _span(accessor: Accessor, groups: range | None, placement: Placement) -> Range:
    """The bytes that these workgroups, or else all, may touch through an accessor."""
    whole = placement.ranges[accessor.key]
    narrowed = {"group": variable("group", len(groups), groups.start)} if groups else {}
    addresses = [address.substitute(narrowed) for address in accessor.addresses]
    end = min((max(address.high for address in addresses) + 1) * accessor.stride, whole.size)
    start = min(max(min(address.low for address in addresses) * accessor.stride, 0), end - accessor.stride)
    return Range(whole.space, whole.offset + start, end - start)


def _cover(spans: Sequence[Range], placement: Placement, limits: Limits) -> list[Range]:
    windows: list[Range] = []
    most = limits.storage_block_bytes // ALIGNMENT * ALIGNMENT
    for span in sorted(spans, key=lambda span: (span.space, span.offset)):
        size = placement.sizes[span.space]
        covered = windows[-1].end if windows and windows[-1].space == span.space else 0
        while covered < span.end:
            start = 0 if size <= most else max(covered, span.offset // ALIGNMENT * ALIGNMENT)
            windows.append(Range(span.space, start, min(most, size - start)))
            covered = windows[-1].end
    return windows


def _with_ports_apart(
    windows: list[Range], accessors: Sequence[Accessor], placement: Placement, limits: Limits
) -> list[Range]:
    """With a window for each input and output, if there are blocks enough. The caller's buffer can then be that."""
    for space in (Space.INPUTS, Space.OUTPUTS) * (not placement.dynamic_batch):
        ports = sorted({placement.ranges[each.key] for each in accessors if each.space == space}, key=astuple)
        apart = [window for window in windows if window.space != space] + ports
        blocks = len(apart) + (len(Sharing) - 1) * any(each.sharing for each in accessors)
        if blocks <= limits.storage_blocks and all(port.size <= limits.storage_block_bytes for port in ports):
            windows = sorted(apart, key=astuple)
    return windows


def _bindings(windows: Sequence[Range], reserved: Container[int]) -> list[int]:
    """A buffer keeps its own binding point where it can, so that little is rebound between dispatches."""
    own = {window.space: window for window in reversed(windows)}
    spare = (number for number in count() if number not in own and number not in reserved)
    return [int(window.space) if own[window.space] is window else next(spare) for window in windows]


class _Offsets:
    def __init__(self, uniforms: bool) -> None:
        self.values: list[int] = []
        self._room = _MOST_PARAMETERS * uniforms

    def code(self, offset: int) -> str:
        if len(self.values) == self._room:
            return f"({offset})"
        self.values.append(offset)
        return f"offsets[{len(self.values) - 1}]"


def _blocks(
    accessors: Sequence[Accessor], spans: Sequence[Range], windows: Sequence[Range], textures: bool
) -> dict[tuple[str, Range], Block]:
    """What each accessor, by name, sees each of its windows through. Loads go through `textures` if there are any."""
    bindings = _bindings(windows, {len(Space) + each.sharing - 1 for each in accessors if each.sharing})
    blocks: dict[tuple[str, Range], Block] = {}
    for binding, window in zip(bindings, windows, strict=True):
        users = [accessor for accessor, span in zip(accessors, spans, strict=True) if span.overlaps(window)]
        sampled = [accessor for accessor in users if textures and not accessor.writes and not accessor.sharing]
        blocks |= {(accessor.name, window): Block.as_texture(binding, window, accessor.stride) for accessor in sampled}
        for sharing in Sharing:
            if alike := [each for each in users if each.sharing == sharing and (each.name, window) not in blocks]:
                modes = {Access.WRITE if accessor.writes else Access.READ for accessor in alike}
                access = modes.pop() if len(modes) == 1 and sharing != Sharing.ATOMIC else Access.READ_WRITE
                number = len(Space) + sharing - 1 if sharing else binding
                block = Block(number, window, access, min(accessor.stride for accessor in alike), sharing)
                blocks |= {(accessor.name, window): block for accessor in alike}
    return blocks


def _dispatch(
    body: Body,
    groups: int,
    first: str,
    spans: Sequence[Range],
    windows: Sequence[Range],
    placement: Placement,
    limits: Limits,
    offsets: _Offsets,
) -> Dispatch:
    """`first` is the code that adds the first workgroup's number."""
    seen = _blocks(body.accessors, spans, windows, TEXTURES in limits.extensions)
    blocks = list(dict.fromkeys(seen.values()))
    extensions = body.extensions | {TEXTURES for block in blocks if block.texture}
    functions = []
    for accessor, span in zip(body.accessors, spans, strict=True):
        start, choices = placement.ranges[accessor.key].offset, []
        for window in filter(span.overlaps, windows):
            address = f"{offsets.code((start - window.offset) // accessor.stride)} + i"
            if any(_VARYING.isdisjoint(each.variables) for each in accessor.addresses):
                # This adds 0. NVIDIA's compiler takes minutes over a large constant index into an unsized array.
                address += " + int(gl_WorkGroupID.y)"
            if placement.dynamic_batch and window.space != Space.CONSTANTS:
                address += f" + int(gl_WorkGroupID.z) * {window.size // accessor.stride}"
            choices.append(((window.end - start) // accessor.stride, seen[accessor.name, window], address))
        functions.append(define_accessor(accessor, choices))

    declarations = [block.declaration for block in blocks]
    declarations += [f"uniform int offsets[{len(offsets.values)}];"] * bool(offsets.values)
    declarations += [f"shared uvec4 scratch[{body.shared_quads}];"] * bool(body.shared_quads)
    directives = [f"#extension {DIRECTIVES[name]} : require" for name in sorted(extensions)]
    main = [
        "void main() {",
        f"    int group = int(gl_WorkGroupID.x){first};",
        "    int thread = int(gl_LocalInvocationID.x);",
        *body.lines,
        "}",
    ]
    head = ["#version 310 es", *directives, "precision highp float;", "precision highp int;"]
    source = "\n\n".join([*map("\n".join, [head, declarations, functions]), *body.functions, "\n".join(main)]) + "\n"

    def touched(writes: bool) -> tuple[Range, ...]:
        pairs = zip(body.accessors, spans, strict=True)
        return tuple(dict.fromkeys(span for accessor, span in pairs if accessor.writes == writes))

    parameters = (Parameter("offsets", "int", tuple(offsets.values)),) * bool(offsets.values)
    objects = tuple(block.record for block in blocks)
    return Dispatch(source, parameters, objects, groups, touched(False), touched(True), extensions)
