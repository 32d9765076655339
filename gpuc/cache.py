"""Keeps the artifacts of source models that are run directly, so that each is compiled once."""

import hashlib
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

import gpuc
from gpuc.artifact import CompiledModel, load, map_file
from gpuc.errors import GpucError
from gpuc.runtime import describe_device

_MAX_BYTES = 2 << 30

_log = logging.getLogger("gpuc")


def cache_dir() -> Path:
    return Path(os.environ.get("GPUC_CACHE_DIR") or platformdirs.user_cache_path("gpuc"))


def compile_for_host(
    source: Path, shapes: Mapping[str, tuple[int, ...]], dims: Mapping[str, int], device: str | None
) -> CompiledModel:
    """The model compiled for the device, from the cache if nothing that went into it has changed."""
    key = _sha256(source), sorted(shapes.items()), sorted(dims.items()), describe_device(device), _own_code()
    entry = cache_dir() / "models" / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.gpuc"
    with suppress(GpucError):  # A missing or damaged entry is simply made again.
        model = load(entry)
        if all(_sha256(source.parent / name) == digest for name, digest in model.manifest.origin.external_files):
            return model

    _log.info("compiling %s for this device", source)
    model = gpuc.compile(source, shapes=shapes, dims=dims, target="host", device=device)
    try:
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(entry.parent, model.size)
        model.save(entry)
    except (OSError, GpucError) as error:
        _log.warning("the compiled model was not cached (%s). GPUC_CACHE_DIR moves the cache", error)
    return model


def _make_room(folder: Path, size: int) -> None:
    """Deletes the oldest entries. Every upgrade of gpuc or a driver strands some."""
    with suppress(FileNotFoundError):  # Another process is at the same work.
        for entry in sorted(folder.glob("*.gpuc"), key=os.path.getmtime, reverse=True):
            size += entry.stat().st_size
            if size > _MAX_BYTES:
                entry.unlink()


def _own_code() -> list[str]:
    """Not the version, which stays the same while somebody works on a checkout."""
    return [_sha256(file) for file in sorted(Path(__file__).parent.rglob("*.py"))]


def _sha256(path: Path) -> str:
    return hashlib.sha256(map_file(path)).hexdigest()
