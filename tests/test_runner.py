"""The C++ example gives Python's outputs, bit for bit, for every kind of record."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import gpuc
from fixtures.download import fetch
from gpuc.runtime import seeded_inputs
from tests.checks.test_agreement import tflite_network
from tests.cli.conftest import FIXTURES
from tests.runtime.handmade import model
from tests.runtime.test_session import X, accumulator, shared_shader_model

RUNNER = Path(__file__).parents[1] / "build/runner/runner"
MODELS = {
    "published": lambda: gpuc.compile(fetch("face_detection_short_range.tflite")),
    "host": lambda: gpuc.compile(fetch("face_detection_short_range.tflite"), target="host", precision="fp16"),
    "quantized": lambda: gpuc.compile(tflite_network()),
    "int64": lambda: gpuc.compile(FIXTURES / "embedding.onnx", dims={"length": 7}),
    "dynamic batch": lambda: gpuc.compile(FIXTURES / "colours.onnx", dynamic_batch=True),
    "state": accumulator,
    "uniforms": shared_shader_model,
}


def replay(folder, data, inputs, outputs):
    assert RUNNER.exists(), "Run `make runner`"
    (folder / "model.gpuc").write_bytes(data)
    for n, frames in enumerate(inputs):
        frames.tofile(folder / f"in{n}")
    names = [f"in{n}" for n in range(len(inputs))] + [f"out{n}" for n in range(outputs)]
    return subprocess.run([RUNNER, "model.gpuc", *names], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("name", MODELS)
def test_outputs_match(tmp_path, name):
    compiled = MODELS[name]()
    first = seeded_inputs(compiled.inputs, 1)
    frames = [first, {name: np.flip(array) for name, array in first.items()}, first]
    with gpuc.Session(compiled, "0") as session:
        want = [session.run(frame) for frame in frames]
    inputs = [np.array([frame[tensor.name] for frame in frames], tensor.storage) for tensor in compiled.inputs]
    result = replay(tmp_path, compiled.to_bytes(), inputs, len(compiled.outputs))
    assert result.stdout == f"Ran 3 frames on {session.device.renderer}\n", result.stderr
    for n, tensor in enumerate(compiled.outputs):
        got = np.fromfile(tmp_path / f"out{n}", tensor.storage)
        assert got.any()
        np.testing.assert_array_equal(got, np.concatenate([outputs[tensor.name] for outputs in want], None))


@pytest.mark.parametrize(
    ("data", "x", "message"),
    [
        (lambda: accumulator().to_bytes(), -X, "is negative"),
        (lambda: accumulator().to_bytes()[:-1], X, "damaged"),
        (lambda: accumulator().to_bytes(), X[:3], "wrong size for x"),
        (lambda: model(requires=gpuc.artifact.Limits(extensions=("GL_NONE",))).to_bytes(), X, "lacks GL_NONE"),
    ],
)
def test_refusals(tmp_path, data, x, message):
    result = replay(tmp_path, data(), [x], 1)
    assert result.returncode == 1 and message in result.stderr
