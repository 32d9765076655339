"""An artifact in memory."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from gpuc.artifact.envelope import Bytes, is_artifact
from gpuc.artifact.files import StrPath, atomic_write, file_sha256, map_file
from gpuc.artifact.reader import DeserializationHandler, deserialize_compiled_model
from gpuc.artifact.records import (
    ROUND_MEDIUMP,
    Allocation,
    CompiledModelOptions,
    Manifest,
    Object,
    Parameter,
    Program,
    ProgramInfo,
    Tensor,
    Triple,
)
from gpuc.errors import ArtifactError, GpucError

_LEADING_DIRECTIVES = re.compile(r"(?:#(?:version|extension)\b.*\n)*")


class CompiledModel:
    """The records of a .gpuc file. `constants` is a view of the file's bytes."""

    def __init__(self, data: Bytes) -> None:
        records = _Collector()
        deserialize_compiled_model(data, records)
        self._data = data
        self.shaders = tuple(records.shaders)
        self.programs = tuple(records.programs)
        self.manifest = records.manifest
        self.constants = records.constants
        self.options = records.options

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The inputs as the caller sees them: a dynamic batch is an axis of -1."""
        return self._with_batch_axis(self.manifest.inputs)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The outputs as the caller sees them: a dynamic batch is an axis of -1."""
        return self._with_batch_axis(self.manifest.outputs)

    @property
    def size(self) -> int:
        """The size of the file."""
        return len(self._data)

    @property
    def gpu_memory(self) -> int:
        """The size of the four buffers, for one sample."""
        return sum(self.manifest.buffer_sizes(len(self.constants)).values())

    def shader_source(self, program: Program, round_mediump: bool = False) -> str:
        """The program's shader, completed with its workgroup size. `round_mediump` makes it emulate a mobile GPU."""
        x, y, z = program.workgroup_size
        layout = f"layout(local_size_x = {x}, local_size_y = {y}, local_size_z = {z}) in;\n"
        shader = self.shaders[program.shader_index]
        layout += f"#define {ROUND_MEDIUMP}\n" * (round_mediump and ROUND_MEDIUMP in shader)
        return _LEADING_DIRECTIVES.sub(lambda match: match[0] + layout, shader, count=1)

    def lives(self) -> Iterator[tuple[Program, list[Allocation], list[Allocation]]]:
        """Each program, with the tensors that it is the first to use, and those that it is the last to."""
        born, dead = defaultdict(list), defaultdict(list)
        for allocation in self.manifest.allocations:
            if allocation.size:
                born[allocation.first_program].append(allocation)
                dead[allocation.last_program].append(allocation)
        return ((program, born[index], dead[index]) for index, program in enumerate(self.programs))

    def to_bytes(self) -> bytes:
        return bytes(self._data)

    def save(self, path: StrPath) -> None:
        """Writes the file atomically, and never over the model that it was compiled from."""
        if os.path.isfile(path) and not is_artifact(map_file(path)):
            origin = self.manifest.origin
            if file_sha256(path) in (origin.sha256, *(sha256 for _, sha256 in origin.external_files)):
                raise GpucError(f"{path} is also an input: it holds the source model. Save to another path")
        with atomic_write(path) as file:
            file.write(self._data)

    def _with_batch_axis(self, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if not self.options.dynamic_batch:
            return tensors
        return tuple(replace(tensor, shape=(-1, *tensor.shape[1:])) for tensor in tensors)


def load(source: StrPath | Bytes) -> CompiledModel:
    """Reads an artifact from its bytes, or maps it from a path."""
    if isinstance(source, Bytes):
        return CompiledModel(source)
    try:
        return CompiledModel(map_file(source))
    except ArtifactError as error:
        raise ArtifactError(f"{source}: {error}") from error


class _Collector(DeserializationHandler):
    def __init__(self) -> None:
        self.shaders: list[str] = []
        self.programs: list[Program] = []

    def on_shader(self, source: str) -> None:
        self.shaders.append(source)

    def on_program(
        self,
        parameters: tuple[Parameter, ...],
        objects: tuple[Object, ...],
        workgroup_size: Triple,
        num_workgroups: Triple,
        shader_index: int,
    ) -> None:
        self.programs.append(Program(parameters, objects, workgroup_size, num_workgroups, shader_index))

    def on_program_info(self, info: ProgramInfo) -> None:
        self.programs[-1] = replace(self.programs[-1], info=info)

    def on_manifest(self, manifest: Manifest, constants: memoryview) -> None:
        self.manifest, self.constants = manifest, constants

    def on_options(self, options: CompiledModelOptions) -> None:
        self.options = options
