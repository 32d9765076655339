"""Decides whether a model may run a batch as independent samples, which is how a dynamic batch runs.

The proof is by fingerprints. Each element gets a hash of the computation that makes it, with random numbers for the
inputs. Unlike real values these neither round nor saturate, so a sample's outputs have the same fingerprints in a batch
as alone only if they are computed in the same way, from that sample and nothing else.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.ir import Graph, Tensor
from gpuc.ir.graph import interpret, value

_REMEDY = "Compile it without --dynamic-batch, giving the batch size with --shape."
_LARGEST = 1 << 28
"""The most elements to fingerprint at once."""


def check_samples_are_independent(single: Graph, pair: Graph | None) -> None:
    """`single` and `pair` are the model at batch sizes 1 and 2. A model that is wired for one sample has no pair."""
    for port in single.inputs + single.outputs:
        if port.tensor.shape[:1] != (1,):
            raise ModelError(f"{port.name!r} has no batch axis: its shape is {list(port.tensor.shape)}. {_REMEDY}")
    if pair is None:
        return
    if (largest := max(x.size for x in ir.ancestors(pair.results + pair.placeholders))) > _LARGEST:
        raise ModelError(f"A step of {largest // 2:,} elements a sample is too large to batch. {_REMEDY}")
    rng = np.random.default_rng(0)
    feeds = {port.name: rng.integers(1 << 32, size=port.tensor.shape, dtype=np.uint32) for port in pair.inputs}
    alone = [_fingerprints(single, {name: feed[n : n + 1] for name, feed in feeds.items()}) for n in range(2)]
    for port, together, *apart in zip(pair.outputs, _fingerprints(pair, feeds), *alone, strict=True):
        if not np.array_equal(together, np.concatenate(apart)):
            raise ModelError(f"The model mixes samples: output {port.name!r} depends on the whole batch. {_REMEDY}")


def _fingerprints(graph: Graph, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    def fingerprint(x: Tensor, operands: Sequence[np.ndarray]) -> np.ndarray:
        if x.static:
            return value(x, operands, {})
        if isinstance(x.op, ir.Input):
            return feeds.get(x.op.name, np.zeros(x.shape, np.uint32))
        return np.broadcast_to(_trace(x, operands), x.shape)

    outputs = [port.tensor for port in graph.outputs]
    with np.errstate(over="ignore"):
        return interpret(outputs, fingerprint)


def _trace(x: Tensor, operands: Sequence[np.ndarray]) -> np.ndarray:
    hashes = [_bits(array) if y.static else array for y, array in zip(x.inputs, operands, strict=True)]
    match x.op:
        case ir.Map(function):
            return _mix(function, *hashes)
        case ir.Reduce(function, axes):
            return _mix(function, _sum(hashes[0], axes))
        case ir.Contract(depth):
            axes = tuple(range(x.rank - 1, x.rank - 1 + depth))
            a, b = (_sum(array, axes) for array in hashes)
            return _mix("contract", a.reshape(*x.shape[:-1], 1), b.squeeze(axes))
        case ir.View(index, fill):
            # An index that is known only at run time could pick any element along its axis.
            unknown = {f"v{n}": hashes[n + 1] for n, y in enumerate(x.inputs[1:]) if not y.static}
            axes = tuple(axis for axis, expr in enumerate(index) if expr.variables & unknown.keys())
            source = np.broadcast_to(_sum(hashes[0], axes), x.inputs[0].shape) if axes else hashes[0]
            lookups = [array if y.static else array * 0 for y, array in zip(x.inputs[1:], operands[1:], strict=True)]
            taken = ir.View(index, zlib.crc32(repr(fill).encode())).evaluate([source, *lookups], x.shape)
            return _mix("lookup", taken, *unknown.values()) if unknown else taken
        case ir.Reshape() | ir.Transpose() | ir.Concat():
            return x.op.evaluate(hashes, x.shape)
    raise AssertionError(x)


def _bits(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32).view(np.uint32)


def _sum(hashes: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return np.asarray(hashes.sum(axes, np.uint32, keepdims=True))


def _mix(name: str, *hashes: np.ndarray) -> np.ndarray:
    mixed = np.asarray(zlib.crc32(name.encode()), np.uint32)
    for array in hashes:
        mixed = (mixed ^ array) * np.uint32(0x9E3779B1)
        mixed = mixed ^ (mixed >> 15)
    return mixed
