"""Turns the files of `-i` into a model's inputs."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np

from gpuc.artifact import Tensor, map_file
from gpuc.cli.images import Scaling, read_image
from gpuc.errors import InputError
from gpuc.mistakes import explain_download

_NUMPY_MAGICS = b"\x93NUM", b"PK\x03\x04"


def split_input(text: str, tensors: Sequence[Tensor]) -> tuple[Tensor | None, Path]:
    """Reads `[NAME=]PATH`, where both a name and a path may hold `=`."""
    for tensor in sorted(tensors, key=lambda tensor: -len(tensor.name)):
        if text.startswith(f"{tensor.name}="):
            return tensor, Path(text.removeprefix(f"{tensor.name}="))
    if "=" in text and not os.path.exists(text):
        raise InputError(f"{text!r} is neither a file nor NAME=PATH for an input. {_expected(tensors)}")
    return None, Path(text)


def read_inputs(
    named_paths: Sequence[tuple[Tensor | None, Path]], tensors: Sequence[Tensor], scaling: Scaling | None
) -> dict[str, np.ndarray]:
    """Files with no name take the inputs that are left, in order, unless they are archives of named arrays."""
    files = [(tensor, path, _decode(path)) for tensor, path in named_paths]
    if scaling and not any(isinstance(content, io.BytesIO) for _, _, content in files):
        raise click.UsageError("--range, --mean and --std apply to images, and no input is one")

    feeds: dict[str, np.ndarray] = {}
    for tensor, path, content in sorted(files, key=lambda file: not (file[0] or isinstance(file[2], dict))):
        if isinstance(content, dict):
            arrays = {tensor.name: _pick(content, tensor.name, path)} if tensor else content
        elif tensor := tensor or next((each for each in tensors if each.name not in feeds), None):
            array = content if isinstance(content, np.ndarray) else read_image(content, path, tensor, scaling)
            arrays = {tensor.name: array}
        else:
            raise InputError(f"no input is left for {path}. {_expected(tensors)}")
        if repeated := arrays.keys() & feeds.keys():
            raise InputError(f"input {min(repeated)!r} is given twice")
        feeds |= arrays
    if len(feeds) < len(tensors):
        missing = next(tensor.name for tensor in tensors if tensor.name not in feeds)
        raise InputError(f"input {missing!r} is missing: add `-i {missing}=PATH`. {_expected(tensors)}")
    return feeds


def _decode(path: Path) -> np.ndarray | dict[str, np.ndarray] | io.BytesIO:
    """NumPy's files become arrays. Anything else may be an image, and stays as it is."""
    data = map_file(path)
    if data[:4] not in _NUMPY_MAGICS:
        if mistake := explain_download(data):
            raise InputError(f"{path} is not an input: {mistake}")
        return io.BytesIO(data)
    try:
        content = np.load(io.BytesIO(data), allow_pickle=False)
        return content if isinstance(content, np.ndarray) else dict(content)
    except Exception as error:  # NumPy passes on whatever its zip, zlib and header parsers raise.
        raise InputError(f"cannot read {path} as NumPy arrays of numbers: {error}") from error


def _pick(arrays: dict[str, np.ndarray], name: str, path: Path) -> np.ndarray:
    if name in arrays:
        return arrays[name]
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    raise InputError(f"{path} has no array {name!r}, only {', '.join(map(repr, arrays))}")


def _expected(tensors: Sequence[Tensor]) -> str:
    return f"The model takes {', '.join(map(str, tensors)) or 'no inputs'}"
