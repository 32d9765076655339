"""How a tensor lies in memory."""

import operator
from dataclasses import dataclass
from math import prod

import numpy as np

from gpuc.errors import InputError

DTYPES = ("float32", "float16", "uint8", "int8", "uint16", "int16", "int32")
LAYOUTS = ("BHWC", "BCHW", "DHWC4")
KINDS = ("cpu", "buffer", "texture")


@dataclass(frozen=True)
class TensorObjectDef:
    dimensions: tuple[int, int, int, int]
    """Batch, height, width and channels, in that order whatever the layout."""
    dtype: str = "float32"
    layout: str = "BHWC"
    """DHWC4 cuts each sample's channels into zero-padded slices of four, with the slice outermost."""
    kind: str = "cpu"
    stride: int = 0
    """In a buffer, the bytes from one sample to the next, if more than a sample takes. A multiple of 4."""

    def __post_init__(self) -> None:
        try:
            object.__setattr__(self, "dimensions", tuple(map(operator.index, self.dimensions)))
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        except TypeError as error:
            raise InputError(f"a definition takes whole dimensions and an element type: {error}") from None
        if len(self.dimensions) != 4 or min(self.dimensions) < 0:
            raise InputError(f"the dimensions are (batch, height, width, channels), not {self.dimensions}")
        for what, value, choices in ("layout", self.layout, LAYOUTS), ("kind", self.kind, KINDS):
            if value not in choices:
                raise InputError(f"there is no {what} {value!r}. Use one of {', '.join(choices)}")
        if self.stride and (self.kind != "buffer" or self.stride % 4 or self.stride < self.sample_bytes):
            raise InputError(f"a stride is for a buffer, and is a multiple of 4 from {self.sample_bytes} up")

    def __str__(self) -> str:
        place = "CPU memory" if self.kind == "cpu" else f"a {self.kind}"
        return f"{self.dtype} {self.layout} {list(self.shape)} in {place}"

    @property
    def shape(self) -> tuple[int, ...]:
        """As an array."""
        b, h, w, c = self.dimensions
        return {"BHWC": (b, h, w, c), "BCHW": (b, c, h, w), "DHWC4": (b, -(-c // 4), h, w, 4)}[self.layout]

    @property
    def sample_bytes(self) -> int:
        return prod(self.shape[1:]) * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        """From the first sample's start to the last one's end."""
        return max(self.dimensions[0] - 1, 0) * (self.stride or self.sample_bytes) + self.sample_bytes

    @property
    def texture_size(self) -> tuple[int, int]:
        """The width and height. Samples, and slices within each, lie one below another."""
        return self.shape[-2], prod(self.shape[:-2])
