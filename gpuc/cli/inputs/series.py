"""Works out from the words of `-i` how many runs there are, and which files each takes."""

import glob
import os
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from gpuc.artifact import Tensor
from gpuc.cli.options import split_name
from gpuc.cli.terminal import notice
from gpuc.errors import InputError
from gpuc.units import count

_Column = tuple[Tensor | None, list[Path]]
"""The files that go to one input in turn. With no tensor, their place or their content says to which."""


@dataclass(frozen=True)
class Run:
    files: list[tuple[Tensor | None, Path]]
    path: Path
    """The file that sets it apart from the other runs."""


def plan_runs(words: Sequence[str], tensors: Sequence[Tensor]) -> list[Run]:
    """Inputs with several files go through them in step, and an input with one keeps it throughout."""
    named: dict[Tensor, list[Path]] = {}
    unnamed: list[list[Path]] = []
    for tensor, text in (split_name(word, tensors) for word in words):
        paths = _expand(text, tensors)
        if tensor:
            named.setdefault(tensor, []).extend(paths)
        else:
            unnamed.append(paths)
    left = [tensor for tensor in tensors if tensor not in named]
    if unnamed and (len(left) == 1 or all(_holds_all(paths[0], left) for paths in unnamed)):
        unnamed = [[path for paths in unnamed for path in paths]]
    columns: list[_Column] = [*((None, paths) for paths in unnamed), *named.items()]
    longest = max((paths for _, paths in columns), key=len, default=[Path("outputs")])
    if uneven := [paths for _, paths in columns if len(paths) not in (1, len(longest))]:
        raise InputError(
            f"one input has {count(len(longest), 'file')} from {longest[0]} on, and another {len(uneven[0])} from "
            f"{uneven[0][0]} on. Give each input as many files as there are runs, or one for all"
        )
    return [Run([(tensor, paths[n % len(paths)]) for tensor, paths in columns], path) for n, path in enumerate(longest)]


def paths_in(words: Sequence[str]) -> list[str]:
    """The files that each `[NAME=]PATH` could mean, whatever the model."""
    texts = [word.split("=", n)[-1] for word in words for n in range(word.count("=") + 1)]
    return texts + [path for text in texts for path in glob.glob(text) + glob.glob(f"{glob.escape(text)}/*")]


def describe_inputs(tensors: Sequence[Tensor]) -> str:
    return f"The model takes {', '.join(map(str, tensors)) or 'no inputs'}"


def _expand(text: str, tensors: Sequence[Tensor]) -> list[Path]:
    if os.path.isdir(text):
        return _inputs_in(Path(text))
    if os.path.exists(text):
        return [Path(text)]
    if matches := glob.glob(os.path.expanduser(text)):  # A shell expands nothing after NAME=.
        return sorted(map(Path, matches), key=_as_people_count)
    if "=" in text:
        raise InputError(f"{text!r} is neither a file nor NAME=PATH for an input. {describe_inputs(tensors)}")
    raise InputError(f"cannot read {text}: No such file or directory")


def _inputs_in(folder: Path) -> list[Path]:
    """By their extensions, so that a damaged frame is an error and not passed over."""
    extensions = {".npy", ".npz"} | {end for end, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    entries = sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=_as_people_count)
    inputs = [path for path in entries if path.suffix.lower() in extensions and not path.is_dir()]
    if not inputs:
        raise InputError(f"{folder} has no images, .npy files or .npz files. For its subfolders, give '{folder}/*/*'")
    if others := sorted(set(entries) - set(inputs)):
        notice(f"passing over {others[0]}" + f" and {len(others) - 1:,} more" * (len(others) > 1))
    return inputs


def _as_people_count(path: Path) -> list[int | str]:
    """frame2 comes before frame10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _holds_all(path: Path, tensors: Sequence[Tensor]) -> bool:
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return {f"{tensor.name}.npy" for tensor in tensors} <= set(archive.namelist())
    except zipfile.BadZipFile:  # Reading it will say so.
        return False
