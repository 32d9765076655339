"""The GLSL of storage blocks and buffer textures, and of the functions through which kernels reach them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from gpuc.artifact.records import Access, Object, Range, Space
from gpuc.ir import Expr, Tensor
from gpuc.kernels.formats import HALF
from gpuc.kernels.writer import glsl_type

RAW = np.dtype(np.uint32)
"""The type of words that their loader unpacks."""
_WORDS = {4: "uint", 8: "uvec2", 16: "uvec4"}
"""The type that holds so many bytes."""


class Sharing(IntEnum):
    """Whether memory is used by several workgroups of one dispatch."""

    NONE = 0
    COHERENT = 1
    ATOMIC = 2
    """A store adds to what is there, and gives the old value."""


@dataclass
class Accessor:
    """A GLSL function that loads or stores one value, or four, of a tensor. Its body is written once all is placed."""

    name: str
    space: Space
    key: Tensor | int
    """The tensor, or the number of the graph's result."""
    dtype: np.dtype
    wide: bool
    writes: bool
    addresses: list[Expr] = field(default_factory=list)
    sharing: Sharing = Sharing.NONE

    @property
    def type(self) -> str:
        return ("uvec4" if self.wide else "uint") if self.dtype == RAW else glsl_type(self.dtype, self.wide)

    @property
    def stride(self) -> int:
        return self.dtype.itemsize * (4 if self.wide else 1)


def from_bits(code: str, type_name: str) -> str:
    if type_name.startswith("u"):
        return code
    return f"uintBitsToFloat({code})" if type_name in ("float", "vec4") else f"{type_name}({code})"


def to_bits(code: str, type_name: str) -> str:
    if type_name in ("float", "vec4"):
        return f"floatBitsToUint({code})"
    return f"{'uint' if type_name == 'int' else 'uvec4'}({code})"


@dataclass(frozen=True)
class Block:
    binding: int
    window: Range
    access: Access
    stride: int
    sharing: Sharing = Sharing.NONE
    texture: bool = False

    @staticmethod
    def as_texture(binding: int, window: Range, stride: int) -> "Block":
        """A texture has one type of element, so each binding has a texture unit for each."""
        return Block(binding * len(_WORDS) + list(_WORDS).index(stride), window, Access.READ, stride, texture=True)

    @property
    def array(self) -> str:
        return f"{self.window.space.name.lower()}{'_texture' * self.texture}{self.binding}"

    @property
    def record(self) -> Object:
        return Object(self.access, self.binding, _WORDS[self.stride], self.window, self.texture)

    @property
    def declaration(self) -> str:
        if self.texture:
            return f"layout(binding = {self.binding}) uniform highp usamplerBuffer {self.array};"
        access = {Access.READ: "readonly", Access.WRITE: "writeonly", Access.READ_WRITE: ""}[self.access]
        # NVIDIA's driver ignores `coherent` beside `restrict`.
        qualifiers = " ".join(filter(None, ["coherent" if self.sharing else "restrict", access]))
        members = f"{{ {_WORDS[self.stride]} {self.array}[]; }}"
        return f"layout(std430, binding = {self.binding}) {qualifiers} buffer Block{self.binding} {members};"


def define_accessor(accessor: Accessor, choices: Sequence[tuple[int, Block, str]]) -> str:
    """Each choice is a block that holds a part of the tensor, after the index at which it ends, with the address."""
    statements = [_access(accessor, block, address) for _, block, address in choices]
    earlier = [
        f"if (i < {end}) {{ {code} }} else " for (end, _, _), code in zip(choices[:-1], statements, strict=False)
    ]
    result = "void" if accessor.writes and accessor.sharing != Sharing.ATOMIC else accessor.type
    parameters = f"int i, {accessor.type} value" if accessor.writes else "int i"
    return f"{result} {accessor.name}({parameters}) {{ {''.join(earlier)}{statements[-1]} }}"


def _access(accessor: Accessor, block: Block, address: str) -> str:
    count, words = accessor.stride // block.stride, _WORDS[accessor.stride]
    places = [f"{block.array}[{f'({address}) * {count} + {n}' if count > 1 else address}]" for n in range(count)]
    if block.texture:
        places = [f"{words}(texelFetch({block.array}, {address}))"]
    if not accessor.writes:
        bits = f"{words}({', '.join(places)})" if count > 1 else places[0]
        if accessor.dtype == HALF:
            return f"uvec2 bits = {bits}; return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));"
        return f"return {from_bits(bits, accessor.type)};"
    halves = "uvec2(packHalf2x16(value.xy), packHalf2x16(value.zw))"
    bits = halves if accessor.dtype == HALF else to_bits("value", accessor.type)
    if accessor.sharing == Sharing.ATOMIC:
        return f"return int(atomicAdd({places[0]}, {bits}));"
    if count == 1:
        return f"{places[0]} = {bits};"
    each = block.stride // 4
    stores = [f"{place} = bits.{'xyzw'[n * each : (n + 1) * each]};" for n, place in enumerate(places)]
    return " ".join([f"{words} bits = {bits};", *stores])
