"""The FILE of `run` and `bench`, which is an artifact or a source model."""

from pathlib import Path

import click

from gpuc.artifact import CompiledModel, file_sha256, is_artifact, load, map_file
from gpuc.cache import compile_for_host
from gpuc.cli.progress import progress
from gpuc.errors import GpucError


def open_model(
    file: Path, shapes: dict[str, tuple[int, ...]], dims: dict[str, int], precision: str | None, device: str | None
) -> CompiledModel:
    if not is_artifact(map_file(file)):
        with progress(f"Loading {file.name}"):
            return compile_for_host(file, shapes, dims, precision or "fp32", device)
    if shapes or dims or precision:
        raise click.UsageError("--shape, --dim and --precision apply to a source model. An artifact's are fixed")
    return load(file)


def find_source(file: Path, source: Path | None, model: CompiledModel) -> Path | None:
    """The file that `model` was compiled from, if FILE is that or --source names it."""
    if source and file_sha256(source) != model.manifest.origin.sha256:
        raise GpucError(f"{file} was not compiled from {source}: it records another SHA-256 for its source")
    return source or (None if is_artifact(map_file(file)) else file)
