"""Completes a kernel's shader once its tensors are placed: storage blocks, accessors, and dispatches within limits.

A buffer that fits one storage block is bound whole, so most models bind their four buffers once. A larger buffer is
seen through windows, and a kernel that would need too many is dispatched a part of its grid at a time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuc.artifact.records import ALIGNMENT, Access, Limits, Object, Parameter, Range, Space
from gpuc.ir import Tensor
from gpuc.ir.index import variable
from gpuc.kernels.generator import Body
from gpuc.kernels.storage import Accessor, from_bits, to_bits

_MOST_PARAMETERS = 64
"""Offsets are uniforms, so that equal layers share a shader. Past this many they would strain ES 3.1's minimum."""


@dataclass(frozen=True)
class Placement:
    ranges: Mapping[Tensor | int, Range]
    """Where each tensor lies, and each of the graph's results by its number."""
    sizes: Mapping[Space, int]
    dynamic_batch: bool = False


@dataclass(frozen=True)
class Dispatch:
    source: str
    parameters: tuple[Parameter, ...]
    objects: tuple[Object, ...]
    groups: int
    reads: tuple[Range, ...]
    writes: tuple[Range, ...]

    def specialised(self) -> "Dispatch":
        """With its offsets as constants, which saves a GPU's first wait, for a shader that no other dispatch uses."""
        offsets = self.parameters[0].values
        constants = f"const int offsets[{len(offsets)}] = int[]({', '.join(map(str, offsets))});"
        return replace(self, source=self.source.replace(_uniforms(len(offsets)), constants), parameters=())


def bind(body: Body, groups: range, placement: Placement, limits: Limits) -> list[Dispatch] | None:
    """None if even one workgroup needs more storage blocks than there are."""
    spans = [_span(accessor, groups, placement, limits) for accessor in body.accessors]
    windows = _cover(spans, placement, limits)
    if len(windows) <= limits.storage_blocks and len(groups) <= limits.workgroup_count[0]:
        return [_dispatch(body, groups, spans, windows, placement)]
    middle = len(groups) // 2
    first = bind(body, groups[:middle], placement, limits) if middle else None
    second = first and bind(body, groups[middle:], placement, limits)
    return first + second if first and second else None


def _span(accessor: Accessor, groups: range, placement: Placement, limits: Limits) -> Range:
    """The bytes that these workgroups may touch through an accessor."""
    whole = placement.ranges[accessor.key]
    addresses = accessor.addresses
    if placement.sizes[whole.space] > limits.storage_block_bytes:
        addresses = [
            address.substitute({"group": variable("group", len(groups), groups.start)}) for address in addresses
        ]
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


def _dispatch(
    body: Body, groups: range, spans: Sequence[Range], windows: Sequence[Range], placement: Placement
) -> Dispatch:
    # A buffer keeps its own binding point where it can, so that nothing is rebound between dispatches.
    spaces = [window.space for window in windows]
    bindings = [int(space) for space in spaces] if len(set(spaces)) == len(spaces) else range(len(windows))
    blocks = {}
    for binding, window in zip(bindings, windows, strict=True):
        users = [accessor for accessor, span in zip(body.accessors, spans, strict=True) if span.overlaps(window)]
        modes = {Access.WRITE if accessor.writes else Access.READ for accessor in users}
        access = modes.pop() if len(modes) == 1 else Access.READ_WRITE
        blocks[window] = Object(access, binding, "uvec4" if all(user.wide for user in users) else "uint", window)

    offsets: list[int] = []

    def parameter(value: int) -> str:
        if len(offsets) == _MOST_PARAMETERS:
            return f"({value})"
        offsets.append(value)
        return f"offsets[{len(offsets) - 1}]"

    first = f" + {parameter(groups.start)}" if groups.start else ""
    functions = []
    for accessor, span in zip(body.accessors, spans, strict=True):
        start = placement.ranges[accessor.key].offset
        statements = []
        for window in filter(span.overlaps, windows):
            address = f"{parameter((start - window.offset) // accessor.stride)} + i"
            if placement.dynamic_batch and window.space != Space.CONSTANTS:
                address += f" + int(gl_WorkGroupID.z) * {window.size // accessor.stride}"
            statement = _access(accessor, blocks[window], address)
            if window.end < span.end:
                statement = f"if (i < {(window.end - start) // accessor.stride}) {{ {statement} }} else"
            statements.append(statement)
        signature = (
            f"void {accessor.name}(int i, {accessor.type} value)"
            if accessor.writes
            else f"{accessor.type} {accessor.name}(int i)"
        )
        functions.append(f"{signature} {{ {' '.join(statements)} }}")

    declarations = [_declare(block) for block in blocks.values()] + [_uniforms(len(offsets))]
    if body.shared_quads:
        declarations.append(f"shared uvec4 scratch[{body.shared_quads}];")
    main = [
        "void main() {",
        f"    int group = int(gl_WorkGroupID.x){first};",
        "    int thread = int(gl_LocalInvocationID.x);",
        *body.lines,
        "}",
    ]
    sections = [["#version 310 es", "precision highp float;", "precision highp int;"], declarations, functions]
    source = "\n\n".join([*map("\n".join, sections), *body.functions, "\n".join(main)]) + "\n"
    reads, writes = (
        tuple(
            dict.fromkeys(span for accessor, span in zip(body.accessors, spans, strict=True) if accessor.writes == mode)
        )
        for mode in (False, True)
    )
    return Dispatch(
        source, (Parameter("offsets", "int", tuple(offsets)),), tuple(blocks.values()), len(groups), reads, writes
    )


def _uniforms(count: int) -> str:
    return f"uniform int offsets[{count}];"


def _array(block: Object) -> str:
    return f"{block.range.space.name.lower()}{block.binding}"


def _declare(block: Object) -> str:
    qualifier = {Access.READ: "readonly ", Access.WRITE: "writeonly ", Access.READ_WRITE: ""}[block.access]
    return (
        f"layout(std430, binding = {block.binding}) restrict {qualifier}buffer Block{block.binding} "
        f"{{ {block.element_type} {_array(block)}[]; }};"
    )


def _access(accessor: Accessor, block: Object, address: str) -> str:
    by_word = accessor.wide and block.element_type == "uint"
    places = (
        [f"{_array(block)}[({address}) * 4 + {n}]" for n in range(4)] if by_word else [f"{_array(block)}[{address}]"]
    )
    if not accessor.writes:
        bits = f"uvec4({', '.join(places)})" if by_word else places[0]
        return f"return {from_bits(bits, accessor.type)};"
    bits = to_bits("value", accessor.type)
    return " ".join(f"{place} = {bits}{f'[{n}]' if by_word else ''};" for n, place in enumerate(places))
