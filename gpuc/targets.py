"""What `--target` may name: a family's record, this machine's device, or a file that describes another's."""

import json
import os
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from gpuc.artifact import Limits
from gpuc.errors import GpucError
from gpuc.kernels.families import TARGETS, target_for_device
from gpuc.kernels.target import Target

_LARGEST_FILE = 1 << 20
_LARGEST_LIMIT = 1 << 48
_REMEDY = "Write it on the board with `gpuc devices --json > board.json`."


class _Device(NamedTuple):
    renderer: str
    vendor: str
    software: bool
    limits: Limits
    cores: int | None


def find_target(name: str | os.PathLike[str], device: str | None) -> tuple[str, Target]:
    """The name that an artifact records, and the record. A file goes by its renderer, whatever its path."""
    if name in TARGETS:
        return str(name), TARGETS[str(name)]
    found = _find_device(name, device)
    recorded = "host" if name == "host" else found.renderer.encode(errors="replace").decode()
    return recorded, target_for_device(*found)


def find_limits(name: str | os.PathLike[str], device: str | None) -> tuple[str, Limits]:
    """All that the target's device offers, which may be more than gpuc compiles for."""
    if name in TARGETS:
        return str(name), TARGETS[str(name)].limits
    found = _find_device(name, device)
    return found.renderer, found.limits


def check_tunable(name: str, target: Target, device: str | None) -> None:
    """What is fastest on one family of GPUs would make an artifact for another slower."""
    if target.name not in ("portable", find_target("host", device)[1].name):
        raise GpucError(
            f"--tune times schedules on this machine's device, which is unlike {name!r}. Tune on the board."
        )


def _find_device(name: str | os.PathLike[str], device: str | None) -> _Device:
    if name == "host":
        from gpuc.runtime import describe_device  # No other target needs a GL library.

        found = describe_device(device)
        return _Device(found.renderer, found.vendor, found.software, found.limits, found.cores)
    path = Path(name)
    if not (path.suffix or os.path.exists(path)):
        raise GpucError(
            f"There is no target {str(name)!r}. Use {', '.join(TARGETS)}, host, or a file from `gpuc devices --json`."
        )
    try:
        with path.open("rb") as file:
            return _described(json.loads(file.read(_LARGEST_FILE)))
    except OSError as error:
        raise GpucError(f"Cannot read the target file {path}: {error.strerror}. {_REMEDY}") from None
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise GpucError(f"The target file {path} is not JSON ({error}). {_REMEDY}") from None
    except ValueError as error:
        raise GpucError(f"The target file {path} does not describe a device: {error}. {_REMEDY}") from None


def _described(document: Any) -> _Device:
    """Of a list, the first device, which is the one that models run on by default."""
    device = document[0] if isinstance(document, list) and document else document
    renderer, vendor = _field(device, "renderer", str), _field(device, "vendor", str)
    software, given = _field(device, "software", bool), _field(device, "limits", dict)
    cores = None if device.get("cores") is None else _number("cores", device["cores"], 1, 1 << 16)
    limits = Limits(**{each.name: _limit(given, each.name, each.default) for each in fields(Limits)})
    return _Device(renderer, vendor, software, limits, cores)


def _limit(given: dict[str, Any], name: str, least: Any) -> Any:
    if isinstance(least, int):
        return _number(name, _field(given, name, int), least)
    values = _field(given, name, list)
    if name == "extensions":
        return tuple(map(str, values))
    if len(values) != len(least):
        raise ValueError(f"{name!r} must have {len(least)} numbers")
    return tuple(_number(name, value, low) for value, low in zip(values, least, strict=True))


def _field(record: Any, name: str, kind: type) -> Any:
    if not isinstance(record, dict) or name not in record:
        raise ValueError(f"it has no {name!r}")
    if not isinstance(record[name], kind):
        raise ValueError(f"{name!r} must be of the type {kind.__name__}, but is {record[name]!r:.40}")
    return record[name]


def _number(name: str, value: Any, least: int, most: int = _LARGEST_LIMIT) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name!r} is {value!r:.40}, but an OpenGL ES 3.1 device has from {least} to {most}")
    return value
