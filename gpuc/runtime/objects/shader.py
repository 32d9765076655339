"""The shader that converts a tensor from one buffer or texture to another.

An invocation makes one texel or one 32-bit word of the output, so no two write the same.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from gpuc.runtime.objects.definition import TensorObjectDef
from gpuc.runtime.objects.texture import FORMATS

THREADS = 128
ROW = 32768
"""Workgroups in a row of the grid."""

# packHalf2x16 and a store to an image may truncate. A half has 11 binary digits, and none below 2^-24.
_NEAREST_HALF = """float nearest_half(float v) {
    uint bits = floatBitsToUint(v);
    float rounded = uintBitsToFloat((bits + 0xFFFu + (bits >> 13 & 1u)) & 0xFFFFE000u);
    return abs(v) < 6.103515625e-5 ? roundEven(v * 16777216.0) / 16777216.0 : abs(v) < 65520.0 ? rounded : v * 3e38;
}"""


@dataclass(frozen=True)
class ConversionShader:
    """`output = input * scale + offset`, with one number of each for all channels or for each of the output's."""

    input: TensorObjectDef
    output: TensorObjectDef
    scale: tuple[float, ...]
    offset: tuple[float, ...]

    @property
    def invocations(self) -> int:
        if self.output.kind == "texture":
            return prod(self.output.texture_size)
        return self._blocks * self._block_words

    @property
    def source(self) -> str:
        output = self.output
        parts = [
            f"#version 310 es\nlayout(local_size_x = {THREADS}) in;\nprecision highp float;\nprecision highp int;",
            self._load(),
            self._value(),
            _NEAREST_HALF * (output.dtype == "float16"),
            self._store_texel() if output.kind == "texture" else self._store_word(),
            "void main() {\n"
            f"    int i = int(gl_GlobalInvocationID.x) + int(gl_WorkGroupID.y) * {ROW * THREADS};\n"
            f"    if (i < {self.invocations}) store(i);\n}}\n",
        ]
        return "\n\n".join(filter(None, parts))

    @property
    def _type(self) -> str:
        """A float would round a large integer."""
        plain = self.input.dimensions == self.output.dimensions and not self._is_affine
        return "int" if plain and "int" in self.input.dtype and "int" in self.output.dtype else "float"

    @property
    def _is_affine(self) -> bool:
        return set(self.scale) != {1} or set(self.offset) != {0}

    @property
    def _blocks(self) -> int:
        """Runs of the output's bytes with no gap in them."""
        return self.output.dimensions[0] if self.output.stride else 1

    @property
    def _block_words(self) -> int:
        return -(-(self.output.sample_bytes if self.output.stride else self.output.nbytes) // 4)

    def _load(self) -> str:
        source, (_, height, width, channels) = self.input, self.input.dimensions
        head, slices = f"{self._type} load(int b, int y, int x, int c) {{\n", -(-channels // 4)
        if source.kind == "texture":
            row = f"(b * {slices} + c / 4) * {height} + y"
            value = "roundEven(v * 255.0)" if source.dtype == "uint8" else "v"
            return (
                f"layout(binding = 0) uniform highp sampler2D source;\n\n{head}"
                f"    vec4 texel = texelFetch(source, ivec2(x, {row}), 0);\n"
                "    float v = c % 4 == 0 ? texel.x : c % 4 == 1 ? texel.y : c % 4 == 2 ? texel.z : texel.w;\n"
                f"    return {self._type}({value});\n}}"
            )
        size = np.dtype(source.dtype).itemsize
        within = {
            "BHWC": f"(y * {width} + x) * {channels} + c",
            "BCHW": f"(c * {height} + y) * {width} + x",
            "DHWC4": f"((c / 4 * {height} + y) * {width} + x) * 4 + c % 4",
        }[source.layout]
        field = (
            f"bitfieldExtract({'int' * source.dtype.startswith('int')}(word), i % {4 // size} * {8 * size}, {8 * size})"
        )
        values = {"float32": "uintBitsToFloat(word)", "float16": f"unpackHalf2x16({field}).x", "int32": "int(word)"}
        return (
            f"layout(std430, binding = 0) readonly buffer Source {{ uint source[]; }};\n\n{head}"
            f"    int i = b * {(source.stride or source.sample_bytes) // size} + {within};\n"
            f"    uint word = source[i / {4 // size}];\n"
            f"    return {self._type}({values.get(source.dtype, field)});\n}}"
        )

    def _value(self) -> str:
        """Of the output, before it is rounded to its type."""
        (_, old_height, old_width, old_channels), (_, height, width, channels) = (
            self.input.dimensions,
            self.output.dimensions,
        )
        kind, pixel = self._type, "load(b, y, x, c)"
        if channels == 1 < old_channels:  # ITU-R BT.601's luma.
            pixel = "0.299 * load(b, y, x, 0) + 0.587 * load(b, y, x, 1) + 0.114 * load(b, y, x, 2)"
        lines = [f"{kind} v = pixel(b, y, x, c);"]
        if (old_height, old_width) != (height, width):
            last = f"ivec2({old_width - 1}, {old_height - 1})"
            lines = [
                f"vec2 at = max((vec2(x, y) + 0.5) * vec2({old_width / width!r}, {old_height / height!r}) - 0.5, 0.0);",
                f"ivec2 p = min(ivec2(at), {last}), q = min(p + 1, {last});",
                "float top = mix(pixel(b, p.y, p.x, c), pixel(b, p.y, q.x, c), fract(at.x));",
                "float v = mix(top, mix(pixel(b, q.y, p.x, c), pixel(b, q.y, q.x, c), fract(at.x)), fract(at.y));",
            ]
        if self._is_affine:
            lines.append(f"v = v * {_by_channel(self.scale)} + {_by_channel(self.offset)};")
        body = "".join(f"    {line}\n" for line in [*lines, "return v;"])
        return (
            f"{kind} pixel(int b, int y, int x, int c) {{ return {pixel}; }}\n\n"
            f"{kind} value(int b, int y, int x, int c) {{\n{body}}}"
        )

    def _rounded(self, value: str) -> str:
        dtype = self.output.dtype
        if "int" not in dtype:
            return f"nearest_half({value})" if dtype == "float16" else value
        low, high = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**31 - 128)  # The most that a float holds.
        if self._type == "int":
            return value if dtype == "int32" else f"clamp({value}, {low}, {high})"
        return f"int(clamp(roundEven({value}), {low}.0, {high}.0))"

    def _store_texel(self) -> str:
        output, (_, height, width, channels) = self.output, self.output.dimensions
        slices, unit = -(-channels // 4), " / 255.0" * (output.dtype == "uint8")
        lanes = [
            f"c + {n} < {channels} ? float({self._rounded(f'value(b, y, x, c + {n})')}){unit} : "
            + ("1.0" if n == 3 and output.layout == "BHWC" else "0.0")  # An image without alpha is opaque.
            for n in range(4)
        ]
        return (
            f"layout(binding = 0, {FORMATS[output.dtype][0]}) writeonly uniform highp image2D result;\n\n"
            "void store(int i) {\n"
            f"    int x = i % {width}, row = i / {width}, y = row % {height};\n"
            f"    int c = row / {height} % {slices} * 4, b = row / {height * slices};\n"
            "    imageStore(result, ivec2(x, row), vec4(\n        " + ",\n        ".join(lanes) + "));\n}"
        )

    def _store_word(self) -> str:
        output, (_, height, width, channels) = self.output, self.output.dimensions
        size, sample = np.dtype(output.dtype).itemsize, prod(output.shape[1:])
        place = {
            "BHWC": f"c = n % {channels}, x = n / {channels} % {width}, y = n / {channels * width}",
            "BCHW": f"x = n % {width}, y = n / {width} % {height}, c = n / {width * height}",
            "DHWC4": f"x = n / 4 % {width}, y = n / {4 * width} % {height}, c = n / {4 * width * height} * 4 + n % 4",
        }[output.layout]
        rounded = self._rounded("value(b, y, x, c)")
        bits = {"float32": f"floatBitsToUint({rounded})", "float16": f"packHalf2x16(vec2({rounded}, 0.0))"}
        elements = sample * output.dimensions[0] // self._blocks
        return (
            "layout(std430, binding = 1) buffer Result { uint result[]; };\n\n"
            "uint element(int b, int n) {\n"
            f"    int {place};\n"
            f"    return c < {channels} ? {bits.get(output.dtype, f'uint({rounded})')} : 0u;\n}}\n\n"
            "void store(int i) {\n"
            f"    int block = i / {self._block_words}, at = i % {self._block_words}, first = at * {4 // size};\n"
            f"    at += block * {output.stride // 4};\n"
            f"    uint word = first + {4 // size} > {elements} ? result[at] : 0u;  // Bytes past the end stay.\n"
            f"    for (int k = 0; k < {4 // size}; k++) {{\n"
            "        int n = first + k;\n"
            f"        if (n < {elements}) word = {_inserted(f'element(block + n / {sample}, n % {sample})', size)};\n"
            "    }\n    result[at] = word;\n}"
        )


def _inserted(bits: str, size: int) -> str:
    return bits if size == 4 else f"bitfieldInsert(word, {bits}, k * {8 * size}, {8 * size})"


def _by_channel(numbers: tuple[float, ...]) -> str:
    literals = [f"({np.float32(number):.9e})" for number in numbers]
    return literals[0] if len(set(numbers)) == 1 else f"float[]({', '.join(literals)})[c]"
