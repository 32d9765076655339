"""Makes up inputs of several kinds, since a trained model may answer plain noise with nothing but zeros."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuc import ir
from gpuc.artifact import Tensor

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Sample:
    kind: str
    arrays: list[np.ndarray]
    """In the order of the inputs."""


def _noise(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.random(shape, np.float32)


def _clouds(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Like a photograph, it has as much contrast at each scale as at the next."""
    total = np.zeros(shape, np.float32)
    for octave in range(1, max(shape, default=1).bit_length() + 1):
        layer = rng.standard_normal([min(length, 1 << octave) for length in shape], np.float32)
        for axis, length in enumerate(shape):
            at = np.linspace(0, layer.shape[axis] - 1, length, dtype=np.float32)
            share = (at % 1).reshape(-1, *[1] * (len(shape) - 1 - axis))
            below, above = (layer.take(step(at).astype(int), axis) for step in (np.floor, np.ceil))
            layer = below + (above - below) * share
        total += layer * 0.7**octave
    return 0.5 + 0.5 * np.tanh(1.5 * total)


def _patches(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """With sharp edges, and grain so that no two places tie."""
    return 0.9 * np.round(_clouds(rng, shape) * 3) / 3 + 0.1 * _noise(rng, shape)


def _strokes(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Short dark marks on a light ground, the same in each colour."""
    colourless = [1 if length <= 4 else length for length in shape]
    marks = np.sin(40 * _clouds(rng, tuple(colourless))) > 0.6
    return np.where(marks & (_clouds(rng, tuple(colourless)) > 0.5), 0, 0.95) + 0.05 * _noise(rng, shape)


Kind = tuple[str, Callable[[np.random.Generator, Shape], np.ndarray], float, float]
"""A name, a pattern of values from 0 to 1, and the range that floats take."""

USUAL: list[Kind] = [
    ("noise from 0 to 1", _noise, 0, 1),
    ("clouds from 0 to 1", _clouds, 0, 1),
    ("patches from -1 to 1", _patches, -1, 1),
    ("clouds from -2 to 2", _clouds, -2, 2),
]
LOUD: list[Kind] = [
    ("strokes from -2 to 2", _strokes, -2, 2),
    ("clouds from 0 to 255", _clouds, 0, 255),
    ("noise from -255 to 255", _noise, -255, 255),
]
"""For a model that the usual kinds leave silent."""


def make_samples(inputs: Sequence[Tensor], extents: Mapping[str, int], kinds: Sequence[Kind]) -> Iterator[Sample]:
    """`extents` says of each input that holds indices how many there are. Other integers are taken for masks."""
    rng = np.random.default_rng(0)
    for number, (name, pattern, low, high) in enumerate(kinds):
        arrays = []
        for tensor in inputs:
            dtype, unit = np.dtype(tensor.dtype), pattern(rng, tensor.shape).astype(np.float64)
            if dtype.kind == "f":
                values = low + (high - low) * unit
            elif tensor.name in extents:
                # Arithmetic on the way to a table may take an index past its end, so one sample's stay small.
                values = np.floor(unit * min(extents[tensor.name], np.iinfo(dtype).max, np.inf if number else 2))
            elif dtype.kind != "b" and (tensor.quantization or dtype.itemsize <= 2):  # Pixels, sound or steps.
                limits = np.iinfo(dtype if dtype.itemsize <= 2 else np.int16)
                values = np.round(limits.min + unit * (limits.max - limits.min))
            else:
                values = np.where(unit < 0.3 * (number % 2), 0, 1)
            arrays.append(np.asarray(values).astype(dtype))
        yield Sample(name, arrays)


def index_extents(graph: ir.Graph) -> dict[str, int]:
    """For each input whose integers pick elements, the length of the shortest axis that they pick from."""
    extents: dict[ir.Tensor, int] = {}

    def bound(x: ir.Tensor, extent: int) -> None:
        if x.dtype.kind in "iu":
            extents[x] = min(extents.get(x, extent), extent)

    for x in reversed(ir.ancestors(graph.results)):
        picks = isinstance(x.op, ir.View)
        if x in extents and not isinstance(x.op, ir.Reduce | ir.Contract):
            for operand in x.inputs[:1] if picks else x.inputs:
                bound(operand, extents[x])
        if isinstance(x.op, ir.View):
            for position, extent in zip(x.op.index, x.inputs[0].shape, strict=True):
                for n, lookup in enumerate(x.inputs[1:]):
                    if f"v{n}" in position.variables:
                        bound(lookup, extent)
    return {port.name: extents[port.tensor] for port in graph.inputs if port.tensor in extents}
