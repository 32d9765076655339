"""Class names: the files that hold them, and the outputs that they fit."""

import io
import json
import math
import zipfile
from collections.abc import Sequence
from contextlib import suppress

from gpuc.errors import InputError

_MOST_PACKED, _LONGEST_PACKED = 64, 1 << 22


def parse_labels(data: bytes, file_name: str = "") -> list[str]:
    """From a JSON list, a JSON object by index or a Hugging Face config.json. Else from lines, unless named .json."""
    cause = "it holds no list"
    try:
        if isinstance(names := json.loads(data), dict):
            names = names.get("id2label", names)
        if isinstance(names, dict):
            names = [names[str(index)] for index in range(len(names))]
        if isinstance(names, list):  # Keras and torchvision pair each name with its WordNet id.
            return [" ".join(str(name[-1] if isinstance(name, list) else name).split()) for name in names]
    except LookupError:
        cause = "its names are not numbered from 0 without a gap"
    except (ValueError, RecursionError) as error:
        cause = f"it is not valid JSON ({error})"
    if file_name.lower().endswith(".json"):
        raise InputError(f"cannot read labels from {file_name}: {cause}. Correct it, or give one name a line in a .txt")
    return data.decode(json.detect_encoding(data), errors="replace").rstrip().splitlines()


def class_count(shape: Sequence[int]) -> int:
    """How many scores each sample of such an output has, or 0 if it is no row of scores."""
    size = math.prod(shape[1:] or shape)
    return size if size > 0 and size in shape else 0


def packed_labels(model: bytes, shapes: Sequence[Sequence[int]]) -> tuple[str, ...]:
    """TFLite's metadata tools append a zip archive to a model. Of lists that fit, the first is the default language."""
    found: dict[int, str] = {}
    counts = set(map(class_count, shapes)) - {0}
    # Most models have none, and zipfile passes on whatever its decompressors raise.
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(model)) as archive:
        for member in archive.infolist()[:_MOST_PACKED]:
            with archive.open(member) as file:
                if len(labels := parse_labels(file.read(_LONGEST_PACKED))) in counts:
                    found.setdefault(len(labels), "\n".join(labels).encode(errors="replace").decode())
    return tuple(found.values())
