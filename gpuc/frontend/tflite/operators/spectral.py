"""Spectra, and the complex numbers that they are made of."""

import numpy as np

from gpuc import ir
from gpuc.frontend.tflite.operators.base import Operator, stored
from gpuc.frontend.tflite.values import Complex, integers
from gpuc.ir import Tensor
from gpuc.ops.fourier import dft
from gpuc.ops.math import relu
from gpuc.ops.movement import expand_dims, move_axis, slice_axes, unstack
from gpuc.ops.windows import Slide, patches


def rfft_2d(x: Tensor, lengths: Tensor) -> Complex:
    height, width = integers(lengths, "length")
    y = dft(expand_dims(slice_axes(x, {-2: slice(height), -1: slice(width)}), -1), width, width // 2 + 1)
    if height > 1:
        y = move_axis(dft(move_axis(y, -3, -2), height, height), -2, -3)
    return Complex(*unstack(y, -1))


def audio_spectrogram(samples: Tensor, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Tensor:
    """`[channel, frame, frequency]` from `[sample, channel]`, through a periodic Hann window."""
    frames = patches(expand_dims(move_axis(samples, 1, 0), -1), [Slide(window_size, stride)])
    length = 1 << (window_size - 1).bit_length()
    ir.reserve(window_size, 4)
    real, imag = unstack(dft(frames * np.hanning(window_size + 1)[:-1, None], length, length // 2 + 1), -1)
    power = real * real + imag * imag
    return power if magnitude_squared else ir.apply("sqrt", power)


def mfcc(
    power: Tensor,
    sample_rate: Tensor,
    *,
    lower_frequency_limit: float,
    upper_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Tensor:
    """The cosine transform of the logarithms of triangular filters, which are evenly spaced on the mel scale."""
    bins = power.shape[-1]
    ir.reserve(max(filterbank_channel_count, 1), max(bins, dct_coefficient_count, 1), 4)
    bands = np.arange(filterbank_channel_count)
    bin_width = ir.cast(ir.reshape(sample_rate, ()), np.float32) / (2 * (bins - 1))
    hertz = bin_width * np.arange(bins)[:, None]
    low, high = np.log1p(np.array([lower_frequency_limit, upper_frequency_limit]) / 700)
    place = (ir.apply("log", hertz / 700 + 1) - low) * ((len(bands) + 1) / (high - low)) - 1
    used = hertz > bin_width * 0.5 + lower_frequency_limit
    filters = ir.apply("where", used, relu(1 - ir.apply("abs", place - bands)), 0)
    levels = ir.apply("log", ir.apply("max", ir.contract(ir.apply("sqrt", power), filters), 1e-12))
    cosines = np.cos(np.pi / len(bands) * np.outer(bands + 0.5, np.arange(dct_coefficient_count)))
    return ir.contract(levels, ir.constant(cosines * np.sqrt(2 / len(bands)), np.float32))


OPERATORS = {
    "AudioSpectrogram": Operator(audio_spectrogram),
    "COMPLEX_ABS": stored(lambda z: ir.apply("sqrt", z.real * z.real + z.imag * z.imag)),
    "IMAG": stored(lambda z: z.imag),
    "Mfcc": Operator(mfcc),
    "REAL": stored(lambda z: z.real),
    "RFFT2D": stored(rfft_2d),
}
