"""Finds which of the source model's tensors each stored tensor is, so that a checker can compare the two."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gpuc import ir
from gpuc.artifact.records import SourceTensor
from gpuc.ir import Landmark, Tensor

_Found = tuple[str, SourceTensor]
"""The source op, and how its result becomes the tensor."""


class Landmarks:
    def __init__(self, landmarks: Iterable[Landmark]) -> None:
        self._found: dict[Tensor, _Found] = {}
        for landmark in landmarks:  # The first to name a tensor made it, and the later ones only rearrange it.
            x, source = landmark.tensor, SourceTensor(landmark.key, (landmark.tensor.size,), (0,))
            self._found.setdefault(x, (landmark.source_op, source))
            while isinstance(x.op, ir.Reshape) or (isinstance(x.op, ir.Transpose) and len(source.order) == 1):
                if isinstance(x.op, ir.Transpose):
                    source = replace(source, shape=x.shape, order=tuple(np.argsort(x.op.order).tolist()))
                (x,) = x.inputs
                self._found.setdefault(x, (landmark.source_op, source))

    def find(self, x: Tensor) -> tuple[str, SourceTensor | None]:
        """A quantized tensor is often stored as the next operator wants it: less its zero point, or scaled too."""
        y, scale, shift = x, 1.0, 0.0
        while y not in self._found:
            function = y.op.function if isinstance(y.op, ir.Map) else ""
            exact = y.dtype.kind == "f" or (y.dtype.itemsize >= 4 and function != "mul")  # Others may wrap.
            if function in ("add", "sub", "mul") and exact and (number := _number(y.inputs[1])) is not None:
                if function == "mul":
                    scale *= number
                else:
                    shift += scale * (number if function == "add" else -number)
            elif not (isinstance(y.op, ir.Reshape) or function == "to_float" or _widens(y)):
                return "".join(x.origin[-1:]), None
            y = y.inputs[0]
        source_op, source = self._found[y]
        return source_op, replace(source, scale=scale, shift=shift)


def _number(x: Tensor) -> float | None:
    return float(x.op.array.item()) if isinstance(x.op, ir.Constant) and x.size == 1 else None


def _widens(x: Tensor) -> bool:
    return x.op == ir.Map("copy") and x.size == x.inputs[0].size and np.can_cast(x.inputs[0].dtype, x.dtype)
