"""Signal processing. A complex number is a last axis of length 2."""

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.frontend.onnx.operands import dtype_of, in_float32, integer, known
from gpuc.ir import Tensor
from gpuc.ops import fourier
from gpuc.ops.movement import expand_dims, move_axis, slice_axes
from gpuc.ops.windows import Slide, patches


@in_float32
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    along = ir.normalize_axis(-2 if axis is None else integer(axis), x.rank)
    if along == x.rank - 1:
        raise ModelError("the last axis holds the parts of complex numbers, and cannot be transformed")
    to_real, given = bool(inverse and onesided), x.shape[along]
    length = (2 * (given - 1) if to_real else given) if dft_length is None else integer(dft_length)
    used = min(given, length // 2 + 1 if to_real else length)
    x = move_axis(slice_axes(x, {along: slice(used)}), along, -2)
    if not inverse:
        return move_axis(fourier.dft(x, length, _bins(length, onesided)), -2, along)
    conjugate = np.array([1, -1])
    # In half a spectrum each frequency stands for its mirror image too, unless it is its own.
    weights = np.where(2 * np.arange(used)[:, None] % length, 2, 1) if to_real else 1
    y = fourier.dft(x * (conjugate[: x.shape[-1]] * weights), length, length) * (conjugate / length)
    return move_axis(slice_axes(y, {-1: slice(1)}) if to_real else y, -2, along)


def dft_17(x: Tensor, dft_length: Tensor | None = None, *, axis: int = 1, **attributes: int) -> Tensor:
    return dft(x, dft_length, axis, **attributes)


@in_float32
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = expand_dims(signal, -1) if signal.rank == 2 else signal
    default = signal.shape[1] if window is None else window.size
    length = default if frame_length is None else integer(frame_length)
    frames = patches(signal, [Slide(length, integer(frame_step))])
    frames = frames if window is None else frames * expand_dims(window, -1)
    return fourier.dft(frames, length, _bins(length, onesided))


def _bins(length: int, onesided: int) -> int:
    return length // 2 + 1 if onesided else length


def mel_weight_matrix(*inputs: Tensor, output_datatype: int = 1) -> Tensor:
    bins, length, rate, low, high = (known(x).item() for x in inputs)
    ir.reserve(bins, length)
    low, high = (2595 * np.log10(1 + hertz / 700) for hertz in (low, high))
    mels = low + np.arange(bins + 2) * (high - low) / (bins + 2)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    line, left, peak, right = np.arange(length // 2 + 1)[:, None], edges[:-2], edges[1:-1], edges[2:]
    slopes = np.where(line < peak, np.maximum(peak - left, 1), np.maximum(right - peak, 1))
    return ir.constant(np.maximum(1 - abs(line - peak) / slopes, 0), dtype_of(output_datatype))
