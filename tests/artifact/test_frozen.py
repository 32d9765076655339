"""Artifacts of format version 1 open whole, and give the CPU's answers. If these fail, mend gpuc and not the files."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import gpuc
from gpuc.artifact import FORMAT_VERSION, Quantization, file_sha256
from tests.harness import assert_close
from tests.test_runner import replay

ROOT = Path(__file__).parents[2]
V1 = ROOT / "fixtures/v1"
NAMES = ["float", "half", "quantized", "stateful", "dynamic_batch", "guarded", "textures"]


def test_the_files_have_not_changed():
    assert (ROOT / f"fixtures/v{FORMAT_VERSION}").is_dir(), "Run `python -m fixtures.freeze`"
    assert file_sha256(V1 / "SHA256SUMS") == "00b8073b44e77f603931c4f3f999ff73847c989526aa324835422b5e1e56450a"
    for line in (V1 / "SHA256SUMS").read_text().splitlines():
        digest, name = line.split()
        assert file_sha256(V1 / name) == digest


def test_the_schema_only_grows(tmp_path):
    conform = ["flatc", "--conform", V1 / "compiled_model.fbs", ROOT / "schema/compiled_model.fbs"]
    assert subprocess.run(conform, cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("name", NAMES)
def test_it_is_sound_and_gives_the_cpus_answers(name):
    path, arrays = V1 / f"{name}.gpuc", np.load(V1 / f"{name}.npz")
    assert all(check.passed for check in gpuc.check(path))
    with gpuc.Session(gpuc.load(path), "software" if name == "textures" else None) as session:
        (fed,), (returned,) = session.inputs, session.outputs
        for x, y in zip(arrays["inputs"], arrays["outputs"], strict=True):
            assert_close(session.run({fed.name: x}), {returned.name: y}, 5e-3 if name == "half" else 1e-5)


@pytest.mark.parametrize("name", ["float", "quantized", "stateful", "dynamic_batch", "guarded"])
def test_the_cpp_runner_gives_them_too(tmp_path, name):
    model, arrays = gpuc.load(V1 / f"{name}.gpuc"), np.load(V1 / f"{name}.npz")
    assert not replay(tmp_path, model.to_bytes(), [arrays["inputs"].astype(model.inputs[0].storage)], 1).returncode
    got = np.fromfile(tmp_path / "out0", model.outputs[0].storage)
    np.testing.assert_allclose(got, arrays["outputs"].ravel(), rtol=0, atol=1e-5)


def test_what_replay_does_not_need_is_there_too():
    models = {name: gpuc.load(V1 / f"{name}.gpuc") for name in NAMES}
    origin = models["float"].manifest.origin
    assert (origin.format, origin.compiler, origin.labels) == ("tflite", "0.1.0", ("red\ngreen\nblue",))
    assert "CONV_2D positive" in models["float"].programs[0].info.source_ops
    assert models["quantized"].inputs[0].quantization == Quantization((float(np.float32(0.01)),), (3,))
    assert models["half"].options == gpuc.CompiledModelOptions(precision="fp16", target="mali")
    assert any(each.source and each.storage == "float16" for each in models["half"].manifest.allocations)
    assert models["dynamic_batch"].inputs[0].shape == (-1, 3, 8, 12)
    assert any(block.texture for program in models["textures"].programs for block in program.objects)
    with gpuc.Session(models["guarded"]) as session, pytest.raises(gpuc.InputError):
        session.run({"x0": np.full(6, 2**20)})
