from itertools import product

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.frontend.tflite.builder import RELU, RELU6, SAME, VALID, Builder
from tests.harness import noise

CHANNELS = 1, 3, 5, 13
WINDOWS = [
    ((1, 1), {"stride_h": 1, "stride_w": 1, "padding": VALID}),
    ((3, 3), {"stride_h": 2, "stride_w": 2, "padding": SAME, "activation": RELU6}),
    ((2, 5), {"stride_h": 1, "stride_w": 3, "padding": SAME}),
    ((3, 2), {"stride_h": 2, "stride_w": 1, "padding": VALID, "activation": RELU}),
]
UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}


@pytest.mark.parametrize("channels", CHANNELS)
def test_convolutions(channels):
    m = Builder()
    x = m.input(2, 8, 11, channels)
    dilated = (3, 3), UNIT_STRIDES | {"padding": SAME, "dilation_h_factor": 2, "dilation_w_factor": 3}
    for (size, options), outputs, repeat in zip([*WINDOWS, dilated], (13, 5, 3, 1, 6), (1, 1, 2, 3, 1), strict=True):
        m.op("CONV_2D", x, noise(outputs, *size, channels), noise(outputs), **options)
        wide = channels * repeat
        m.op("DEPTHWISE_CONV_2D", x, noise(1, *size, wide), noise(wide), depth_multiplier=repeat, **options)
    m.check()


def test_grouped_convolutions():
    m = Builder()
    for groups, inputs, outputs in (2, 3, 5), (3, 4, 4), (5, 1, 2):
        weights, bias = noise(groups * outputs, 3, 3, inputs), noise(groups * outputs)
        m.op("CONV_2D", m.input(1, 5, 7, groups * inputs), weights, bias, **UNIT_STRIDES)
    m.check()


def test_weights_that_come_at_run_time():
    m = Builder()
    x = m.input(1, 5, 7, 3)
    m.op("CONV_2D", x, m.input(5, 3, 3, 3), m.input(5), **UNIT_STRIDES)
    m.op("DEPTHWISE_CONV_2D", x, m.input(1, 3, 3, 3), m.input(3), depth_multiplier=1, **UNIT_STRIDES)
    m.op("FULLY_CONNECTED", x, m.input(13, 21), None)
    m.check()


@pytest.mark.parametrize(("channels", "outputs"), [(1, 5), (13, 3)])
def test_transposed_convolutions(channels, outputs):
    m = Builder()
    x = m.input(1, 4, 5, channels)
    for size, stride, padding, height, width in [
        (2, 2, SAME, 8, 10),
        (3, 2, SAME, 7, 10),
        (4, 2, SAME, 8, 9),
        (3, 1, VALID, 6, 7),
        (3, 2, VALID, 10, 11),
        (2, 3, VALID, 11, 14),
    ]:
        operands = [1, height, width, outputs], noise(outputs, size, size, channels), x, noise(outputs)
        m.op("TRANSPOSE_CONV", *operands[: 3 + size % 2], stride_h=stride, stride_w=stride, padding=padding, version=3)
    m.check()


def test_convolutions_in_three_dimensions():
    m = Builder()
    x = m.input(1, 4, 5, 7, 3)
    m.op("CONV_3D", x, noise(2, 3, 3, 3, 5), noise(5), stride_d=1, stride_h=2, stride_w=3, activation=RELU)
    m.op("CONV_3D", x, noise(2, 1, 3, 3, 1), None, stride_d=1, **UNIT_STRIDES, dilation_d_factor=2, padding=VALID)
    m.op("CONV_3D_TRANSPOSE", [1, 8, 5, 7, 5], noise(3, 2, 1, 5, 3), x, noise(5), stride_d=2, **UNIT_STRIDES)
    m.check()


@pytest.mark.parametrize("channels", [1, 13])
def test_pools(channels):
    m = Builder()
    x = m.input(2, 8, 11, channels)
    whole = (8, 11), UNIT_STRIDES | {"padding": VALID}
    for name, ((height, width), options) in product(["MAX", "AVERAGE", "L2"], [*WINDOWS[1:], whole]):
        m.op(f"{name}_POOL_2D", x, filter_height=height, filter_width=width, **options)
    m.check()


