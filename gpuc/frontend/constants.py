"""Operands that must be known when a model is compiled, because they decide a shape."""

from collections.abc import Iterable

import numpy as np

from gpuc.errors import ModelError, UnsupportedError
from gpuc.ir.limits import MAX_LIST


class NotConstantError(UnsupportedError):
    """A shape depends on the data. `inputs` names the model's inputs that it comes from, where the front end tells."""

    def __init__(self, message: str, inputs: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.inputs = frozenset(inputs)


def as_list(values: np.ndarray, most: int = MAX_LIST) -> list:
    """Lengths, axes or the like. A few nodes can make millions, and operators go through them one by one."""
    if values.size > most:
        raise ModelError(f"it is given a list of {values.size:,} lengths or axes, and takes at most {most:,}")
    return values.ravel().tolist()
