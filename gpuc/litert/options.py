"""The options of TFLite's GPU delegate V2, with their defaults."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from gpuc.errors import GpucError

_QUANTIZED, _OPENCL_ONLY, _SERIALIZATION = 1, 2, 8
_PRECISION, _SUSTAINED_SPEED = 1, 1
_RANGES = {
    "is_precision_loss_allowed": range(-1, 1 << 31),
    "inference_preference": range(3),
    **dict.fromkeys(["inference_priority1", "inference_priority2", "inference_priority3"], range(4)),
    "experimental_flags": range(16),
    "max_delegated_partitions": range(1 << 31),
}


@dataclass(frozen=True)
class Options:
    is_precision_loss_allowed: int = -1
    """-1 defers to the priorities, 0 puts precision first, and any other puts latency first."""
    inference_preference: int = 0
    """0 for a fast single answer, 1 for sustained speed, and 2 for a balance."""
    inference_priority1: int = _PRECISION
    """0 for auto, 1 for precision, 2 for latency, and 3 for memory."""
    inference_priority2: int = 0
    inference_priority3: int = 0
    experimental_flags: int = _QUANTIZED
    """Bits: 1 for quantized models, 2 for OpenCL only, 4 for GL only, and 8 for serialization."""
    max_delegated_partitions: int = 1
    serialization_dir: str | os.PathLike[str] | None = None
    model_token: str | None = None

    def __post_init__(self) -> None:
        for name, allowed in _RANGES.items():
            if not isinstance(value := getattr(self, name), int) or value not in allowed:
                raise GpucError(f"{name} is a whole number from {allowed[0]} to {allowed[-1]}, not {value!r}")
        if self.experimental_flags & _OPENCL_ONLY:
            raise GpucError("experimental_flags asks for OpenCL only, and gpuc runs on OpenGL. Clear the bit 2")
        if self.experimental_flags & _SERIALIZATION and not self.serialization_dir:
            raise GpucError("experimental_flags asks for serialization. Give a serialization_dir")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """A number may be text, as a plugin gets it."""
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in names]:
            raise GpucError(f"there is no option {unknown[0]!r}. The options are {', '.join(names)}")
        return cls(**{name: _number(value) if name in _RANGES else value for name, value in given.items()})

    @property
    def precision(self) -> str:
        loss = self.is_precision_loss_allowed
        return "fp32" if (self.inference_priority1 == _PRECISION if loss == -1 else loss == 0) else "fp16"

    @property
    def tune(self) -> bool:
        return self.inference_preference == _SUSTAINED_SPEED

    @property
    def quantized(self) -> bool:
        return bool(self.experimental_flags & _QUANTIZED)


def _number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return int(value) if value.removeprefix("-").isdecimal() else {"true": 1, "false": 0}.get(value.lower(), value)
