"""The plain records that pass from the compiler, through the file, to the runtime. Offsets and sizes are in bytes."""

import math
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

ALIGNMENT = 256
"""Every binding offset and buffer size is a multiple of this, the strictest alignment that ES 3.1 lets a driver ask."""

VEC4_BYTES = 16
"""A shader may load a whole vec4 for the last element of a tensor, so a buffer must reach that far."""

MAX_MEMORY = 32 << 30
"""The most bytes that a model's four buffers take together."""

TEXTURES = "GL_EXT_texture_buffer"
"""The extension that an artifact with textures requires."""

ROUND_MEDIUMP = "ROUND_MEDIUMP"
"""With this macro defined, a shader rounds each mediump result to a half, as a mobile GPU does by itself."""

PARAMETER_TYPES = {
    **{scalar: (scalar, 1) for scalar in ("int", "uint", "float")},
    **{
        f"{vector}{width}": (scalar, width)
        for scalar, vector in (("int", "ivec"), ("uint", "uvec"), ("float", "vec"))
        for width in (2, 3, 4)
    },
}
"""The scalar type and width of each GLSL type that a parameter may have."""

Triple = tuple[int, int, int]


class Space(IntEnum):
    """The four buffers of a model."""

    ARENA = 0
    CONSTANTS = 1
    INPUTS = 2
    OUTPUTS = 3


class Access(IntEnum):
    READ = 0
    WRITE = 1
    READ_WRITE = 2


@dataclass(frozen=True)
class Range:
    space: Space
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size

    def overlaps(self, other: "Range") -> bool:
        return self.space == other.space and self.offset < other.end and other.offset < self.end


@dataclass(frozen=True)
class Parameter:
    """A named uniform of a GLSL type such as `int`, `uvec2` or `vec4`. More values than one holds make an array."""

    name: str
    type: str
    values: tuple[int, ...] | tuple[float, ...]


@dataclass(frozen=True)
class Object:
    """A storage block: an array of a GLSL element type, over constant data or over tensors."""

    access: Access
    binding: int
    element_type: str
    range: Range
    texture: bool = False
    """Whether it is instead a buffer texture, of `uint`, `uvec2` or `uvec4` texels, and `binding` a texture unit."""


@dataclass(frozen=True)
class ProgramInfo:
    """What a program does, which its GLSL does not show."""

    reads: tuple[Range, ...] = ()
    writes: tuple[Range, ...] = ()
    barrier: bool = True
    """Whether earlier programs must finish with storage before this one starts."""
    source_ops: tuple[str, ...] = ()
    flops: int = 0
    burst: float = 0
    """For one sample, its share of the work that the GPU may be given without a break. 0 if there is no such bound."""


@dataclass(frozen=True)
class Program:
    """One dispatch."""

    parameters: tuple[Parameter, ...]
    objects: tuple[Object, ...]
    workgroup_size: Triple
    num_workgroups: Triple
    shader_index: int
    info: ProgramInfo = ProgramInfo()


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), with one pair for the tensor or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    def fits(self, shape: tuple[int, ...]) -> bool:
        along = shape[self.axis :][:1] if self.axis >= 0 else ()
        return {len(self.scales), len(self.zero_points)} <= {1, *along}


@dataclass(frozen=True)
class Tensor:
    """An input or output: dense, row-major and little-endian, at `offset` in its buffer."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    """NumPy's name for the element type that the caller sees."""
    storage: str
    """NumPy's name for the element type in the buffer. The host converts between the two."""
    offset: int
    quantization: Quantization | None = None

    @property
    def stored_size(self) -> int:
        """For one sample."""
        return abs(math.prod(self.shape)) * np.dtype(self.storage).itemsize

    def real_values(self, array: np.ndarray) -> np.ndarray:
        """What the elements stand for, if the tensor is quantized, and otherwise themselves."""
        if not (steps := self.quantization):
            return array
        shape = (-1,) + (1,) * (len(self.shape) - 1 - steps.axis)
        zeros, scales = (np.reshape(x, shape if len(x) > 1 else ()) for x in (steps.zero_points, steps.scales))
        return (array - zeros) * scales

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype} {list(self.shape)})"


@dataclass(frozen=True)
class State:
    """Bytes kept between runs: zero at first, then copied after each run from the outputs to the inputs."""

    input_offset: int
    output_offset: int
    size: int


@dataclass(frozen=True)
class Guard:
    """A 32-bit word of the outputs. If a run leaves it non-zero, its results are wrong for the reason given."""

    offset: int
    message: str


@dataclass(frozen=True)
class SourceTensor:
    """A tensor of the source model. `tensor.reshape(shape).transpose(order) * scale + shift` is what is stored."""

    key: str
    """An ONNX value's name, or a TFLite tensor's index in decimal."""
    shape: tuple[int, ...]
    order: tuple[int, ...]
    scale: float = 1
    shift: float = 0


