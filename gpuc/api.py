"""`gpuc.compile`: from a source model to a compiled one."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuc import __version__
from gpuc.artifact import CompiledModel, CompiledModelOptions
from gpuc.compiler import compile_graph
from gpuc.errors import GpucError, ModelError
from gpuc.frontend import Request, load_graph
from gpuc.kernels.target import Target, target_for_device


def compile(
    source: str | os.PathLike[str] | bytes,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    precision: str = "fp32",
    target: str = "portable",
    dynamic_batch: bool = False,
    tune: bool = False,
    signature: str | None = None,
    device: str | None = None,
) -> CompiledModel:
    """Compile a .tflite or .onnx model, given as a path or as the file's bytes.

    `shapes` fixes open dimensions by input, and `dims` by the dimension's name. `target` is `portable`, which needs no
    GPU, or `host`, which compiles for `device`. `signature` picks one of a .tflite model's signatures.
    """
    if precision != "fp32":
        raise GpucError(f"The precision {precision!r} is not available. Use fp32.")
    if tune:
        raise GpucError("Tuning is not available. Compile for the target 'host' to fit this machine's device.")
    chosen = _find_target(target, device)
    data, folder = _read(source)
    request = Request(shapes or {}, dims or {}, signature)
    graph, origin = load_graph(data, request, folder)
    options = CompiledModelOptions(
        dynamic_batch,
        precision,
        chosen.name,
        tuple((name, tuple(map(int, shape))) for name, shape in sorted(request.shapes.items())),
        tuple(sorted(request.dims.items())),
        signature or "",
    )
    return CompiledModel(compile_graph(graph, chosen, options, replace(origin, compiler=__version__)))


def _find_target(name: str, device: str | None) -> Target:
    if name == "portable":
        return Target()
    if name != "host":
        raise GpucError(f"There is no target {name!r}. Use portable or host.")
    from gpuc.runtime import describe_device  # Only this target needs a GL library.

    found = describe_device(device)
    return target_for_device(found.limits, found.cores, found.software)


def _read(source: str | os.PathLike[str] | bytes) -> tuple[bytes, Path | None]:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), None
    path = Path(source)
    try:
        return path.read_bytes(), path.parent
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
