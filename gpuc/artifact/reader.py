"""Reads records out of a FlatBuffer."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from gpuc.artifact.bounds import check_bounds
from gpuc.artifact.envelope import FORMAT_VERSION, Bytes, unseal
from gpuc.artifact.generated import compiled_model_generated as schema
from gpuc.artifact.records import (
    PARAMETER_TYPES,
    Access,
    Allocation,
    CompiledModelOptions,
    Guard,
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
    State,
    Tensor,
    Triple,
)
from gpuc.errors import ArtifactError

T = TypeVar("T")

_SHARED_TEXT = 1 << 27
"""Equal strings are stored once, so the records may hold more bytes of text than the file."""


class DeserializationHandler:
    """Receives an artifact's records, in the order of these methods. An exception from one stops the reading."""

    def on_shader(self, source: str) -> None:
        """Called for each shader, in the order of their indices."""

    def on_program(
        self,
        parameters: tuple[Parameter, ...],
        objects: tuple[Object, ...],
        workgroup_size: Triple,
        num_workgroups: Triple,
        shader_index: int,
    ) -> None:
        """Called for each program, in the order in which they run."""

    def on_program_info(self, info: ProgramInfo) -> None:
        """Called after each `on_program`, about that program."""

    def on_manifest(self, manifest: Manifest, constants: memoryview) -> None:
        """`constants` is a read-only view of the artifact's own bytes."""

    def on_options(self, options: CompiledModelOptions) -> None:
        """Called last."""


def deserialize_compiled_model(data: Bytes, handler: DeserializationHandler) -> None:
    """Passes an artifact's records to the handler, which hears nothing of one that is damaged or out of bounds."""
    root, decoder = open_root(data), _Decoder(len(data))
    with _refusing_malformed():
        shaders = decoder.each(root, "Shaders", decoder.text)
        programs = decoder.each(root, "Programs", decoder.program)
        manifest = decoder.manifest(root.Manifest())
        options = decoder.options(root.Options())
        constants = root.ConstantsAsNumpy().data
        check_bounds(len(shaders), programs, manifest, len(constants), options)

    for source in shaders:
        handler.on_shader(source)
    for program in programs:
        handler.on_program(
            program.parameters, program.objects, program.workgroup_size, program.num_workgroups, program.shader_index
        )
        handler.on_program_info(program.info)
    handler.on_manifest(manifest, constants)
    handler.on_options(options)


def open_root(data: Bytes) -> schema.CompiledModel:
    """The root table of a file that has the right identifier, checksum and version."""
    body = unseal(data)
    with _refusing_malformed():
        root = schema.CompiledModel.GetRootAs(body)
        version = root.FormatVersion()
    if version != FORMAT_VERSION:
        remedy = "A newer gpuc made it: upgrade gpuc, or compile" if version > FORMAT_VERSION else "Compile"
        raise ArtifactError(
            f"the artifact has format version {version}, and this gpuc reads {FORMAT_VERSION}. {remedy} the model again"
        )
    return root


