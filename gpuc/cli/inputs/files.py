"""Turns the files of one run into a model's inputs."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from PIL import Image

from gpuc.artifact import Tensor, map_file
from gpuc.cli.inputs.arrays import fit_array, is_pixels
from gpuc.cli.inputs.images import fit_image, open_image
from gpuc.cli.inputs.series import Run, describe_inputs
from gpuc.cli.pixels import Scaling
from gpuc.errors import InputError
from gpuc.mistakes import explain_download

_NUMPY_MAGICS = b"\x93NUM", b"PK\x03\x04"

Feeds = dict[str, np.ndarray]
_Content = np.ndarray | Image.Image


@dataclass(frozen=True)
class Inputs:
    feeds: list[Feeds]
    """More than one, if arrays hold several samples and the model takes one at a time."""
    image_size: tuple[int, int] | None
    """The first image's width and height, before it was resized."""


def read_inputs(run: Run, tensors: Sequence[Tensor], scaling: Scaling | None) -> Inputs:
    assigned = _assign(run, tensors)
    images = [content for _, content in assigned.values() if isinstance(content, Image.Image)]
    if scaling and not (images or any(is_pixels(np.asarray(c), tensor) for tensor, (_, c) in assigned.items())):
        raise click.UsageError(
            "--range, --mean and --std apply to images and to their uint8 arrays, and no input is one"
        )
    stacks = {}
    for tensor, (path, content) in assigned.items():
        try:
            if isinstance(content, np.ndarray):
                stacks[tensor.name] = fit_array(content, tensor, scaling)
            else:
                stacks[tensor.name] = fit_image(content, tensor, scaling)[None]
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    samples = max(map(len, stacks.values()), default=1)
    if uneven := [name for name, stack in stacks.items() if len(stack) not in (1, samples)]:
        raise InputError(f"input {uneven[0]!r} has {len(stacks[uneven[0]])} samples, and another has {samples}")
    feeds = [{name: stack[n % len(stack), ...] for name, stack in stacks.items()} for n in range(samples)]
    return Inputs(feeds, images[0].size if images else None)


def _assign(run: Run, tensors: Sequence[Tensor]) -> dict[Tensor, tuple[Path, _Content]]:
    """What has no name takes the inputs that are left, in order."""
    by_name = {tensor.name: tensor for tensor in tensors}
    assigned: dict[Tensor, tuple[Path, _Content]] = {}
    unnamed = []
    for given, path in run.files:
        for name, content in _entries(path, given, by_name):
            if name is None:
                unnamed.append((path, content))
            elif name not in by_name:
                raise InputError(f"{path} has the array {name!r}, which is no input. {describe_inputs(tensors)}")
            elif by_name[name] in assigned:
                raise InputError(f"input {name!r} is given twice")
            else:
                assigned[by_name[name]] = path, content
    left = [tensor for tensor in tensors if tensor not in assigned]
    if len(unnamed) > len(left):
        raise InputError(f"no input is left for {unnamed[len(left)][0]}. {describe_inputs(tensors)}")
    if len(unnamed) < len(left):
        missing = left[len(unnamed)].name
        raise InputError(f"input {missing!r} is missing: add `-i {missing}=PATH`. {describe_inputs(tensors)}")
    return assigned | dict(zip(left, unnamed, strict=True))


def _entries(path: Path, given: Tensor | None, inputs: dict[str, Tensor]) -> list[tuple[str | None, _Content]]:
    """What the file holds, each with the name of its input, if that is known."""
    content = _decode(path)
    if not isinstance(content, dict):
        return [(given.name if given else None, content)]
    if given:
        if given.name not in content and len(content) != 1:
            raise InputError(f"{path} has no array {given.name!r}, only {', '.join(map(repr, content))}")
        return [(given.name, content.get(given.name, next(iter(content.values()))))]
    nameless = list(content) == [f"arr_{n}" for n in range(len(content))] or len(content) == len(inputs) == 1
    return [(None if nameless and name not in inputs else name, array) for name, array in content.items()]


def _decode(path: Path) -> _Content | dict[str, np.ndarray]:
    data = map_file(path)
    if data[:4] not in _NUMPY_MAGICS:
        if mistake := explain_download(data):
            raise InputError(f"{path} is not an input: {mistake}")
        return open_image(io.BytesIO(data), path)
    try:
        content = np.load(io.BytesIO(data), allow_pickle=False)
        return content if isinstance(content, np.ndarray) else {name: np.asarray(x) for name, x in content.items()}
    except Exception as error:  # NumPy passes on whatever its zip, zlib and header parsers raise.
        raise InputError(f"cannot read {path} as NumPy arrays of numbers: {error}") from error
