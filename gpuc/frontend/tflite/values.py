"""What a tensor of the file is while it is lowered, and how its stored form relates to the numbers that it means."""

from dataclasses import dataclass

import numpy as np

from gpuc import ir
from gpuc.artifact.records import Quantization
from gpuc.errors import UnsupportedError
from gpuc.frontend.constants import NotConstantError, as_list
from gpuc.frontend.tflite.model import TensorInfo
from gpuc.frontend.tflite.weights import DTYPES
from gpuc.ir import Tensor
from gpuc.ir.limits import MAX_LIST
from gpuc.ops.quantization import dequantize, quantize


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imag: Tensor

    def __mul__(self, other: "Complex") -> "Complex":
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)


@dataclass(frozen=True)
class Resource:
    """The handle of a variable."""

    container: bytes
    name: bytes


Value = Tensor | Complex | Resource


def dtype_of(info: TensorInfo) -> np.dtype:
    if info.type not in DTYPES:
        raise UnsupportedError(f"tensor {info.name!r} has the element type {info.type}, which gpuc does not support")
    return DTYPES[info.type]


def from_array(array: np.ndarray) -> Value:
    return Complex(ir.constant(array.real), ir.constant(array.imag)) if array.dtype.kind == "c" else ir.constant(array)


def to_real(x: Tensor, info: TensorInfo) -> Tensor:
    """The numbers that a stored tensor means."""
    return dequantize(x, *_affine(info.quantization, x.rank)) if info.quantization else x


def to_stored(x: Tensor, info: TensorInfo) -> Tensor:
    """Numbers as the file says to store them."""
    if info.quantization:
        return quantize(x, *_affine(info.quantization, x.rank), dtype_of(info))
    return ir.cast(x, dtype_of(info))


def centred(x: Tensor, info: TensorInfo, dtype: type = np.float32) -> Tensor:
    """A stored tensor's steps from its zero point."""
    zero_points = _affine(info.quantization, x.rank)[1] if info.quantization else np.zeros(())
    return ir.cast(x, dtype) - zero_points if zero_points.any() else ir.cast(x, dtype)


def scale_of(info: TensorInfo) -> np.ndarray:
    return np.array(info.quantization.scales if info.quantization else 1, np.float32).squeeze()


def zero_of(info: TensorInfo) -> int:
    return info.quantization.zero_points[0] if info.quantization else 0


def known(x: Tensor, what: str) -> np.ndarray:
    """The value of an operand that must be fixed when the model is compiled."""
    if (value := ir.value_of(x, needed=True)) is None:
        raise NotConstantError(f"its {what} must be known when the model is compiled, but is data-dependent")
    return value


def integers(x: Tensor, what: str, most: int = MAX_LIST) -> list[int]:
    return [int(n) for n in as_list(known(x, what), most)]


def integer(x: Tensor, what: str) -> int:
    return int(known(x, what).item())


def _affine(quantization: Quantization, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The scales and zero points, shaped to broadcast."""
    shape = (-1,) + (1,) * (rank - 1 - quantization.axis) if len(quantization.scales) > 1 else ()
    zero_points = np.reshape(quantization.zero_points, shape) if any(quantization.zero_points) else np.zeros(())
    return np.reshape(quantization.scales, shape), zero_points