@contextmanager
def _refusing_malformed() -> Iterator[None]:
    """Python's flatbuffers has no verifier. A wild offset or a missing field shows as one of these errors."""
    try:
        yield
    except (struct.error, AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise ArtifactError(f"the artifact is malformed: {error}. Compile it again") from error


class _Decoder:
    """Any number of lists may name one table, so a small file could take hours to read. This counts what it reads."""

    def __init__(self, file_size: int) -> None:
        self._items, self._characters = file_size // 4, file_size + _SHARED_TEXT

    def program(self, table: schema.Program) -> Program:
        return Program(
            parameters=self.each(table, "Parameters", self._parameter),
            objects=self.each(table, "Objects", self._object),
            workgroup_size=_triple(table.WorkgroupSize()),
            num_workgroups=_triple(table.NumWorkgroups()),
            shader_index=table.ShaderIndex(),
            info=ProgramInfo(
                reads=self.each(table, "Reads", _range),
                writes=self.each(table, "Writes", _range),
                barrier=table.Barrier(),
                source_ops=self.each(table, "SourceOps", self.text),
                flops=table.Flops(),
                burst=table.Burst(),
            ),
        )

    def manifest(self, table: schema.Manifest) -> Manifest:
        return Manifest(
            inputs=self.each(table, "Inputs", self._tensor),
            outputs=self.each(table, "Outputs", self._tensor),
            states=self.each(table, "States", lambda s: State(s.InputOffset(), s.OutputOffset(), s.Size())),
            guards=self.each(table, "Guards", lambda guard: Guard(guard.Offset(), self.text(guard.Message()))),
            arena_size=table.ArenaSize(),
            inputs_size=table.InputsSize(),
            outputs_size=table.OutputsSize(),
            allocations=self.each(table, "Allocations", self._allocation),
            requires=self._limits(table.Requirements()),
            origin=self._origin(table.Origin()),
        )

    def options(self, table: schema.Options) -> CompiledModelOptions:
        return CompiledModelOptions(
            dynamic_batch=table.DynamicBatch(),
            precision=self.text(table.Precision()),
            target=self.text(table.Target()),
            shapes=self.each(table, "Shapes", lambda pair: (self.text(pair.Name()), self._numbers(pair, "Shape"))),
            dims=self.each(table, "Dims", lambda pair: (self.text(pair.Name()), pair.Size())),
            signature=self.text(table.Signature()),
        )

    def each(self, table: object, field: str, read: Callable[[Any], T]) -> tuple[T, ...]:
        item = getattr(table, field)
        return tuple(read(item(index)) for index in range(self._length(table, field)))

    def text(self, encoded: bytes) -> str:
        self._characters -= len(encoded)
        if self._characters < 0:
            raise ValueError("it names more text than it has room for")
        return encoded.decode()

    def _parameter(self, table: schema.Parameter) -> Parameter:
        name, glsl_type, values = self.text(table.Name()), self.text(table.Type()), self._numbers(table, "Values")
        if glsl_type not in PARAMETER_TYPES:
            raise ValueError(f"parameter {name!r} has the unknown type {glsl_type!r}")
        scalar, width = PARAMETER_TYPES[glsl_type]
        if not values or len(values) % width:
            raise ValueError(f"parameter {name!r} of type {glsl_type} has {len(values)} values")
        return Parameter(name, glsl_type, values if scalar == "float" else tuple(map(int, values)))

    def _object(self, table: schema.Object) -> Object:
        element_type = self.text(table.ElementType())
        return Object(Access(table.Access()), table.Binding(), element_type, _range(table.Range()), table.Texture())

    def _tensor(self, table: schema.Tensor) -> Tensor:
        quantization = table.Quantization()
        return Tensor(
            name=self.text(table.Name()),
            shape=self._numbers(table, "Shape"),
            dtype=self.text(table.Dtype()),
            storage=self.text(table.Storage()),
            offset=table.Offset(),
            quantization=self._quantization(quantization) if quantization else None,
        )

    def _quantization(self, table: schema.Quantization) -> Quantization:
        return Quantization(self._numbers(table, "Scales"), self._numbers(table, "ZeroPoints"), table.Axis())

    def _allocation(self, table: schema.Allocation) -> Allocation:
        source = table.Source()
        return Allocation(
            offset=table.Offset(),
            size=table.Size(),
            first_program=table.FirstProgram(),
            last_program=table.LastProgram(),
            rows=table.Rows(),
            columns=table.Columns(),
            storage=self.text(table.Storage()),
            source_op=self.text(table.SourceOp()),
            source=self._source_tensor(source) if source else None,
        )

    def _source_tensor(self, table: schema.SourceTensor) -> SourceTensor:
        shape, order = self._numbers(table, "Shape"), self._numbers(table, "Order")
        return SourceTensor(self.text(table.Key()), shape, order, table.Scale(), table.Shift())

    def _limits(self, table: schema.Limits) -> Limits:
        return Limits(
            workgroup_invocations=table.WorkgroupInvocations(),
            workgroup_size=_triple(table.WorkgroupSize()),
            workgroup_count=_triple(table.WorkgroupCount()),
            shared_bytes=table.SharedBytes(),
            storage_blocks=table.StorageBlocks(),
            storage_block_bytes=table.StorageBlockBytes(),
            extensions=self.each(table, "Extensions", self.text),
        )

    def _origin(self, table: schema.Origin) -> Origin:
        return Origin(
            format=self.text(table.Format()),
            sha256=self.text(table.Sha256()),
            external_files=self.each(table, "ExternalFiles", lambda f: (self.text(f.Path()), self.text(f.Sha256()))),
            compiler=self.text(table.Compiler()),
            labels=self.each(table, "Labels", self.text),
        )

    def _numbers(self, table: object, field: str) -> tuple[Any, ...]:
        self._length(table, field)
        return tuple(getattr(table, f"{field}AsNumpy")().tolist())

    def _length(self, table: object, field: str) -> int:
        self._items -= (length := getattr(table, f"{field}Length")())
        if self._items < 0:
            raise ValueError("its lists are longer than it has room for")
        return length


def _range(fields: schema.Range) -> Range:
    return Range(Space(fields.Space()), fields.Offset(), fields.Size())


def _triple(fields: schema.Triple) -> Triple:
    return fields.X(), fields.Y(), fields.Z()
