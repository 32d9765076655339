"""What a model keeps from one run to the next: variable tensors and resource variables."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.frontend.tflite.model import TensorInfo
from gpuc.frontend.tflite.values import dtype_of, zero_of
from gpuc.ir import Tensor

ON_RESOURCES = {"ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE"}
"""The operators that use resource variables."""


@dataclass
class Variables:
    """A state starts at zero, so each holds its variable's difference from the initial value."""

    current: dict[Hashable, Tensor] = field(default_factory=dict)
    _kept: dict[Hashable, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """The placeholder and the initial value of each variable that outlives a run."""

    def copy(self) -> "Variables":
        return Variables(dict(self.current), dict(self._kept))

    def keep(self, key: Hashable, initial: Tensor) -> None:
        """Make a variable start the first run as `initial`, and each later run as the one before left it."""
        wide = ir.cast(initial, np.float32 if initial.dtype.kind == "f" else np.int32)
        placeholder = ir.placeholder(f"<state {len(self._kept)}>", wide.shape, wide.dtype)
        self._kept[key] = placeholder, wide
        self.current[key] = ir.cast(placeholder + wide, initial.dtype)

    def read_tensor(self, info: TensorInfo) -> Tensor:
        if info not in self.current:
            self.keep(info, ir.broadcast_to(ir.constant(zero_of(info), dtype_of(info)), info.shape))
        return self.current[info]

    def write_tensor(self, info: TensorInfo | None, x: Tensor) -> None:
        if info is None or not info.variable:
            raise ModelError("its state is not in a variable tensor")
        self.current[info] = ir.reshape(x, info.shape)

    def states(self) -> tuple[ir.State, ...]:
        states = []
        for key, (placeholder, initial) in self._kept.items():
            final = self.current[key]
            if final.shape != initial.shape:
                raise ModelError(f"A variable of shape {list(initial.shape)} is given the shape {list(final.shape)}.")
            states.append(ir.State(placeholder, ir.cast(final, initial.dtype) - initial))
        return tuple(states)
