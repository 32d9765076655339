import numpy as np
import pytest

import gpuc
from gpuc.artifact.records import Quantization
from gpuc.frontend import Request, load_graph
from tests.frontend.tflite.builder import RELU, RELU6, Builder
from tests.harness import assert_matches_cpu, noise

UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}
TYPES = np.int8, np.uint8, np.int16


def grid(dtype, span, offset=0):
    """A quantization whose values cover `span`. int16 is always symmetric."""
    if dtype == np.int16:
        return span / 65536, 0
    return span / 256, offset + (128 if dtype == np.uint8 else 0)


def activations(m, dtype, *shape, span=8, offset=-9):
    values = noise(*shape, dtype=dtype, seed=len(m.feeds))
    return m.feed(values * 300 if dtype == np.int16 else values, quant=grid(dtype, span, offset))


def weights_and_bias(m, x, shape, axis):
    """Per channel, except for uint8, which predates that."""
    if x.dtype == np.uint8:
        scales, weights = np.float32(0.002), m.constant(noise(*shape, dtype=np.uint8), quant=(0.002, 117))
    else:
        scales = np.linspace(0.001, 0.003, shape[axis], dtype=np.float32)
        weights = m.constant(noise(*shape, dtype=np.int8).clip(-127), quant=(scales, 0, axis))
    bias = noise(shape[axis], dtype=np.int64 if x.dtype == np.int16 else np.int32) * 50
    return weights, m.constant(bias, quant=(scales * x.quant[0], 0))


def network(dtype):
    m = Builder()
    x = activations(m, dtype, 1, 9, 11, 5)

    def result(channels, span, height=9, width=11):
        return {"shape": (1, height, width, channels), "quant": grid(dtype, span, -20)}

    a = m.op(
        "CONV_2D", x, *weights_and_bias(m, x, (13, 3, 3, 5), 0), **UNIT_STRIDES, **result(13, 17), activation=RELU6
    )
    b = m.op(
        "DEPTHWISE_CONV_2D",
        a,
        *weights_and_bias(m, a, (1, 3, 3, 13), 3),
        **UNIT_STRIDES,
        depth_multiplier=1,
        **result(13, 9),
    )
    c = m.op("ADD", a, b, **result(13, 21), activation=RELU)
    d = m.op("MUL", c, b, **result(13, 43))
    e = m.op("SUB", d, a, **result(13, 37))
    f = m.op("AVERAGE_POOL_2D", e, filter_height=2, filter_width=3, stride_h=2, stride_w=2, **result(13, 37, 5, 6))
    g = m.op("RESIZE_BILINEAR", f, [10, 12], half_pixel_centers=True, **result(13, 37, 10, 12))
    h = m.op("FULLY_CONNECTED", g, *weights_and_bias(m, g, (3, 13), 0), keep_num_dims=True, **result(3, 19, 10, 12))
    m.output(a, b, c, d, e, f, g, h)
    return m


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_network_rounds_exactly_as_litert_does(dtype):
    m = network(dtype)
    assert_matches_cpu(m.build(), m.feeds)


@pytest.mark.parametrize("dtype", TYPES)
def test_layers(dtype):
    m = Builder()
    x, wide = activations(m, dtype, 2, 5, 7, 3), grid(dtype, 24, 5)
    m.op("CONV_2D", x, *weights_and_bias(m, x, (5, 3, 3, 3), 0), **UNIT_STRIDES, quant=wide, activation=RELU)
    m.op(
        "DEPTHWISE_CONV_2D", x, *weights_and_bias(m, x, (1, 3, 3, 6), 3), **UNIT_STRIDES, depth_multiplier=2, quant=wide
    )
    m.op("FULLY_CONNECTED", x, *weights_and_bias(m, x, (13, 21), 0), quant=wide)
    weights, bias = weights_and_bias(m, x, (5, 3, 3, 3), 0)
    m.op("TRANSPOSE_CONV", [2, 10, 14, 5], weights, x, bias, stride_h=2, stride_w=2, like=x, quant=wide, version=3)
    for name in "ADD", "SUB", "MUL":
        m.op(name, x, activations(m, dtype, 7, 1, span=5, offset=30), quant=wide)
    m.op("AVERAGE_POOL_2D", x, filter_height=2, filter_width=3, **UNIT_STRIDES)
    m.op("MAX_POOL_2D", x, filter_height=2, filter_width=3, **UNIT_STRIDES, activation=RELU)
    m.op("MEAN", x, [1, 2], quant=grid(dtype, 3))
    m.op("RELU", x, quant=wide)
    m.op("LEAKY_RELU", x, alpha=0.2, quant=wide)
    if dtype != np.uint8:
        m.op("BATCH_MATMUL", x, activations(m, dtype, 3, 5, offset=0), quant=grid(dtype, 90))
    m.check(steps=1)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_functions(dtype):
    m = Builder()
    x = activations(m, dtype, 1, 5, 7, 13)
    m.op("LOGISTIC", x, quant=grid(dtype, 1, -128))
    m.op("SOFTMAX", x, beta=1.0, quant=grid(dtype, 1, -128))
    m.op("TANH", x, quant=grid(dtype, 2))
    m.op("L2_NORMALIZATION", x, quant=grid(dtype, 2))
    m.op("HARD_SWISH", x, quant=grid(dtype, 5, -90))
    m.op("PRELU", x, m.constant(noise(13, dtype=dtype), quant=grid(dtype, 1)), quant=grid(dtype, 9))
    m.op("RESIZE_BILINEAR", x, [13, 9], align_corners=True)
    m.op("SUM", x, 3, quant=grid(dtype, 60))
    for other in np.int8, np.uint8:
        m.op("QUANTIZE", x, to=other, quant=grid(other, 5, 3))
    if dtype == np.uint8:
        m.op("CONCATENATION", x, activations(m, dtype, 1, 5, 7, 3, span=3), axis=3, quant=grid(dtype, 9))
    m.check(steps=1)


