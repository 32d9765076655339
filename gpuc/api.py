"""`gpuc.compile`: from a source model to a compiled one."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuc import __version__
from gpuc.artifact import CompiledModel, CompiledModelOptions, Origin
from gpuc.artifact.labels import packed_labels
from gpuc.compiler import compile_graph
from gpuc.compiler.batching import check_samples_are_independent
from gpuc.errors import GpucError, ModelError
from gpuc.frontend import Request, load_graph
from gpuc.ir import Graph
from gpuc.kernels.target import Target
from gpuc.targets import check_tunable, find_target


def compile(
    source: str | os.PathLike[str] | bytes,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    precision: str = "fp32",
    target: str | os.PathLike[str] = "portable",
    dynamic_batch: bool = False,
    tune: bool = False,
    signature: str | None = None,
    device: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> CompiledModel:
    """Compile a .tflite or .onnx model, given as a path or as the file's bytes.

    `shapes` fixes open dimensions by input, and `dims` by the dimension's name. `target` is `portable`, `videocore`,
    `mali`, `adreno`, the path of a file from `gpuc devices --json`, or `host`, which compiles for `device`. `signature`
    picks one of a .tflite model's signatures. `tune` times schedules on `device`, and calls `progress(done, total)` as
    it goes.
    """
    if precision not in ("fp32", "fp16"):
        raise GpucError(f"There is no precision {precision!r}. Use fp32 or fp16.")
    target_name, chosen = find_target(target, device)
    if tune:
        check_tunable(target_name, chosen, device)
    data, path = _read(source)
    request = Request(shapes or {}, dims or {}, signature)
    graph, origin = load_graph(data, replace(request, batch=1, rebatch=True) if dynamic_batch else request, path)
    if dynamic_batch:
        check_samples_are_independent(graph, _load_pair(data, request, path, graph))
        chosen = chosen.for_batches()
    if origin.format == "tflite":
        origin = replace(origin, labels=packed_labels(data, [port.tensor.shape for port in graph.outputs]))
    del data  # The graph holds on to what it needs of the file.
    options = CompiledModelOptions(
        dynamic_batch,
        precision,
        target_name,
        tuple((name, tuple(map(int, shape))) for name, shape in sorted(request.shapes.items())),
        tuple(sorted(request.dims.items())),
        signature or "",
    )
    return compile_lowered(graph, chosen, options, origin, tune, device, progress)


def compile_lowered(
    graph: Graph,
    target: Target,
    options: CompiledModelOptions,
    origin: Origin,
    tune: bool,
    device: str | None,
    progress: Callable[[int, int], None] | None = None,
) -> CompiledModel:
    origin = replace(origin, compiler=__version__)
    if not tune:
        return CompiledModel(compile_graph(graph, target, options, origin))
    from gpuc.tuning import compile_tuned  # It needs a GL library.

    return CompiledModel(compile_tuned(graph, target, options, origin, device, progress or (lambda done, total: None)))


def _load_pair(data: bytes, request: Request, path: Path | None, single: Graph) -> Graph | None:
    """The model for a batch of two, or None if the file fixes the batch size and is wired for just one sample."""
    pair, _ = load_graph(data, replace(request, batch=2), path)
    fixed = [port.name for port in pair.inputs if port.tensor.shape[:1] != (2,)]
    if not fixed:
        return pair
    if len(fixed) < len(pair.inputs):
        raise ModelError(f"Input {fixed[0]!r} has no batch axis, which --dynamic-batch needs of every input.")
    try:
        pair, _ = load_graph(data, replace(request, batch=2, rebatch=True), path)
    except ModelError:
        return None
    sizes = [(one.tensor, two.tensor) for one, two in zip(single.outputs, pair.outputs, strict=True)]
    return None if any(two.shape[:1] == (1,) and two.size == 2 * one.size for one, two in sizes) else pair


def _read(source: str | os.PathLike[str] | bytes) -> tuple[bytes, Path | None]:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), None
    path = Path(source)
    try:
        return path.read_bytes(), path
    except OSError as error:
        if os.path.isfile(path / "saved_model.pb"):
            raise ModelError(f"{path} is a TensorFlow SavedModel. Convert it with tf.lite.TFLiteConverter.") from None
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
