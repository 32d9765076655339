"""How a file describes its tensors, its inputs and its signatures, and what is said when it cannot be compiled."""

import logging
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from gpuc import ir
from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend import Request
from gpuc.frontend.tflite import load_tflite, supported_operators
from tests.frontend.tflite.builder import Builder
from tests.harness import assert_close, noise, run_gpuc, run_reference


def load(m, **request):
    return load_tflite(m.build(), Request(**request))[0]


def test_weights_are_views_of_the_file():
    m = Builder()
    m.op("ADD", m.input(5, 13), noise(5, 13))
    data = m.build()
    graph, _ = load_tflite(data, Request())
    (weights,) = (x.op.array for x in ir.ancestors(graph.results) if isinstance(x.op, ir.Constant))
    assert np.shares_memory(weights, np.frombuffer(data, np.uint8))


def test_weights_after_the_flatbuffer():
    m = Builder()
    m.op("MUL", m.input(5, 13), noise(13))
    want = run_reference(m.build(), m.feeds, xnnpack=False)
    m.model.buffers[-1] = schema.BufferT(offset=4096, size=13 * 4)
    assert_close(run_gpuc(m.build().ljust(4096, b"\0") + noise(13).tobytes(), m.feeds), want)
    with pytest.raises(ModelError, match="truncated"):
        load(m)


def test_narrow_weights():
    m = Builder()
    nibbles = noise(5, 3, dtype=np.uint8)
    weights = m.constant(nibbles, shape=(5, 6), type=schema.TensorType.INT4, quant=(np.linspace(0.1, 0.2, 5), 0))
    m.op("DEQUANTIZE", weights, to=np.float32)
    m.op("ADD", m.input(5, 3), m.op("DEQUANTIZE", noise(5, 3, dtype=np.float16), to=np.float32))
    m.check()


@pytest.mark.parametrize("block", [None, (1, 4), (2, 3)])
def test_sparse_weights(block):
    rows, columns = block or (1, 1)
    kept = noise(6 // rows, 12 // columns) > 0.3
    values = noise(int(kept.sum()), rows, columns)
    compressed = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Uint16Vector,
        arraySegments=schema.Uint16VectorT([0, *kept.sum(axis=1).cumsum().tolist()]),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(kept.nonzero()[1].tolist()),
    )
    blocked = [axis for axis, n in enumerate(block or ()) if n > 1]
    levels = [schema.DimensionMetadataT(denseSize=n) for n in (len(kept), *(block[axis] for axis in blocked))]
    levels.insert(1, compressed)
    m = Builder()
    sparse = m.constant(values, shape=(6, 12), sparsity=schema.SparsityParametersT(range(len(levels)), blocked, levels))
    m.op("ADD", m.input(6, 12), m.op("DENSIFY", sparse))
    m.check()


def test_signatures():
    m = Builder()
    m.op("NEG", m.input(3, name="first"))
    other = m.subgraph()
    other.op("SUB", other.input(5, name="b"), other.input(5, name="a"))
    m.signature("encode")
    other.signature("decode")
    assert [port.name for port in load(m).inputs] == ["first"]
    (difference,) = run_gpuc(m.build(), other.feeds, signature="decode").values()
    np.testing.assert_array_equal(difference, other.feeds["b"] - other.feeds["a"])
    with pytest.raises(ModelError, match=r"no signature 'train'.*'encode', 'decode'"):
        load(m, signature="train")


def test_names_are_made_unique():
    m = Builder()
    x, y, z = m.input(3, name="x"), m.input(3, name="x"), m.input(3, name="")
    total = m.op("ADD_N", x, y, z)
    m.output(total, total, x)
    graph = load(m)
    assert [port.name for port in graph.inputs] == ["x", "x_1", "tensor_2"]
    assert [port.name for port in graph.outputs] == ["ADD_N_3", "ADD_N_3_1", "x"]


def test_open_dimensions(caplog):
    def model(*signature):
        m = Builder()
        m.op("RELU", m.input(1, 7, 3, name="x", shapeSignature=signature), shape=(1, 7, 3))
        return m

    with caplog.at_level(logging.INFO, "gpuc"):
        assert load(model(-1, 7, 3)).outputs[0].tensor.shape == (1, 7, 3)
    assert "batch" in caplog.text
    assert load(model(-1, -1, 3), shapes={"x": (2, 5, 3)}).outputs[0].tensor.shape == (2, 5, 3)
    with pytest.raises(ModelError, match="--shape x=1,N,3"):
        load(model(-1, -1, 3))


def test_one_error_lists_every_unsupported_operator():
    m = Builder()
    x, body = m.input(3), m.subgraph()
    body.op("HASHTABLE_SIZE", body.input(3))
    m.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=body.index)
    for name in "edgetpu-custom-op", "FlexErf", "FlexErf":
        m.op(name, x, custom=b"")
    m.op("WHERE", x)
    with pytest.raises(UnsupportedError) as caught:
        load(m)
    assert caught.match(r"FlexErf \(x2\).*SELECT_TF_OPS\.\n  HASHTABLE_SIZE.*\n  WHERE.*data-dependent.*\n.*Edge TPU")


def test_a_data_dependent_shape_is_refused_by_name():
    m = Builder()
    m.op("RESHAPE", m.input(6), m.input(2, dtype=np.int32))
    with pytest.raises(UnsupportedError, match=r"RESHAPE RESHAPE_2: its shape .* data-dependent"):
        load(m)


def test_a_string_input_is_refused():
    m = Builder()
    m.op("RESHAPE", m.input(1, name="text", type=schema.TensorType.STRING), [1])
    with pytest.raises(UnsupportedError, match="'text' is string"):
        load(m)


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("ADD", [noise(2)], {}),
        ("ADD", [], {}),
        ("CONV_2D", [noise(4, 3, 3, 2), noise(4)], {"stride_h": 1, "stride_w": 1}),
        ("CONV_2D", [None, None], {"stride_h": 1, "stride_w": 1}),
        ("MAX_POOL_2D", [], {}),
        ("TRANSPOSE", [[0, 0, 1, 2]], {}),
        ("RANGE", [1e12, 1.0], {}),
        ("TFLite_Detection_PostProcess", [], {"custom": b"\xff" * 9}),
    ],
)
def test_an_invalid_operator_is_named(name, operands, options):
    m = Builder()
    m.op(name, 0.0 if name == "RANGE" else m.input(1, 5, 7, 3), *operands, **options)
    with pytest.raises(ModelError, match=f"^{name} {name}_"):
        load(m)


def test_a_damaged_file_loads_or_is_refused():
    m = Builder()
    y = m.op("CONV_2D", m.input(1, 5, 7, 3), noise(2, 1, 1, 3), noise(2), stride_h=1, stride_w=1)
    m.op("MEAN", m.op("PAD", y, [[0, 0], [1, 1], [1, 1], [0, 0]]), [1, 2])
    data, rng = m.build(), np.random.default_rng(0)
    for length in range(8, len(data) - 8, 7):
        with pytest.raises(ModelError):
            load_tflite(data[:length], Request())
    refused = 0
    for _ in range(1000):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256)
        try:
            load_tflite(bytes(damaged), Request())
        except ModelError:
            refused += 1
    assert 100 < refused < 1000


def test_the_registry_uses_the_schemas_names():
    names = supported_operators()
    assert names == sorted(names)
    assert all(hasattr(schema.BuiltinOperator, name) for name in names if name.isupper())


def test_litert_is_not_imported():
    code = "import sys, gpuc.frontend.tflite; sys.exit('ai_edge_litert' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
