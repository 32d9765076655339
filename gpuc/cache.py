"""Keeps the artifacts of source models that are run directly, so that each is compiled once."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import gpuc
from gpuc.artifact import CompiledModel, file_sha256
from gpuc.errors import GpucError
from gpuc.runtime import describe_device
from gpuc.store import Store, own_code

_MAX_BYTES = 2 << 30

_log = logging.getLogger("gpuc")


def compile_for_host(
    source: Path, shapes: Mapping[str, tuple[int, ...]], dims: Mapping[str, int], precision: str, device: str | None
) -> CompiledModel:
    """The model compiled for the device, from the cache if nothing that went into it has changed."""
    store = Store("models", _MAX_BYTES, checksum=False)  # An artifact has its own.
    options = sorted(shapes.items()), sorted(dims.items()), precision
    key = repr((file_sha256(source), options, describe_device(device), own_code()))
    if entry := store.get(key):
        with suppress(GpucError):  # A damaged entry is simply made again.
            model = CompiledModel(entry)
            if all(file_sha256(source.parent / name) == sha for name, sha in model.manifest.origin.external_files):
                return model

    _log.info("compiling %s for this device", source)
    model = gpuc.compile(source, shapes=shapes, dims=dims, precision=precision, target="host", device=device)
    store.put(key, model.to_bytes())
    return model
