from pathlib import Path

import pytest
from ai_edge_litert import schema_py_generated as schema

from gpuc import GpucError
from gpuc.reference import Reference
from tests.frontend.tflite.builder import Builder
from tests.harness import assert_close, noise, run_gpuc

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(("name", "shape"), [("colours.onnx", (1, 3, 8, 12)), ("colours.tflite", (1, 8, 12, 3))])
def test_a_path_and_bytes_agree_run_after_run(name, shape):
    reference = Reference(FIXTURES / name, threads=2)
    for seed in range(2):
        feeds = {"image": noise(*shape, seed=seed)}
        assert_close(reference.run(feeds), Reference((FIXTURES / name).read_bytes()).run(feeds))
    with pytest.raises(GpucError, match="cannot run this model"):
        reference.run({"image": noise(5)})


@pytest.mark.parametrize(("data", "runtime"), [(b"nonsense", "ONNX Runtime"), (b"\xff\xff\0\0TFL3", "LiteRT")])
def test_a_damaged_model_is_refused(data, runtime):
    with pytest.raises(GpucError, match=f"{runtime} cannot run this model"):
        Reference(data)


def test_a_signature_is_picked():
    m = Builder()
    m.op("RELU", m.input(2, 3))
    other = m.subgraph()
    a, b = other.input(4, name="a"), other.input(4, name="b")
    difference = other.op("SUB", a, b)
    keyed = [schema.TensorMapT(key, ref.index) for key, ref in {"left": a, "right": b, "result": difference}.items()]
    m.signature("encode")
    m.model.signatureDefs.append(schema.SignatureDefT(keyed[:2], keyed[2:], "decode", other.index))
    want = run_gpuc(m.build(), other.feeds, signature="decode")
    assert_close(Reference(m.build(), signature="decode").run(other.feeds), want)
