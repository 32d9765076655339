"""A source model is described whether or not it compiles."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, parser

import gpuc
from gpuc.frontend import DeclaredPort, OperatorUse, Survey, survey
from tests.frontend.onnx.models import Model, declare, subgraph
from tests.frontend.tflite.builder import Builder
from tests.fuzzing import TARGETS
from tests.harness import noise

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_it_agrees_with_the_compiled_model(kind):
    data = (FIXTURES / f"colours.{kind}").read_bytes()
    found, model = survey(data), gpuc.compile(data)
    assert found.format == kind
    for ports, compiled in (found.inputs, model.inputs), (found.outputs, model.outputs):
        assert [(p.name, p.dtype, len(p.shape)) for p in ports] == [(p.name, p.dtype, len(p.shape)) for p in compiled]
    assert {use.supported for use in found.operators} == {True}


def test_onnx_operators_in_functions_and_subgraphs():
    head = '<domain: "local", opset_import: ["": 18]>'
    texts = ["Twice (x) => (y) { t = Neg(x) y = Unique(t) }", "Idle (x) => (y) { y = Abs(x) }"]
    branch = subgraph("branch () => (y) { t = Neg(x0) y = com.example.Own(t) }")
    m = Model()
    x = m.Twice(m.Twice(m.input(noise(3)), domain="local"), domain="local")
    y = m.Mish(m.If(x, then_branch=branch, else_branch=branch))
    assert survey(m.bytes(y, functions=[parser.parse_function(head + text) for text in texts])).operators == (
        OperatorUse("If", 1, True),
        OperatorUse("Mish", 1, True),
        OperatorUse("Neg", 3, True),
        OperatorUse("Unique", 1, False),
        OperatorUse("com.example.Own", 2, False),
    )


def test_onnx_ports_as_they_are_declared():
    m = Model(opset=1000)
    y = m.Add(m.input(noise(1, dtype=np.int64), ["batch", 3, None, -1, 0]), noise(3))
    m.graph.input.extend(
        [
            declare("c0", np.float32, [3]),
            declare("any rank", np.float16),
            helper.make_tensor_value_info("text", onnx.TensorProto.STRING, []),
            helper.make_tensor_sequence_value_info("list", onnx.TensorProto.FLOAT, [2]),
        ]
    )
    found = survey(m.bytes(y))
    assert found.inputs == (
        DeclaredPort("x0", ("batch", 3, -1, -1, 0), "int64"),
        DeclaredPort("any rank", None, "float16"),
        DeclaredPort("text", (), "string"),
        DeclaredPort("list", None, "sequence"),
    )
    assert found.outputs == (DeclaredPort(y, None, "undefined"),)


def test_external_weights_are_not_read(tmp_path):
    m = Model()
    model = m.proto(m.Add(m.input(noise(3)), noise(3)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    (tmp_path / "w.bin").unlink()
    assert survey((tmp_path / "m.onnx").read_bytes()).operators == (OperatorUse("Add", 1, True),)


def test_tflite_with_subgraphs_and_signatures():
    m = Builder()
    inner = m.subgraph()
    inner.op("Own", inner.op("NEG", inner.input(2, name="inner")), custom=b"", shape=(2,))
    inner.signature("second")
    x = m.op("NEG", m.input(1, 5, name="x", shapeSignature=[-1, 5]))
    m.op("IF", m.input(1, dtype=bool, name="x"), x, like=x, then_subgraph_index=1, else_subgraph_index=1, shape=(1, 5))
    assert survey(m.build()) == Survey(
        "tflite",
        (DeclaredPort("x", (-1, 5), "float32"), DeclaredPort("x_1", (1,), "bool")),
        (DeclaredPort("IF_3", (1, 5), "float32"),),
        (OperatorUse("IF", 1, True), OperatorUse("NEG", 2, True), OperatorUse("Own", 1, False)),
    )
    assert survey(m.build(), "second").inputs == (DeclaredPort("inner", (2,), "float32"),)
    with pytest.raises(gpuc.ModelError, match="no signature 'third'"):
        survey(m.build(), "third")


def test_tflite_weights_that_gpuc_cannot_read():
    m = Builder()
    m.op("FULLY_CONNECTED", m.input(1, 4), m.constant(noise(2, 4, dtype=np.int8), quant=(0.5, 0)))
    quantization = m.graph.tensors[1].quantization
    quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    quantization.details = schema.BlockwiseQuantizationT()
    with pytest.raises(gpuc.UnsupportedError, match="quantized in blocks"):
        gpuc.compile(m.build())
    assert survey(m.build()).operators == (OperatorUse("FULLY_CONNECTED", 1, True),)


def test_a_graph_that_calls_itself():
    m = Builder()
    m.op("STABLEHLO_COMPOSITE", m.input(3), decomposition_subgraph_index=0)
    assert survey(m.build()).operators == (OperatorUse("STABLEHLO_COMPOSITE", 1, True),)


@pytest.mark.parametrize(("data", "message"), [(b"", "empty"), (b"\0\0\0\0GPUC", "artifact"), (b"<html>", "HTML")])
def test_what_is_not_a_model(data, message):
    with pytest.raises(gpuc.ModelError, match=message):
        survey(data)


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_damage_gives_a_survey_or_a_model_error(kind):
    data, (_, change), rng = (FIXTURES / f"colours.{kind}").read_bytes(), TARGETS[kind], random.Random(0)
    refused = 0
    for _ in range(500):
        try:
            found = survey(change(data, rng))
        except gpuc.ModelError:
            refused += 1
        else:
            assert all(isinstance(each.name, str) for each in found.inputs + found.outputs + found.operators)
    assert 0 < refused < 500
