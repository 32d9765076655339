"""Right artifacts pass with the default tolerances, and a wrong layer is caught and named."""

import re
import sys
from functools import cache

import numpy as np
import onnx
import pytest

import gpuc
from fixtures.download import fetch
from gpuc.checks.samples import USUAL, index_extents, make_samples
from gpuc.frontend import Request, load_graph
from tests.checks.tampering import failures, rebuilt, weights_of, with_shuffled
from tests.frontend.onnx.models import Model
from tests.frontend.tflite.builder import RELU, Builder
from tests.harness import noise


def onnx_network(quantized=False):
    m = Model()
    x = m.input(noise(1, 3, 12, 12), ["batch", 3, 12, 12])
    for n, (inward, outward) in enumerate([(3, 16), (16, 24), (24, 16), (16, 24)]):
        x = m.Relu(m.Conv(x, noise(outward, inward, 3, 3, seed=n) / (3 * inward**0.5), pads=[1] * 4, name=f"layer{n}"))
        if quantized:
            x = m.DequantizeLinear(m.QuantizeLinear(x, 0.01, np.uint8(0)), 0.01, np.uint8(0))
    return m.bytes(m.Softmax(m.Gemm(m.Flatten(x), noise(24 * 144, 10) / 20, name="layer4")))


def tflite_network():
    m, same = Builder(), {"stride_h": 1, "stride_w": 1, "activation": RELU}
    x = m.input(1, 12, 12, 8, dtype=np.int8, quant=(0.01, 3), name="")
    for n in range(4):
        weights = m.constant(noise(8, 3, 3, 8, dtype=np.int8, seed=n), quant=(0.002, 0))
        bias = m.constant(noise(8, dtype=np.int32), quant=(0.00002, 0))
        x = m.op("CONV_2D", x, weights, bias, quant=(0.01, -128), shape=(1, 12, 12, 8), **same)
        m.graph.tensors[-1].name = f"layer{n}"
    return m.build()


@pytest.fixture
def saved(tmp_path):
    def save(data, **options):
        (path := tmp_path / "my modèle").write_bytes(data)
        return gpuc.compile(path, **options), path

    return save


@pytest.mark.parametrize(
    ("network", "options"),
    [
        (onnx_network, {}),
        (onnx_network, {"precision": "fp16", "target": "mali"}),
        (onnx_network, {"target": "host"}),
        (onnx_network, {"dynamic_batch": True}),
        (lambda: onnx_network(quantized=True), {}),
        (tflite_network, {}),
    ],
)
def test_each_wrong_layer_is_named(saved, network, options):
    model, source = saved(network(), **options)
    assert not failures(model.to_bytes(), source=source)
    named = set()
    for index, program in enumerate(model.programs):
        if (place := weights_of(model, index)) and place.size > 512:
            checks = {check.name: check for check in gpuc.check(with_shuffled(model, place), source=source)}
            assert not checks["layers"].passed
            figures = checks["layers"].figures
            assert figures["error"] > 0.1
            layers = {op for op in [*figures["fused_with"], figures["source_op"]] if "layer" in op}
            assert layers & set(program.info.source_ops) and len(layers) <= 2
            named |= layers
    assert len(named) >= 4


