"""Writes records into a FlatBuffer."""

import hashlib
import io
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple

import flatbuffers
import numpy as np

from gpuc.artifact.envelope import FORMAT_VERSION, IDENTIFIER, checksum
from gpuc.artifact.generated import compiled_model_generated as schema
from gpuc.artifact.records import (
    ALIGNMENT,
    Allocation,
    CompiledModelOptions,
    Limits,
    Manifest,
    Object,
    Origin,
    Parameter,
    Program,
    ProgramInfo,
    Quantization,
    Range,
    SourceTensor,
    Space,
    Tensor,
    Triple,
)
from gpuc.errors import ArtifactError

_CONSTANT_ALIGNMENT = 16  # A shader may read any constant as vec4s.
_MAX_FILE_SIZE = 2**31 - 1  # FlatBuffers' offsets are signed 32-bit integers.


class SerializedCompiledModelBuilder:
    """Collects shaders, constants and programs, and makes the bytes of a .gpuc file from them."""

    def __init__(self) -> None:
        self._shaders: dict[str, int] = {}
        self._programs: list[Program] = []
        self._constants: dict[bytes, Range] = {}
        self._file = io.BytesIO()
        """The constants, from `_constants_start` on. The file grows around them, so that they are never held twice."""
        self._constants_start = self._constants_end = 0

    def add_shader(self, source: str) -> int:
        """Returns the shader's index. Equal sources share one."""
        return self._shaders.setdefault(source, len(self._shaders))

    def add_constant(self, data: np.ndarray | bytes) -> Range:
        """Returns the data's place among the constants. Equal content is stored once."""
        content = np.ravel(data).view(np.uint8).data if isinstance(data, np.ndarray | np.generic) else data
        digest = hashlib.sha256(content).digest()
        if digest not in self._constants:
            padding = -self._constants_end % _CONSTANT_ALIGNMENT
            self._constants[digest] = place = Range(Space.CONSTANTS, self._constants_end + padding, len(content))
            self._file.seek(self._constants_start + self._constants_end)
            self._file.writelines([bytes(padding), content])
            self._constants_end = place.end
        return self._constants[digest]

    @property
    def constants_size(self) -> int:
        """The size of the constants buffer so far, padded to `ALIGNMENT`."""
        return self._constants_end + -self._constants_end % ALIGNMENT

    def add_program(
        self,
        parameters: Iterable[Parameter],
        objects: Iterable[Object],
        workgroup_size: Triple,
        num_workgroups: Triple,
        shader_index: int,
        info: ProgramInfo = ProgramInfo(),
    ) -> None:
        """Appends one dispatch."""
        self._programs.append(
            Program(tuple(parameters), tuple(objects), workgroup_size, num_workgroups, shader_index, info)
        )

    def finalize(self, options: CompiledModelOptions, manifest: Manifest = Manifest()) -> bytes:
        """The whole file. The same calls always give the same bytes."""
        head = _Encoder().model(self._shaders, self._programs, manifest, options)
        size = len(head) + self.constants_size
        if size > _MAX_FILE_SIZE:
            raise ArtifactError(
                f"the artifact would take {size / 2**30:.2f} GiB, and the format holds less than 2 GiB. "
                "Quantize the model's weights, or split the model"
            )
        struct.pack_into("<I", head, len(head) - 4, self.constants_size)  # The head ends with an empty vector.
        start, length, self._constants_start = self._constants_start, self._constants_end, len(head)
        self._file.seek(0, io.SEEK_END)
        self._file.write(bytes(len(head) + ALIGNMENT))
        with self._file.getbuffer() as view:
            view[len(head) : len(head) + length] = view[start : start + length]
            view[: len(head)] = head
            view[len(head) + length : size] = bytes(self.constants_size - length)
            trailer = checksum(view[:size])
        self._file.seek(size)
        self._file.write(trailer)
        self._file.truncate()
        return self._file.getvalue()


_Writer = Callable[[], int]
"""Writes a struct. Structs live inline, so they cannot be written before their table or vector has started."""