@dataclass(frozen=True)
class Allocation:
    """A tensor's place in the arena, from the program that writes it to the last that reads it."""

    offset: int
    size: int
    first_program: int
    last_program: int
    rows: int = 0
    columns: int = 0
    storage: str = "float32"
    source_op: str = ""
    """The source operator whose result it is, or a step toward it."""
    source: SourceTensor | None = None

    @property
    def range(self) -> Range:
        return Range(Space.ARENA, self.offset, self.size)

    @property
    def pitch(self) -> int:
        """A row's elements with their padding."""
        return self.columns + -self.columns % 4


@dataclass(frozen=True)
class Limits:
    """What a device offers, or what an artifact requires. The defaults are what ES 3.1 guarantees."""

    workgroup_invocations: int = 128
    workgroup_size: Triple = (128, 128, 64)
    workgroup_count: Triple = (65535, 65535, 65535)
    shared_bytes: int = 16 << 10
    storage_blocks: int = 4
    storage_block_bytes: int = 128 << 20
    extensions: tuple[str, ...] = ()

    @property
    def numbers(self) -> dict[str, int]:
        """All but the extensions, with a name for each axis of a triple."""
        numbers = {}
        for name, value in vars(self).items():
            if isinstance(value, int):
                numbers[name] = value
            elif name != "extensions":
                numbers |= {f"{name}.{axis}": size for axis, size in zip("xyz", value, strict=True)}
        return numbers

    def beyond(self, offered: "Limits") -> list[str]:
        """Each way in which these requirements pass those limits."""
        offers = offered.numbers
        lacks = [f"{name}: needs {n}, has {offers[name]}" for name, n in self.numbers.items() if n > offers[name]]
        return lacks + [f"{name}: missing" for name in self.extensions if name not in offered.extensions]


@dataclass(frozen=True)
class Origin:
    format: str = ""
    """`tflite` or `onnx`."""
    sha256: str = ""
    external_files: tuple[tuple[str, str], ...] = ()
    """The relative path and SHA-256 of each file of weights beside the model."""
    compiler: str = ""
    """gpuc's version."""
    labels: tuple[str, ...] = ()
    """Each list of class names that was packed in the source and fits an output, with one name a line."""


@dataclass(frozen=True)
class Manifest:
    """Everything beyond the programs that replaying or checking a model takes."""

    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    states: tuple[State, ...] = ()
    guards: tuple[Guard, ...] = ()
    arena_size: int = 0
    inputs_size: int = 0
    outputs_size: int = 0
    allocations: tuple[Allocation, ...] = ()
    requires: Limits = field(default_factory=Limits)
    origin: Origin = Origin()

    @property
    def sample_strides(self) -> dict[Space, int]:
        """How much each buffer grows with each further sample."""
        return self.buffer_sizes(constants_size=0)

    def for_samples(self, place: Range, samples: int) -> Range:
        """An object's range in a dynamic batch."""
        return Range(place.space, place.offset, place.size + (samples - 1) * self.sample_strides[place.space])

    def ports(self, space: Space) -> list[tuple[str, Range]]:
        """What the host writes to the inputs, or reads from the outputs, each with words for it."""
        inward = space == Space.INPUTS
        places = [(repr(t.name), t.offset, t.stored_size) for t in (self.inputs if inward else self.outputs)]
        places += [("a state", s.input_offset if inward else s.output_offset, s.size) for s in self.states]
        places += [("a guard", guard.offset, 4) for guard in self.guards if not inward]
        return [(name, Range(space, offset, size)) for name, offset, size in places]

    def buffer_sizes(self, constants_size: int) -> dict[Space, int]:
        return {
            Space.ARENA: self.arena_size,
            Space.CONSTANTS: constants_size,
            Space.INPUTS: self.inputs_size,
            Space.OUTPUTS: self.outputs_size,
        }


@dataclass(frozen=True)
class CompiledModelOptions:
    dynamic_batch: bool = False
    """The caller chooses the batch size, which is the first axis of every input and output.

    The records describe one sample. For n samples, the arena, the inputs and the outputs each repeat n times at a
    stride of their size, objects over them grow to match, and each program runs with n workgroups along z.
    """
    precision: str = "fp32"
    target: str = "portable"
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    dims: tuple[tuple[str, int], ...] = ()
    signature: str = ""

    @property
    def model_flags(self) -> list[str]:
        """The words of `gpuc compile` that chose the model's shapes, batch and signature."""
        words = []
        for name, shape in self.shapes:
            words += ["--shape", f"{name}={','.join(map(str, shape))}"]
        for name, length in self.dims:
            words += ["--dim", f"{name}={length}"]
        words += ["--dynamic-batch"] * self.dynamic_batch
        return words + ["--signature", self.signature] * bool(self.signature)