def test_matrix_products():
    m = Builder()
    x = m.input(2, 3, 13)
    m.op("FULLY_CONNECTED", x, noise(5, 13), noise(5), activation=RELU)
    m.op("FULLY_CONNECTED", x, noise(1, 13), None, keep_num_dims=True)
    m.op("FULLY_CONNECTED", x, noise(3, 39), noise(3))
    m.op("BATCH_MATMUL", x, noise(13, 5))
    m.op("BATCH_MATMUL", x, m.input(5, 1, 7, 13), adj_y=True)
    m.op("BATCH_MATMUL", x, m.input(2, 3, 1), adj_x=True)
    m.check()


@pytest.mark.parametrize("channels", CHANNELS)
def test_normalisation(channels):
    m = Builder()
    x = m.input(1, 3, 5, channels)
    m.op("SOFTMAX", x, beta=1.0)
    m.op("SOFTMAX", x, beta=0.3)
    m.op("LOG_SOFTMAX", x)
    m.op("L2_NORMALIZATION", x)
    m.op("L2_NORMALIZATION", m.feed(np.zeros((2, channels), np.float32)))
    m.op("LOCAL_RESPONSE_NORMALIZATION", x, radius=2, bias=1.5, alpha=0.4, beta=0.75)
    m.check()


@pytest.mark.parametrize("name", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_resizes(name, mode):
    m = Builder()
    for channels, size in zip(CHANNELS, ([13, 9], [10, 14], [3, 1], [2, 21]), strict=True):
        m.op(name, m.input(1, 5, 7, channels), size, **mode)
    m.check()


def test_reductions():
    m = Builder()
    x, flags = m.input(2, 5, 7, 3), m.feed(noise(5, 3) > -1)
    for name in "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD":
        m.op(name, x, [1, 2], keep_dims=True)
        m.op(name, x, [-1, 0, 3])
    m.op("SUM", x, np.array([], np.int32))
    m.op("MEAN", m.input(5, 13, dtype=np.int32), 1)
    m.op("REDUCE_ALL", flags, 1)
    m.op("REDUCE_ANY", m.op("LOGICAL_NOT", flags), 0)
    m.check()


def test_order():
    m = Builder()
    x = m.feed(np.round(noise(3, 5, 13) * 2))  # Rounded, so that there are ties.
    m.op("ARG_MAX", x, -1, to=np.int32, output_type=2)
    m.op("ARG_MIN", x, [1], to=np.int64, output_type=4)
    m.op("TOPK_V2", x, 4, out=[np.float32, np.int32])
    for axis, (exclusive, reverse) in zip((0, 1, 2, -1), product([False, True], repeat=2), strict=True):
        m.op("CUMSUM", x, axis, exclusive=exclusive, reverse=reverse)
    m.check()


@pytest.mark.parametrize(("shape", "lengths"), [((3, 1, 25), [1, 32]), ((5, 7), [4, 8]), ((2, 1, 512), [1, 512])])
def test_spectra(shape, lengths):
    m = Builder()
    spectrum = m.op("RFFT2D", m.input(*shape), lengths, to=np.complex64)
    moved = m.op("STRIDED_SLICE", m.op("RESHAPE", spectrum, [-1]), [1], [-1], [2])
    for name in "COMPLEX_ABS", "REAL", "IMAG", "CAST":
        m.op(name, moved, to=np.float32)
    m.op("COMPLEX_ABS", m.op("MUL", spectrum, np.array([2 - 3j], np.complex64)), to=np.float32)
    m.op("COMPLEX_ABS", m.op("CAST", m.input(5), to=np.complex64), to=np.float32)
    m.op("SHAPE", spectrum, to=np.int32, out_type=2)
    m.check()


@pytest.mark.parametrize(("rate", "lowest"), [(16000, 20), (11025, 125)])
def test_audio_features(rate, lowest):
    m = Builder()
    samples, window = m.input(1000, 1), {"window_size": 200, "stride": 90}
    m.op("AudioSpectrogram", m.input(700, 3), custom=flexbuffers.Dumps(window | {"magnitude_squared": False}))
    power = m.op("AudioSpectrogram", samples, custom=flexbuffers.Dumps(window | {"magnitude_squared": True}))
    limits = {"lower_frequency_limit": lowest, "upper_frequency_limit": 4000}
    counts = {"filterbank_channel_count": 20, "dct_coefficient_count": 13}
    m.op("Mfcc", power, m.feed(np.array([rate], np.int32)), custom=flexbuffers.Dumps(limits | counts))
    m.check()
