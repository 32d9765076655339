"""The ways in which a .tflite file stores a constant's elements."""

from math import prod

import numpy as np
import tflite
from flatbuffers.table import Table

from gpuc.ir import Shape, reserve

PORT_TYPES = ("float32", "float16", "int64", "int32", "int16", "uint16", "int8", "uint8", "bool")
"""The element types that a model's inputs and outputs may have."""

DTYPES: dict[str, np.dtype] = {name: np.dtype(name) for name in PORT_TYPES} | {
    "float64": np.dtype(np.float32),
    "bfloat16": np.dtype(np.float32),
    "int4": np.dtype(np.int8),
    "int2": np.dtype(np.int8),
    "uint4": np.dtype(np.uint8),
    "complex64": np.dtype(np.complex64),
}
"""What each element type is computed as."""

_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def decode(raw: np.ndarray, kind: str) -> np.ndarray | None:
    """The elements in a buffer's bytes, or None for a type that gpuc has no use for."""
    if kind in ("int4", "uint4", "int2", "bfloat16", "float64"):
        reserve(raw.size, 2)  # Any number of tensors may name one buffer.
    if kind in ("int4", "uint4", "int2"):
        bits = int(kind[-1])
        # Moving each field to the top of its byte and back extends its sign.
        fields = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return fields.view(DTYPES[kind]).ravel() >> 8 - bits
    if kind == "bfloat16":
        return (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return raw.view(kind).astype(DTYPES[kind], copy=False) if kind in DTYPES else None


def densify(values: np.ndarray, shape: Shape, sparsity: tflite.SparsityParameters) -> np.ndarray:
    """Expand a tree with a level for each axis, and then for each axis of a block. A level is dense or compressed."""
    reserve(*shape)
    order = sparsity.TraversalOrderAsNumpy().tolist()
    blocked = [sparsity.BlockMap(n) for n in range(sparsity.BlockMapLength())]
    levels = {axis: sparsity.DimMetadata(n) for n, axis in enumerate(order)}
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for n, axis in enumerate(blocked):
        strides.append(strides[axis])
        strides[axis] *= levels[len(shape) + n].DenseSize()

    positions = np.zeros(1, np.int64)
    for axis, level in levels.items():
        if level.Format() == tflite.DimensionType.DENSE:
            counts, indices = np.full(len(positions), level.DenseSize()), None
        else:
            counts = np.diff(_indices(level.ArraySegmentsType(), level.ArraySegments()))
            indices = _indices(level.ArrayIndicesType(), level.ArrayIndices())
        if not 0 <= counts.sum() <= prod(shape):
            raise ValueError("a sparse tensor has more elements than its shape")
        if indices is None:
            indices = np.tile(np.arange(level.DenseSize()), len(positions))
        positions = np.repeat(positions, counts) + indices * strides[axis]
    dense = np.zeros(prod(shape), values.dtype)
    dense[positions] = values[: len(positions)]
    return dense.reshape(shape)


def _indices(kind: int, table: Table) -> np.ndarray:
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return vector.ValuesAsNumpy().astype(np.int64) if vector.ValuesLength() else np.empty(0, np.int64)
