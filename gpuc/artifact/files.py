"""Whole files, read without a copy and written without a half-done state."""

import hashlib
import mmap
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gpuc.errors import GpucError, ModelError

StrPath = str | os.PathLike[str]


def map_file(path: StrPath) -> memoryview:
    try:
        with open(path, "rb") as file:
            # Empty files and pipes have no size, and cannot be mapped.
            mappable = os.fstat(file.fileno()).st_size > 0
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mappable else file.read())
    except OSError as error:
        raise GpucError(f"cannot read {path}: {error.strerror}") from error


def file_sha256(path: StrPath) -> str:
    return hashlib.sha256(map_file(path)).hexdigest()


def external_file(model: Path, location: str) -> Path:
    """A file of weights that a model names, which must lie in the model's own folder."""
    folder = model.parent.resolve()
    path = Path(os.path.realpath(folder / location.replace("\0", "?")))
    # A model hub's cache links both the model and its data into one store of files.
    linked_alike = ".." not in Path(location).parts and path.parent == model.resolve().parent
    if Path(location).is_absolute() or not (path.is_relative_to(folder) or linked_alike):
        raise ModelError(
            f"its external data {location!r} is outside the model's folder. Put the file itself, not a link, there"
        )
    if not os.path.isfile(path):
        raise ModelError(f"its external data file {location!r} is missing. Put it in {folder}")
    return path


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """A file that replaces `path` once the block has ended well. Until then, whatever is at `path` stays whole."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # Renaming over /dev/null or a pipe would destroy it.
            with open(path, "wb") as file:
                yield file
            return
        target = Path(path).resolve()
        # Not tempfile, whose files ignore the umask and are private to their owner.
        partial = target.with_name(f".gpuc-{secrets.token_hex(8)}.partial")
        try:
            with open(partial, "xb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise GpucError(f"cannot write {path}: {error.strerror}") from error
