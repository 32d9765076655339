"""Where `gpuc run` puts the outputs, and as what."""

import io
import os
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from PIL import Image

from gpuc.artifact import Tensor, atomic_write
from gpuc.cli.inputs.series import Run
from gpuc.cli.options import split_name
from gpuc.cli.outputs.pictures import draw, picture_shape
from gpuc.errors import GpucError

NAME = "{name}"
"""Stands in a path for the input file's name, without its extension."""

_SMALLEST_SIDE = 8
"""Of an output that is taken for the image among several. Rows of boxes are narrower."""

Outputs = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Destination:
    pattern: str
    tensors: Sequence[Tensor]

    @property
    def for_each_run(self) -> bool:
        return NAME in self.pattern

    @property
    def extension(self) -> str:
        return os.path.splitext(self.pattern)[1].lower()

    def path(self, run: Run) -> Path:
        return Path(self.pattern.replace(NAME, run.path.stem))

    def save(self, run: Run, outputs: Outputs, span: Sequence[float] | None, size: tuple[int, int] | None) -> bool:
        """`span` and `size` are a picture's. Returns whether that was stretched between its own extremes."""
        content, first, stretched = io.BytesIO(), self.tensors[0], False  # The position in /dev/null never moves.
        if self.extension == ".png":
            picture = draw(outputs[first.name], first, span)
            image, stretched = picture.image, picture.stretched
            smooth = Image.Resampling.BILINEAR if image.mode not in ("P", "I;16") else Image.Resampling.NEAREST
            image.resize(size or image.size, smooth).save(content, "PNG", compress_level=3)
        elif self.extension == ".npy":
            np.save(content, outputs[first.name])
        else:  # Not np.savez, which would take an output named `file` or `allow_pickle` for its own argument.
            with zipfile.ZipFile(content, "w") as archive:
                for name in dict.fromkeys(tensor.name for tensor in self.tensors):
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, outputs[name])
        if self.for_each_run:
            self.path(run).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self.path(run)) as file:
            file.write(content.getbuffer())
        return stretched


def plan_destinations(words: Sequence[str], tensors: Sequence[Tensor], runs: Sequence[Run]) -> list[Destination]:
    """Refuses now whatever could not be written after the runs."""
    destinations = [_destination(word, tensors) for word in words]
    for each in destinations:
        if len(runs) > 1 and each.extension == ".png" and not each.for_each_run:
            raise click.UsageError(f"{len(runs):,} runs need a PNG each. Name them as in -o 'masks/{NAME}.png'")
        if not (each.for_each_run or Path(each.pattern).parent.is_dir()):
            raise GpucError(f"cannot write {each.pattern}: there is no folder {Path(each.pattern).parent}")
    path, times = max(Counter(paths_of(destinations, runs)).items(), key=lambda item: item[1], default=(None, 0))
    if times > 1:
        sources = [str(run.path) for run in runs if any(each.path(run) == path for each in destinations)]
        raise GpucError(f"{path} would be written {times} times, for {' and '.join(sources[:2])}. Rename one")
    return destinations


def paths_of(destinations: Sequence[Destination], runs: Sequence[Run]) -> list[Path]:
    return [each.path(run) for each in destinations for run in (runs if each.for_each_run else runs[:1])]


def join(results: Sequence[Outputs], tensors: Sequence[Tensor]) -> Outputs:
    """Several runs' outputs, along their batch axis or else along a new one."""
    if len(results) == 1:
        return results[0]
    joiners = {t.name: np.concatenate if t.shape[:1] in ((1,), (-1,)) else np.stack for t in tensors}
    return {name: joiner([outputs[name] for outputs in results]) for name, joiner in joiners.items()}


def _destination(word: str, tensors: Sequence[Tensor]) -> Destination:
    named, pattern = split_name(word, tensors)
    if pattern.endswith(("/", os.sep)) or os.path.isdir(pattern):
        pattern = os.path.join(pattern, f"{NAME}.npz")
    destination = Destination(os.path.expanduser(pattern), [named] if named else tensors)
    extension, choices = destination.extension, list(destination.tensors)
    if extension == ".png":
        shapes = {tensor: shape for tensor in choices if (shape := picture_shape(tensor.shape))}
        choices = [tensor for tensor, shape in shapes.items() if min(shape[:2]) >= _SMALLEST_SIDE] or list(shapes)
        if not choices:
            raise GpucError(f"a PNG needs an image-shaped output, and not {', '.join(map(str, destination.tensors))}")
    elif extension in (".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".json", ".csv", ".txt"):
        raise click.UsageError(f"-o writes .npz, .npy and .png files, and not {extension}")
    elif extension != ".npy":
        return destination
    if len(choices) > 1:
        raise click.UsageError(
            f"a {extension} file holds one output. Pick it as in -o '{choices[0].name}={word}', "
            f"from {', '.join(map(str, choices))}"
        )
    return Destination(destination.pattern, choices)
