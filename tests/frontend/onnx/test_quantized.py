"""Quantized models, as ONNX Runtime's quantizer writes them."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import gpuc
from tests.frontend.onnx.models import Model, check_node
from tests.harness import assert_close, assert_matches_cpu, noise, run_gpuc, run_reference

MICROSOFT = {"domain": "com.microsoft"}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.batches = iter([feeds])

    def get_next(self):
        return next(self.batches, None)


def typed(m, *outputs):
    return onnx.shape_inference.infer_shapes(m.proto(*outputs))


def network():
    m = Model()
    x = m.Relu(m.Conv(m.input(noise(1, 3, 9, 11)), noise(6, 3, 3, 3) / 5, noise(6), pads=[1] * 4))
    y = m.LeakyRelu(m.Conv(x, noise(6, 1, 3, 3) / 3, group=6, pads=[1] * 4), alpha=0.2)
    y = m.Mul(m.Add(x, y), m.Sigmoid(m.GlobalAveragePool(y)))
    y = m.Concat(*(m.node(pool, y, kernel_shape=[3, 3], strides=[3, 3]) for pool in ("MaxPool", "AveragePool")), axis=1)
    y = m.Gemm(m.Flatten(y), noise(13, 108) / 20, noise(13), transB=1)
    y = m.MatMul(y, noise(13, 5) / 4)
    return typed(m, y, m.Softmax(y)), m.feeds


@pytest.mark.parametrize(
    ("form", "per_channel", "dtype"),
    [
        (QuantFormat.QDQ, True, QuantType.QInt8),
        (QuantFormat.QDQ, False, QuantType.QUInt8),
        (QuantFormat.QOperator, True, QuantType.QUInt8),
        (QuantFormat.QOperator, False, QuantType.QUInt8),
    ],
)
def test_static_quantization(tmp_path, form, per_channel, dtype):
    model, feeds = network()
    path = tmp_path / "quantized.onnx"
    # With a reduced range, ONNX Runtime's kernels cannot saturate on processors that lack VNNI.
    options = {"per_channel": per_channel, "activation_type": dtype, "weight_type": dtype, "reduce_range": True}
    quantization.quantize_static(model, path, Calibration(feeds), form, **options)
    assert_matches_cpu(path.read_bytes(), feeds, tolerance=3 / 255)


def test_dynamic_quantization(tmp_path):
    model, feeds = network()
    quantization.quantize_dynamic(model, tmp_path / "quantized.onnx", weight_type=QuantType.QUInt8, reduce_range=True)
    assert_matches_cpu((tmp_path / "quantized.onnx").read_bytes(), feeds, tolerance=3 / 255)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantized_lstm(tmp_path, per_channel):
    m, path = Model(), tmp_path / "quantized.onnx"
    weights = noise(2, 20, 7) / 4, noise(2, 20, 5) / 4, noise(2, 40)
    y = m.LSTM(m.input(noise(3, 2, 7)), *weights, hidden_size=5, direction="bidirectional")
    quantization.quantize_dynamic(typed(m, y), path, per_channel=per_channel, reduce_range=True)
    assert b"DynamicQuantizeLSTM" in path.read_bytes()
    assert_matches_cpu(path.read_bytes(), m.feeds, tolerance=3 / 255)


def test_integer_products_are_exact():
    a, b = noise(2, 3, 700, dtype=np.uint8) | 128, noise(700, 5, dtype=np.uint8) | 128
    check_node("MatMulInteger", a, b, np.uint8(3), noise(5, dtype=np.uint8) // 16)
    x, w = noise(1, 6, 7, 5, dtype=np.uint8), noise(9, 2, 3, 3, dtype=np.uint8)
    check_node("ConvInteger", x, w, np.uint8(130), np.uint8(120), group=3, pads=[1] * 4)


def test_fused_integer_products():
    b, scales, zeros, bias = noise(37, 5, dtype=np.uint8), abs(noise(5)), noise(5, dtype=np.uint8), noise(5) * 100
    check_node("DynamicQuantizeMatMul", noise(3, 37), b, scales, zeros, bias, **MICROSOFT)
    a = noise(3, 37, dtype=np.uint8)
    check_node("MatMulIntegerToFloat", a, b, 0.1, scales, np.uint8(99), zeros, bias, **MICROSOFT)


def test_quantized_where():
    x, y = noise(3, 5, dtype=np.uint8), noise(5, dtype=np.uint8)
    operands = x, 0.11, np.uint8(100), y, 0.07, np.uint8(3), 0.13, np.uint8(90)
    check_node("QLinearWhere", noise(3, 5, dtype=bool), *operands, steps=1, **MICROSOFT)


@pytest.mark.parametrize("zero_points", [None, noise(5, 2, dtype=np.uint8)])
def test_four_bit_products(zero_points):
    weights, scales = noise(5, 3, 8, dtype=np.uint8), noise(5, 3)
    check_node("MatMulNBits", noise(2, 3, 40), weights, scales, zero_points, K=40, N=5, block_size=16, **MICROSOFT)


def test_four_bit_weights_in_blocks():
    m, int4 = Model(21), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    steps, zeros = ((noise(rows, 7, dtype=np.int8) // 16) for rows in (40, 3))
    scales, x = noise(3, 7), noise(3, 40)
    y = m.MatMul(m.input(x), m.DequantizeLinear(steps.astype(int4), scales, zeros.astype(int4), axis=0, block_size=16))
    want = x @ ((steps - zeros.repeat(16, 0)[:40]) * scales.repeat(16, 0)[:40])
    assert_close(run_gpuc(m.bytes(y), m.feeds), {y: want})


@pytest.mark.parametrize("form", ["QDQ", "QLinearConv", "ConvInteger"])
def test_weights_stay_8_bit(tmp_path, form):
    m, w, scales, zero = Model(), noise(128, 128, 3, 3, dtype=np.uint8), abs(noise(128)) / 999, np.uint8(128)
    x = m.input(noise(1, 128, 3, 3, dtype=np.uint8))
    if form == "QDQ":
        y = m.Conv(m.DequantizeLinear(x, 0.1, zero), m.DequantizeLinear(w, scales, np.full(128, zero), axis=0))
    elif form == "QLinearConv":
        y = m.QLinearConv(x, 0.1, zero, w, scales, np.full(128, zero), 0.5, zero)
    else:
        y = m.ConvInteger(x, w, zero, zero)
    gpuc.compile(m.bytes(y)).save(tmp_path / "m.gpuc")
    assert (tmp_path / "m.gpuc").stat().st_size < 1.2 * w.size
    assert_close(run_gpuc(m.bytes(y), m.feeds), run_reference(m.bytes(y), m.feeds), steps=form == "QLinearConv")