@cache
def published(name, precision):
    return gpuc.compile(fetch(name), precision=precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_model_that_answers_noise_with_zeros(precision):
    model, source = published("selfie_segmentation.tflite", precision), fetch("selfie_segmentation.tflite")
    assert not failures(model.to_bytes(), source=source)
    for index in 0, 20, len(model.programs) - 1:
        detail = failures(with_shuffled(model, weights_of(model, index)), source=source)["layers"]
        assert f"in program {index}," in detail
    static = {"input_1": np.random.default_rng(0).random((1, 256, 256, 3), np.float32)}
    assert list(found := failures(model.to_bytes(), source=source, inputs=static)) == ["outputs"]
    assert found["outputs"].startswith("inconclusive")


def test_one_wrong_weight_is_caught_at_fp32(saved):
    model, source = saved(onnx_network())
    constants = np.array(model.constants)
    constants[weights_of(model, 2).offset :].view(np.float32)[100] += 0.01
    assert "Conv layer2" in failures(rebuilt(model, constants=constants), source=source)["layers"]


def test_louder_inputs_are_tried_before_giving_up(saved):
    for threshold, verdict in (100.0, []), (1000.0, ["outputs"]):
        m = Model()
        model, source = saved(m.bytes(m.Relu(m.Sub(m.input(noise(50)), threshold))))
        assert list(failures(model.to_bytes(), source=source)) == verdict


def test_the_tensor_that_overflows_is_named(saved):
    m = Model()
    x = m.Conv(m.input(noise(1, 8, 12, 12)), noise(8, 8, 3, 3) * 100, name="calm")
    x = m.Conv(x, noise(8, 8, 3, 3, seed=1) * 100, name="wild")
    data = m.bytes(m.Conv(x, noise(8, 8, 3, 3) / 100, name="last"))
    model, source = saved(data, precision="fp16")
    found = failures(model.to_bytes(), source=source)
    assert found["layers"].startswith("the tensor of 'Conv wild' overflows fp16's 65,504: it reaches")
    assert "outputs" in found
    assert not failures(gpuc.compile(data).to_bytes(), source=source)


def test_a_tight_tolerance_shows_where_errors_add_up():
    model, source = published("selfie_segmentation.tflite", "fp16"), fetch("selfie_segmentation.tflite")
    assert list(found := failures(model.to_bytes(), source=source, tolerance=3e-3)) == ["outputs"]
    assert re.search(r"the limit is 0.003. Small errors add up: '.+' diverges first", found["outputs"])


@pytest.mark.parametrize("rounds", [True, False])
def test_only_rounding_excuses_outputs_that_differ_while_every_layer_agrees(saved, rounds):
    m = Model()
    x = m.input(noise(1, 8, 12, 12))
    for n in range(12):  # Each multiplies an error by about six.
        x = m.Sin(m.Conv(m.Div(m.Round(m.Mul(x, 1e5)), 1e5) if rounds else x, noise(8, 8, 3, 3, seed=n), pads=[1] * 4))
    model, source = saved(m.bytes(x))
    layers, outputs = gpuc.check(model, source=source)[-2:]
    assert layers.passed and outputs.passed == rounds
    assert ("near ties" if rounds else "Small errors add up") in outputs.detail
    assert "outputs" in failures(model, source=source, tolerance=0.1)


def test_a_dynamically_quantized_transformer_at_fp16():
    source = fetch("all-MiniLM-L6-v2_quantized.onnx")
    model = gpuc.compile(source, dims={"sequence_length": 64}, precision="fp16", target="host")
    assert not failures(model.to_bytes(), source=source)


def test_indices_are_valid_and_reach_all_of_their_table():
    m = Model()
    ids, mask = m.input(np.zeros((1, 300), np.int64)), m.input(np.zeros((1, 300, 1), np.int32))
    graph, _ = load_graph(data := m.bytes(m.Mul(m.Gather(noise(50, 4), ids), m.Cast(mask, to=1))), Request())
    samples = list(make_samples(gpuc.compile(data).inputs, index_extents(graph), USUAL))
    ids, masks = (np.concatenate([sample.arrays[n] for sample in samples], None) for n in range(2))
    assert (set(ids), set(masks)) == (set(range(50)), {0, 1})


def test_state_is_carried_from_sample_to_sample(saved):
    m = Builder()
    weights = noise(80, 5) / 3, noise(80, 80) / 9, noise(80)
    m.op("RNN", m.input(1, 5), *weights, m.variable(1, 80), activation=RELU, shape=(1, 80))
    model, source = saved(m.build())
    assert not failures(model.to_bytes(), source=source)
    recurrent = max(filter(None, (weights_of(model, n) for n in range(len(model.programs)))), key=lambda p: p.size)
    assert list(failures(with_shuffled(model, recurrent), source=source)) == ["layers", "outputs"]


def test_a_signature(saved):
    m = Builder()
    m.op("NEG", m.input(3), shape=(3,))
    other = m.subgraph()
    other.op("EXP", other.input(5), shape=(5,))
    m.signature("first")
    other.signature("second")
    model, source = saved(m.build(), signature="second")
    assert not failures(model.to_bytes(), source=source)


def test_the_source_and_its_external_weights_must_be_the_very_files(tmp_path):
    source, weights = tmp_path / "m.onnx", tmp_path / "m.data"
    onnx.save(onnx.load_from_string(onnx_network()), source, save_as_external_data=True, location=weights.name)
    model = gpuc.compile(source)
    assert not failures(model.to_bytes(), source=source)
    for path in weights, source:
        path.write_bytes(path.read_bytes() + b"\0")
        found = failures(model.to_bytes(), source=source)
        assert f"not built from {path}" in found.pop("source")
        assert found == dict.fromkeys(["layers", "outputs"], "not run: the source check failed")


def test_a_model_in_a_hubs_cache_of_links(tmp_path):
    for folder in "blobs", "snapshot":
        (tmp_path / folder).mkdir()
    source = tmp_path / "snapshot/m.onnx"
    onnx.save(onnx.load_from_string(onnx_network()), source, save_as_external_data=True, location="m.data")
    for n, path in enumerate([source, source.with_name("m.data")]):
        path.symlink_to(path.rename(tmp_path / f"blobs/{n}"))
    assert not failures(gpuc.compile(source), source=source)


def test_an_artifact_cannot_have_files_outside_the_models_folder_read(saved):
    model, source = saved(onnx_network())
    origin = model.manifest.origin
    prying = rebuilt(model, origin=type(origin)(origin.format, origin.sha256, (("../secret", ""),)))
    assert "outside the model's folder" in failures(prying, source=source)["source"]


def test_a_check_that_cannot_run_fails(saved, monkeypatch):
    model, source = saved(onnx_network())
    assert "no device matches" in failures(model.to_bytes(), source=source, device="abacus")["outputs"]
    assert "No such file" in failures(model.to_bytes(), source=source.parent / "gone")["source"]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in failures(model.to_bytes(), source=source)["outputs"]


def test_a_mask_of_infinities_agrees_with_one_of_the_largest_floats(saved):
    m = Model(opset=23)
    q, k, v = (m.input(noise(1, 2, 4, 8, seed=n)) for n in range(3))
    y, _, _, scores = m.Attention(q, k, v, is_causal=1, qk_matmul_output_mode=2, outputs=4)
    model, source = saved(m.bytes(y, scores))
    assert not failures(model.to_bytes(), source=source)
