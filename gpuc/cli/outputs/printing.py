"""What `gpuc run` does with the outputs."""

import io
import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gpuc.artifact import Tensor, atomic_write, map_file
from gpuc.cli.tables import print_table
from gpuc.errors import InputError

_SHOWN_VALUES = 4
_SHOWN_CLASSES = 5
_MOST_PACKED, _LONGEST_PACKED = 64, 1 << 22

Classes = dict[Tensor, list[str]]
"""The labels of each output that holds one score for each."""


def save_outputs(outputs: Mapping[str, np.ndarray], path: Path) -> None:
    # Not np.savez, which would take an output named `file` or `allow_pickle` for its own argument.
    content = io.BytesIO()  # zipfile trusts a file's position, and that of /dev/null never moves.
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    with atomic_write(path) as file:
        file.write(content.getbuffer())


def print_summary(outputs: Mapping[str, np.ndarray]) -> None:
    rows = [(name, array.dtype, list(array.shape), *_statistics(array)) for name, array in outputs.items()]
    headers = ["Output", "Type", "Shape", "Min", "Mean", "Max", "Max at", "Values"]
    print_table(headers, rows, right=["Min", "Mean", "Max", "Max at"])


def read_labels(path: Path, tensors: Sequence[Tensor]) -> Classes:
    labels = _lines(bytes(map_file(path)))
    if classes := _match(labels, tensors):
        return classes
    outputs = ", ".join(map(str, tensors))
    raise InputError(f"{path} has {len(labels)} labels, but no output has that many scores. The outputs are {outputs}")


def packed_labels(model: Path, tensors: Sequence[Tensor]) -> Classes:
    """TFLite's metadata tools append a zip archive of label files to a model. The first is the default language."""
    classes: Classes = {}
    try:
        with zipfile.ZipFile(model) as archive:
            for member in archive.infolist()[:_MOST_PACKED]:
                with archive.open(member) as labels:
                    classes = _match(_lines(labels.read(_LONGEST_PACKED)), tensors) | classes
    except Exception:  # zipfile passes on whatever its decompressors raise.
        pass  # Most models have none, and a model runs without them.
    return classes


def print_top_classes(outputs: Mapping[str, np.ndarray], classes: Classes) -> None:
    for tensor, labels in classes.items():
        samples = outputs[tensor.name].reshape(-1, len(labels)).astype(float)
        if tensor.quantization:
            samples = (samples - tensor.quantization.zero_points) * tensor.quantization.scales
        for scores in samples:
            best = np.argsort(-scores, kind="stable")[:_SHOWN_CLASSES]
            print()
            rows = [(index, f"{scores[index]:.4f}", labels[index]) for index in best]
            print_table(["Class", "Score", "Label"], rows, right=["Class", "Score"])


def _statistics(array: np.ndarray) -> list[object]:
    if not array.size:
        return [""] * 5
    with np.errstate(invalid="ignore"):
        numbers = array.min(), array.mean(dtype=float), array.max()
    first = " ".join(map(_number, array.flat[:_SHOWN_VALUES])) + " ..." * (array.size > _SHOWN_VALUES)
    return [*map(_number, numbers), array.argmax(), first]


def _number(value: np.generic) -> str:
    return f"{value:.4g}" if isinstance(value, np.floating) else str(value)


def _match(labels: list[str], tensors: Sequence[Tensor]) -> Classes:
    sizes = {tensor: math.prod(tensor.shape[1:] or tensor.shape) for tensor in tensors}
    return {tensor: labels for tensor, size in sizes.items() if size == len(labels) > 0 and size in tensor.shape}


def _lines(data: bytes) -> list[str]:
    return data.decode(errors="replace").rstrip().splitlines()
