"""What `gpuc run` prints of the outputs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from gpuc.artifact import CompiledModel, Tensor, map_file
from gpuc.artifact.labels import class_count, parse_labels
from gpuc.cli.tables import print_table
from gpuc.errors import InputError

_SHOWN_VALUES = 4
_NUMBERS = "Min", "Mean", "Max", "Max at", "Sample", "Class", "Score"

Classes = dict[Tensor, Sequence[str]]
"""The labels of each output that holds one score for each."""
Row = dict[str, object]


def find_classes(model: CompiledModel, labels: Path | None, wanted: bool) -> Classes:
    """With these labels, or else those from the source model. If `wanted`, classes with no labels will do."""
    packed = [text.split("\n") for text in model.manifest.origin.labels]
    lists = [parse_labels(bytes(map_file(labels)), str(labels))] if labels else packed
    counts = {tensor: n for tensor in model.outputs if (n := class_count(tensor.shape))}
    classes: Classes = {tensor: names for names in lists for tensor, n in counts.items() if n == len(names)}
    outputs = f"The outputs are {', '.join(map(str, model.outputs))}"
    if labels and not classes:
        hint = ". Many models have a background class first: add or remove that line"
        near = any(abs(n - len(lists[0])) == 1 for n in counts.values())
        raise InputError(
            f"{labels} has {len(lists[0])} labels, but no output has that many scores. {outputs}{hint * near}"
        )
    if wanted and not counts:
        raise InputError(f"--top needs an output that is a row of scores. {outputs}")
    return classes or {tensor: [""] * n for tensor, n in counts.items() if wanted}


def summarise(outputs: Mapping[str, np.ndarray]) -> Iterator[Row]:
    for name, array in outputs.items():
        yield {"Output": name, "Type": array.dtype, "Shape": list(array.shape), **_statistics(array)}


def top_classes(outputs: Mapping[str, np.ndarray], classes: Classes, most: int) -> Iterator[Row]:
    for tensor, labels in classes.items():
        samples = tensor.real_values(outputs[tensor.name]).reshape(-1, len(labels)).astype(float)
        for sample, scores in enumerate(samples):
            where: Row = {"Output": tensor.name} if len(classes) > 1 else {}
            where |= {"Sample": sample} if len(samples) > 1 else {}
            for index in np.argsort(-scores, kind="stable")[:most]:
                yield where | {"Class": index, "Score": f"{scores[index]:.4f}", "Label": labels[index]}


def print_rows(rows: Sequence[Row]) -> None:
    headers = list(dict.fromkeys(header for row in sorted(rows, key=len, reverse=True) for header in row))
    print_table(headers, ([row.get(header, "") for header in headers] for row in rows), right=_NUMBERS)


def _statistics(array: np.ndarray) -> Row:
    if not array.size:
        return {}
    with np.errstate(invalid="ignore"):
        least, mean, most = map(_number, (array.min(), array.mean(dtype=float), array.max()))
    first = " ".join(map(_number, array.flat[:_SHOWN_VALUES])) + " ..." * (array.size > _SHOWN_VALUES)
    return {"Min": least, "Mean": mean, "Max": most, "Max at": array.argmax(), "Values": first}


def _number(value: np.generic) -> str:
    return f"{value:.4g}" if isinstance(value, np.floating) else str(value)
