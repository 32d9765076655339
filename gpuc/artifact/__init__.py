"""The .gpuc file: its records, its one writer and its one reader."""

from gpuc.artifact.builder import SerializedCompiledModelBuilder
from gpuc.artifact.envelope import FORMAT_VERSION, is_artifact
from gpuc.artifact.files import atomic_write, file_sha256, map_file
from gpuc.artifact.model import CompiledModel, load
from gpuc.artifact.reader import DeserializationHandler, deserialize_compiled_model
from gpuc.artifact.records import (
    ALIGNMENT,
    PARAMETER_TYPES,
    TEXTURES,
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

__all__ = [
    "ALIGNMENT",
    "FORMAT_VERSION",
    "PARAMETER_TYPES",
    "TEXTURES",
    "Access",
    "Allocation",
    "CompiledModel",
    "CompiledModelOptions",
    "DeserializationHandler",
    "Guard",
    "Limits",
    "Manifest",
    "Object",
    "Origin",
    "Parameter",
    "Program",
    "ProgramInfo",
    "Quantization",
    "Range",
    "SerializedCompiledModelBuilder",
    "SourceTensor",
    "Space",
    "State",
    "Tensor",
    "Triple",
    "atomic_write",
    "deserialize_compiled_model",
    "file_sha256",
    "is_artifact",
    "load",
    "map_file",
]