class _Encoder:
    """Each method writes one value, and returns its offset."""

    def __init__(self) -> None:
        self._out = flatbuffers.Builder()

    def model(
        self, shaders: Iterable[str], programs: Iterable[Program], manifest: Manifest, options: CompiledModelOptions
    ) -> bytearray:
        """The FlatBuffer, ending with its constants vector, which is aligned and still empty."""
        self._out.StartVector(1, 0, ALIGNMENT)
        constants = self._out.EndVector()
        root = self._table(
            "CompiledModel",
            FormatVersion=FORMAT_VERSION,
            Shaders=self._vector(self._string, shaders),
            Programs=self._vector(self._program, programs),
            Manifest=self._manifest(manifest),
            Options=self._options(options),
            Constants=constants,
        )
        self._out.Finish(root, IDENTIFIER)
        return self._out.Output()

    def _program(self, program: Program) -> int:
        return self._table(
            "Program",
            Parameters=self._vector(self._parameter, program.parameters),
            Objects=self._vector(self._object, program.objects),
            WorkgroupSize=self._triple(program.workgroup_size),
            NumWorkgroups=self._triple(program.num_workgroups),
            ShaderIndex=program.shader_index,
            Reads=self._structs(schema.Range, [self._range(r) for r in program.info.reads]),
            Writes=self._structs(schema.Range, [self._range(r) for r in program.info.writes]),
            Barrier=program.info.barrier,
            SourceOps=self._vector(self._string, program.info.source_ops),
            Flops=program.info.flops,
            Burst=program.info.burst,
        )

    def _parameter(self, parameter: Parameter) -> int:
        return self._table(
            "Parameter",
            Name=self._string(parameter.name),
            Type=self._string(parameter.type),
            Values=self._numbers(parameter.values, "<f8"),
        )

    def _object(self, block: Object) -> int:
        return self._table(
            "Object",
            Access=block.access,
            Binding=block.binding,
            ElementType=self._string(block.element_type),
            Range=self._range(block.range),
            Texture=block.texture,
        )

    def _manifest(self, manifest: Manifest) -> int:
        states = [self._struct(schema.CreateState, *astuple(state)) for state in manifest.states]
        return self._table(
            "Manifest",
            Inputs=self._vector(self._tensor, manifest.inputs),
            Outputs=self._vector(self._tensor, manifest.outputs),
            States=self._structs(schema.State, states),
            Guards=self._vector(
                lambda guard: self._table("Guard", Offset=guard.offset, Message=self._string(guard.message)),
                manifest.guards,
            ),
            ArenaSize=manifest.arena_size,
            InputsSize=manifest.inputs_size,
            OutputsSize=manifest.outputs_size,
            Allocations=self._vector(self._allocation, manifest.allocations),
            Requirements=self._limits(manifest.requires),
            Origin=self._origin(manifest.origin),
        )

    def _tensor(self, tensor: Tensor) -> int:
        return self._table(
            "Tensor",
            Name=self._string(tensor.name),
            Shape=self._numbers(tensor.shape, "<u8"),
            Dtype=self._string(tensor.dtype),
            Storage=self._string(tensor.storage),
            Offset=tensor.offset,
            Quantization=self._quantization(tensor.quantization) if tensor.quantization else 0,
        )

    def _quantization(self, quantization: Quantization) -> int:
        return self._table(
            "Quantization",
            Scales=self._numbers(quantization.scales, "<f4"),
            ZeroPoints=self._numbers(quantization.zero_points, "<i8"),
            Axis=quantization.axis,
        )

    def _allocation(self, allocation: Allocation) -> int:
        return self._table(
            "Allocation",
            Offset=allocation.offset,
            Size=allocation.size,
            FirstProgram=allocation.first_program,
            LastProgram=allocation.last_program,
            Rows=allocation.rows,
            Columns=allocation.columns,
            Storage=self._string(allocation.storage),
            SourceOp=self._string(allocation.source_op),
            Source=self._source_tensor(allocation.source) if allocation.source else 0,
        )

    def _source_tensor(self, source: SourceTensor) -> int:
        return self._table(
            "SourceTensor",
            Key=self._string(source.key),
            Shape=self._numbers(source.shape, "<u8"),
            Order=self._numbers(source.order, "<u4"),
            Scale=source.scale,
            Shift=source.shift,
        )

    def _limits(self, limits: Limits) -> int:
        return self._table(
            "Limits",
            WorkgroupInvocations=limits.workgroup_invocations,
            WorkgroupSize=self._triple(limits.workgroup_size),
            WorkgroupCount=self._triple(limits.workgroup_count),
            SharedBytes=limits.shared_bytes,
            StorageBlocks=limits.storage_blocks,
            StorageBlockBytes=limits.storage_block_bytes,
            Extensions=self._vector(self._string, limits.extensions),
        )

    def _origin(self, origin: Origin) -> int:
        return self._table(
            "Origin",
            Format=self._string(origin.format),
            Sha256=self._string(origin.sha256),
            ExternalFiles=self._vector(
                lambda file: self._table("ExternalFile", Path=self._string(file[0]), Sha256=self._string(file[1])),
                origin.external_files,
            ),
            Compiler=self._string(origin.compiler),
            Labels=self._vector(self._string, origin.labels),
        )

    def _options(self, options: CompiledModelOptions) -> int:
        return self._table(
            "Options",
            DynamicBatch=options.dynamic_batch,
            Precision=self._string(options.precision),
            Target=self._string(options.target),
            Shapes=self._vector(
                lambda pair: self._table("NamedShape", Name=self._string(pair[0]), Shape=self._numbers(pair[1], "<i8")),
                options.shapes,
            ),
            Dims=self._vector(
                lambda pair: self._table("NamedDim", Name=self._string(pair[0]), Size=pair[1]), options.dims
            ),
            Signature=self._string(options.signature),
        )

    def _table(self, table: str, **fields: float | _Writer) -> int:
        getattr(schema, f"{table}Start")(self._out)
        for name, value in fields.items():
            getattr(schema, f"{table}Add{name}")(self._out, value() if callable(value) else value)
        return self._out.EndObject()

    def _vector(self, write: Callable[..., int], items: Iterable[object]) -> int:
        return self._out.CreateVectorOfTables([write(item) for item in items])

    def _structs(self, kind: type[schema.Range | schema.State], writers: list[_Writer]) -> int:
        self._out.StartVector(kind.SizeOf(), len(writers), 8)
        for write in reversed(writers):
            write()
        return self._out.EndVector()

    def _struct(self, create: Callable[..., int], *fields: int) -> _Writer:
        return lambda: create(self._out, *fields)

    def _range(self, place: Range) -> _Writer:
        return self._struct(schema.CreateRange, place.space, place.offset, place.size)

    def _triple(self, triple: Triple) -> _Writer:
        return self._struct(schema.CreateTriple, *triple)

    def _numbers(self, values: Sequence[float], dtype: str) -> int:
        return self._out.CreateNumpyVector(np.array(values, dtype))

    def _string(self, text: str) -> int:
        return self._out.CreateSharedString(text)
