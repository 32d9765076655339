"""Keeps a command from writing over a file that it reads."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from gpuc.errors import GpucError

if TYPE_CHECKING:
    from gpuc.artifact import CompiledModel


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path | str | None]) -> None:
    read = {_identity(path) for path in inputs if path and os.path.isfile(path)}
    for output in outputs:
        if os.path.isfile(output) and _identity(output) in read:
            raise GpucError(f"{output} is also an input. Name another file for the output")


def weights_of(source: Path, model: "CompiledModel") -> list[Path]:
    return [source.parent / name for name, _ in model.manifest.origin.external_files]


def _identity(path: Path | str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
