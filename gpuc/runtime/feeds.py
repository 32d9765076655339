"""Checks the caller's arrays against a model's inputs."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpuc.artifact import Tensor
from gpuc.errors import InputError


class FeedChecker:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        """A first axis of -1 is a dynamic batch."""
        self._inputs = [(tensor, np.dtype(tensor.dtype), _storable_range(tensor)) for tensor in inputs]
        self._names = {tensor.name for tensor in inputs}

    def __call__(self, feeds: Mapping[str, ArrayLike]) -> tuple[list[np.ndarray], int]:
        """The arrays in the order of the inputs, and the number of samples in them."""
        if not hasattr(feeds, "keys") or feeds.keys() != self._names:
            raise self._wrong_names(feeds)
        arrays, batch = [], None
        for tensor, dtype, storable in self._inputs:
            array, shape = _as_array(tensor, feeds[tensor.name]), tensor.shape
            if shape and shape[0] < 0 and array.ndim == len(shape):
                batch = len(array) if batch is None else batch
                shape = (batch, *shape[1:])
            if array.shape != shape or array.dtype != dtype:
                raise InputError(
                    f"input {tensor.name!r} must be {dtype} {list(shape)}, but is {array.dtype} {list(array.shape)}"
                )
            if storable and array.size:
                _check_values(tensor, array, storable)
            arrays.append(array)
        return arrays, 1 if batch is None else batch

    def _wrong_names(self, feeds: object) -> InputError:
        if isinstance(feeds, Mapping):
            problems = [f"there is no input {name!r}" for name in feeds if name not in self._names]
            problems += [f"input {name!r} is missing" for name in sorted(self._names - set(feeds))]
        else:
            problems = [f"the inputs must be a dict from names to arrays, not {type(feeds).__name__}"]
        expected = ", ".join(str(tensor) for tensor, _, _ in self._inputs)
        return InputError(f"{'; '.join(problems)}. The model takes {expected or 'no inputs'}")


def _as_array(tensor: Tensor, value: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"input {tensor.name!r} is not an array: {error}") from error


def _storable_range(tensor: Tensor) -> np.iinfo | None:
    """The integers that fit the tensor's storage, if its type has others."""
    narrowed = np.issubdtype(tensor.storage, np.integer) and not np.can_cast(tensor.dtype, tensor.storage)
    return np.iinfo(tensor.storage) if narrowed else None


def _check_values(tensor: Tensor, array: np.ndarray, storable: np.iinfo) -> None:
    for value in array.min().item(), array.max().item():
        if not storable.min <= value <= storable.max:
            raise InputError(
                f"input {tensor.name!r} holds {value}, but the GPU computes {tensor.dtype} as {tensor.storage}, "
                f"from {storable.min} to {storable.max}"
            )
