"""Inputs for timing or checking a model when the user gives none."""

from collections.abc import Sequence

import numpy as np

from gpuc.artifact import Tensor


def seeded_inputs(tensors: Sequence[Tensor], batch: int) -> dict[str, np.ndarray]:
    """Made-up inputs that nearly every model takes: none is negative, or too large to be an index or a mask."""
    rng, feeds = np.random.default_rng(0), {}
    for tensor in tensors:
        shape, dtype = [batch if length < 0 else length for length in tensor.shape], np.dtype(tensor.dtype)
        if dtype.kind == "f":
            values: np.ndarray = rng.random(shape, np.float32)
        elif dtype.kind != "b" and (tensor.quantization or dtype.itemsize == 1):  # Pixels or quantized values.
            limits = np.iinfo(dtype if dtype.itemsize <= 2 else np.int16)
            values = rng.integers(limits.min, limits.max, shape, endpoint=True)
        else:
            values = rng.integers(0, 1, shape, endpoint=True)
        feeds[tensor.name] = np.asarray(values).astype(dtype)
    return feeds
