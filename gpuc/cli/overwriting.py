"""Keeps a command from writing over a file that it reads."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from gpuc.errors import GpucError

if TYPE_CHECKING:
    from gpuc.artifact import CompiledModel


def refuse_overwriting(output: Path, inputs: Iterable[Path | str | None]) -> None:
    if os.path.isfile(output) and any(path and os.path.isfile(path) and output.samefile(path) for path in inputs):
        raise GpucError(f"{output} is also an input. Name another file for the output")


def weights_of(source: Path, model: "CompiledModel") -> list[Path]:
    return [source.parent / name for name, _ in model.manifest.origin.external_files]


def paths_in(inputs: Iterable[str]) -> list[str]:
    """Every way to read each `[NAME=]PATH`."""
    return [text.split("=", n)[-1] for text in inputs for n in range(text.count("=") + 1)]
