"""Compile .tflite and .onnx models to OpenGL ES 3.1 compute shaders, and run them."""

from importlib import import_module
from typing import TYPE_CHECKING

from gpuc.errors import ArtifactError, DeviceError, GpucError, InputError, ModelError, UnsupportedError

if TYPE_CHECKING:
    from gpuc import litert
    from gpuc.api import compile
    from gpuc.artifact import (
        CompiledModel,
        CompiledModelOptions,
        DeserializationHandler,
        SerializedCompiledModelBuilder,
        deserialize_compiled_model,
        load,
    )
    from gpuc.checks import Check, check
    from gpuc.runtime import Context, Device, Fence, Session, adopt_context, list_devices, open_context
    from gpuc.runtime.objects import (
        Buffer,
        TensorObjectConverter,
        TensorObjectConverterBuilder,
        TensorObjectDef,
        TensorTie,
        TensorTieDef,
        Texture,
    )

__version__ = "0.1.0"

__all__ = [
    "ArtifactError", "Buffer", "Check", "CompiledModel", "CompiledModelOptions", "Context", "DeserializationHandler",
    "Device", "DeviceError", "Fence", "GpucError", "InputError", "ModelError", "SerializedCompiledModelBuilder",
    "Session", "TensorObjectConverter", "TensorObjectConverterBuilder", "TensorObjectDef", "TensorTie", "TensorTieDef",
    "Texture", "UnsupportedError", "adopt_context", "check", "compile", "deserialize_compiled_model", "list_devices",
    "litert", "load", "open_context",
]  # fmt: skip

# Imported on first use, so that running an artifact never loads the compiler, and `gpuc --help` loads neither.
_NAMES = {
    "api": "compile",
    "artifact": "CompiledModel CompiledModelOptions DeserializationHandler SerializedCompiledModelBuilder "
    "deserialize_compiled_model load",
    "checks": "Check check",
    "runtime": "Context Device Fence Session adopt_context list_devices open_context",
    "runtime.objects": "Buffer TensorObjectConverter TensorObjectConverterBuilder TensorObjectDef TensorTie "
    "TensorTieDef Texture",
}
_MODULES = {name: f"gpuc.{module}" for module, names in _NAMES.items() for name in names.split()}


def __getattr__(name: str) -> object:
    if name == "litert":
        return import_module("gpuc.litert")
    if name not in _MODULES:
        raise AttributeError(f"module 'gpuc' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
