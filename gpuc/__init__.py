"""Compile .tflite and .onnx models to OpenGL ES 3.1 compute shaders, and run them."""

from importlib import import_module
from typing import TYPE_CHECKING

from gpuc.errors import ArtifactError, DeviceError, GpucError, InputError, ModelError, UnsupportedError

if TYPE_CHECKING:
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
    from gpuc.runtime import Device, Session, list_devices

__version__ = "0.1.0"

__all__ = [
    "ArtifactError",
    "Check",
    "CompiledModel",
    "CompiledModelOptions",
    "DeserializationHandler",
    "Device",
    "DeviceError",
    "GpucError",
    "InputError",
    "ModelError",
    "SerializedCompiledModelBuilder",
    "Session",
    "UnsupportedError",
    "check",
    "compile",
    "deserialize_compiled_model",
    "list_devices",
    "load",
]

# Imported on first use, so that running an artifact never loads the compiler, and `gpuc --help` loads neither.
_MODULES = {
    "compile": "gpuc.api",
    "CompiledModel": "gpuc.artifact",
    "CompiledModelOptions": "gpuc.artifact",
    "DeserializationHandler": "gpuc.artifact",
    "SerializedCompiledModelBuilder": "gpuc.artifact",
    "deserialize_compiled_model": "gpuc.artifact",
    "load": "gpuc.artifact",
    "Check": "gpuc.checks",
    "check": "gpuc.checks",
    "Device": "gpuc.runtime",
    "Session": "gpuc.runtime",
    "list_devices": "gpuc.runtime",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'gpuc' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
