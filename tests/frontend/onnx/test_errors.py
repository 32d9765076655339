import contextlib

import numpy as np
import onnx
import pytest
from onnx import parser

from gpuc import ModelError, UnsupportedError
from gpuc.frontend import Request, load_graph
from gpuc.frontend.onnx import supported_operators
from tests.frontend.onnx.models import OLD_ONNX, Model, subgraph
from tests.harness import noise


def load(data):
    return load_graph(data, Request())


def refusal(data, error=ModelError):
    with pytest.raises(error) as raised:
        load(data)
    return str(raised.value)


def test_one_error_lists_everything_unsupported():
    function = '<domain: "local", opset_import: ["": 18]> Wrapper (x) => (y) { y = Bernoulli(x) }'
    then, otherwise = subgraph("a () => (y) { y = Unique(x0) }"), subgraph("b () => (y) { y = vendor.Magic(x0) }")
    body = subgraph("body (i, go, a) => (again, b) { again = Identity(go) b = Neg(a) }")
    m = Model()
    x, flag, count = m.input(noise(3)), m.input(np.array(True)), m.input(np.array([3]), name="count")
    downstream = m.Wrapper(m.Compress(m.Relu(m.NonZero(x, name="first")), [True]), domain="local")
    others = m.If(flag, then_branch=then, else_branch=otherwise), m.Loop(count, None, x, body=body), m.NonZero(x)
    model = m.bytes(downstream, *others, m.Reshape(x, count), functions=[parser.parse_function(function)])
    message = refusal(model, UnsupportedError)
    listed = [line.split(":")[0].strip() for line in message.splitlines()[1:]]
    assert listed == ["Bernoulli", "Compress", "If", "Loop", "NonZero", "Reshape", "Unique", "vendor.Magic"]
    assert "NonZero: gpuc compiles it only where constants decide it, not the data (node 'first' and 1 more)" in message
    assert "Reshape: its shape depends on the values of 'count'" in message


def test_what_no_output_needs_is_not_refused():
    m = Model()
    x = m.input(noise(3))
    m.NonZero(x)
    then, otherwise = subgraph("a () => (y) { y = Neg(x0) }"), subgraph("b () => (y) { y = Unique(x0) }")
    graph, _ = load(m.bytes(m.If(True, then_branch=then, else_branch=otherwise)))
    assert graph.outputs[0].tensor.shape == (3,)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "cause"),
    [
        ("Add", [noise(4)], {}, "do not broadcast"),
        ("Add", ["nowhere"], {}, "nothing in the model makes the value 'nowhere'"),
        ("Add", [], {}, "cannot take 1 inputs"),
        ("Add", [None], {}, "input B is missing"),
        ("Relu", [], {"slope": 1}, "slope"),
        ("Conv", [noise(2, 5, 1)], {}, "do not fit"),
        ("Reshape", [[7]], {}, "cannot be reshaped"),
        ("Gather", [9], {}, "out of range"),
        ("ReverseSequence", [[1, 1, 1]], {}, "do not broadcast"),
        ("Attention", ["x0", "x0"], {"scale": "large"}, "malformed"),
        ("Expand", [[1 << 40, 1, 1, 1]], {}, "elements"),
        ("Resize", [None, None, [1, 2, 1 << 29]], {}, "limit"),
    ],
)
def test_a_malformed_node_is_named(op_type, inputs, attributes, cause):
    m = Model(23)
    message = refusal(m.bytes(m.node(op_type, m.input(noise(1, 2, 3)), *inputs, name="culprit", **attributes)))
    assert message.startswith(f"{op_type} node 'culprit': ")
    assert cause in message


def test_a_function_that_calls_itself():
    function = '<domain: "local", opset_import: ["local": 1]> Again (x) => (y) { y = local.Again(x) }'
    m = Model()
    model = m.bytes(m.Again(m.input(noise(3)), domain="local"), functions=[parser.parse_function(function)])
    assert "more than 24 deep" in refusal(model)


def test_a_loop_that_never_ends():
    m, body = Model(), subgraph("body (i, go, a) => (go, a) {}")
    assert "too many to unroll" in refusal(m.bytes(m.Loop(None, True, m.input(noise(3)), body=body)), UnsupportedError)


@pytest.mark.parametrize(("opset", "cause"), [(6, "version_converter"), (999, "opset 999")])
def test_opsets_out_of_range(opset, cause):
    m = Model(opset)
    assert cause in refusal(m.bytes(m.Add(m.input(noise(3)), 1.0)), UnsupportedError)


@pytest.mark.parametrize("data", [b"", b"<html>Not found</html>", bytes(range(256))])
def test_bytes_that_are_not_a_model(data):
    assert "not a .tflite or .onnx model" in refusal(data)


def test_damage_gives_a_model_or_a_model_error():
    m = Model()
    x = m.Conv(m.input(noise(1, 2, 5, 5)), noise(3, 2, 1, 1), strides=[2, 1], pads=[1, 0, 1, 0])
    x = m.Resize(m.MaxPool(m.Celu(x, alpha=2.0), kernel_shape=[2, 2]), None, [1.0, 1.0, 2.0, 2.0], mode="linear")
    data, rng = m.bytes(m.Softmax(m.Reshape(x, [0, -1]))), np.random.default_rng(0)
    for length in range(len(data)):
        refusal(data[:length])
    for place, value in rng.integers([len(data), 256], size=(1500, 2)):
        with contextlib.suppress(ModelError):
            load(data[:place] + bytes([value]) + data[place + 1 :])


@pytest.mark.skipif(OLD_ONNX, reason="this onnx does not know the newest operators")
def test_supported_operators_are_ones_that_exist():
    names = supported_operators()
    assert names == sorted(names)
    assert {"Attention", "Conv", "com.microsoft.QGemm"} <= set(names)
    unlisted = {"Affine", "Crop", "DynamicSlice", "ImageScaler", "ScaledTanh", "SimplifiedLayerNormalization"}
    assert {name for name in names if "." not in name and not onnx.defs.has(name)} == unlisted