@pytest.mark.parametrize("dtype", TYPES)
def test_moving_and_comparing_is_exact(dtype):
    m = Builder()
    x, y = activations(m, dtype, 1, 5, 7, 3), activations(m, dtype, 1, 5, 7, 3)
    m.op("PAD", x, [[0, 0], [1, 2], [2, 0], [0, 1]])
    m.op("SPACE_TO_BATCH_ND", x, [2, 2], [[1, 0], [0, 1]])
    m.op("CONCATENATION", x, y, axis=2)
    m.op("MAXIMUM", x, y)
    m.op("MAX_POOL_2D", x, filter_height=3, filter_width=3, stride_h=2, stride_w=2)
    m.op("REDUCE_MAX", x, 1)
    m.op("RESIZE_NEAREST_NEIGHBOR", x, [13, 9])
    m.op("DEQUANTIZE", x, to=np.float32)
    m.op("QUANTIZE", m.input(5, 13), to=dtype, quant=grid(dtype, 4, 7))
    if dtype != np.int16:
        m.op("ARG_MAX", x, 2, to=np.int32, output_type=2)
        m.op("LESS", x, activations(m, dtype, 3, span=5.1, offset=20), to=bool)
    m.check()


def test_ports_keep_their_quantization():
    m = Builder()
    m.op("QUANTIZE", m.input(3, dtype=np.uint8, quant=(0.5, 128)), to=np.int8, quant=(0.25, -3))
    graph, _ = load_graph(m.build(), Request())
    assert [(port.tensor.dtype, port.quantization) for port in graph.inputs + graph.outputs] == [
        (np.uint8, Quantization((0.5,), (128,))),
        (np.int8, Quantization((0.25,), (-3,))),
    ]


def test_dynamic_range():
    m = Builder()

    def weights(*shape, axis=0, scales=None, label=np.int8):
        scales = np.linspace(0.01, 0.02, scales or shape[axis])
        return m.constant(noise(*shape, dtype=np.int8).clip(-127).view(label), quant=(scales, 0, axis))

    x, image = m.input(2, 5, 7, 13), {"shape": (2, 5, 7, 13), **UNIT_STRIDES}
    m.op("CONV_2D", x, weights(13, 3, 3, 13), noise(13), **image)
    m.op("DEPTHWISE_CONV_2D", x, weights(1, 3, 3, 13, axis=3), noise(13), depth_multiplier=1, **image)
    m.op("TRANSPOSE_CONV", [2, 5, 7, 13], weights(13, 3, 3, 13), x, noise(13), like=x, version=3, **image)
    m.op("FULLY_CONNECTED", x, weights(9, 13), noise(9), shape=(70, 9))
    m.op("FULLY_CONNECTED", m.feed(np.zeros((1, 13), np.float32)), weights(9, 13), noise(9), shape=(1, 9))
    m.op("FULLY_CONNECTED", x, weights(9, 91, scales=1, label=np.uint8), noise(9), shape=(10, 9))
    m.op("BATCH_MATMUL", x, weights(13, 3, scales=1), shape=(2, 5, 7, 3))
    m.op("EMBEDDING_LOOKUP", m.feed(np.array([3, 0, 19], np.int32)), weights(20, 7), like=x, shape=(3, 7))
    assert_matches_cpu(m.build(), m.feeds)


@pytest.mark.parametrize("activation", [np.float32, np.int8])
def test_weights_stay_8_bit(activation, tmp_path):
    m = Builder()
    quant = (0.1, 3) if activation == np.int8 else None
    table = m.constant(noise(512, 256, dtype=np.int8), quant=(0.1, 3) if quant else (np.linspace(1, 2, 512), 0))
    rows = m.op("EMBEDDING_LOOKUP", m.feed(np.arange(4, dtype=np.int32)), table, to=activation, quant=quant)
    m.op("FULLY_CONNECTED", rows, m.constant(noise(500, 256, dtype=np.int8), quant=(np.linspace(1, 2, 500), 0)), None)
    gpuc.compile(m.build()).save(tmp_path / "m.gpuc")
    assert (tmp_path / "m.gpuc").stat().st_size < 1.2 * (512 + 500) * 256
