"""Ordinary mistakes are named in every command, whatever the file is called, and nothing is lost."""

import gzip
import io
import os
import pickle
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpuc as api
from tests.cli.conftest import FIXTURES
from tests.frontend.tflite.builder import Builder


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, bytes(100_000))
    return content.getvalue()


def edge_tpu():
    m = Builder()
    m.op("edgetpu-custom-op", m.input(3), custom=b"")
    return m.build()


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"
PAGE = b"\xef\xbb\xbf\r\n<!DOCTYPE HTML>\r\n<title>404 Not Found</title>"
FOREIGN = {
    "is empty": b"",
    "git lfs pull": POINTER,
    "HTML": PAGE,
    "PyTorch file": zipped("model/data.pkl", "model/data/0"),
    "torch.onnx.export": pickle.dumps(0x1950A86A20F9469CFC6C, 2) + bytes(50),
    r".keras or .h5": b"\x89HDF\r\n\x1a\n" + bytes(50),
    "Keras": zipped("config.json", "model.weights.h5"),
    ".task bundle": b"\0\0" + zipped("face_detector.tflite", "face_landmarks_detector.tflite"),
    "SavedModel's .pb": b"\x08\x01\x12\x05\x0a\x03abc",
    "frozen graph (.pb)": b"\x0a\x14\x0a\x05input\x12\x0bPlaceholder",
    ".safetensors": b"\x10" + bytes(7) + b'{"w":{}}',
    "Unpack it": gzip.compress(b"model"),
    "JSON": b'{"error": "Invalid username or password."}',
}


@pytest.mark.parametrize("named", FOREIGN)
def test_a_foreign_file(gpuc, named):
    for name in "m.onnx", "m.gpuc":
        Path(name).write_bytes(FOREIGN[named])
    for command in "compile m.onnx -o out", "inspect m.gpuc", "run m.gpuc", "bench m.onnx", "check m.gpuc":
        assert named in gpuc(command, 1).output
    for function in api.compile, api.load:
        with pytest.raises(api.GpucError) as raised:
            function(FOREIGN[named])
        assert named in str(raised.value)


@pytest.mark.parametrize("name", ["colours.onnx", "colours.tflite", "colours.gpuc"])
def test_a_truncated_download(gpuc, name):
    gpuc("compile colours.onnx")
    whole = Path(name).read_bytes()
    Path("cut").write_bytes(whole[: len(whole) // 2])
    assert "truncated" in gpuc("run cut", 1).stderr


def test_an_edge_tpu_model_and_a_saved_models_folder(gpuc):
    Path("m.tflite").write_bytes(edge_tpu())
    assert "Edge TPU" in gpuc("compile m.tflite", 1).stderr
    Path("saved").mkdir()
    Path("saved/saved_model.pb").touch()
    assert "SavedModel" in gpuc("compile saved", 1).stderr


def test_external_data_and_inputs_that_did_not_arrive(gpuc):
    onnx.save(onnx.load("colours.onnx"), "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    for content, named in (POINTER * 9, "Git LFS"), (PAGE * 9, "HTML"), (bytes(9), "Download that again"):
        Path("w.bin").write_bytes(content)
        assert named in gpuc("compile m.onnx", 1).stderr
    Path("w.bin").unlink()
    assert "'w.bin' is missing" in gpuc("compile m.onnx", 1).stderr
    Path("x.npy").write_bytes(POINTER)
    assert "Git LFS" in gpuc("run colours.onnx -i x.npy", 1).stderr


@pytest.mark.parametrize(("source", "name"), [("colours.onnx", "M.TFLITE"), ("colours.tflite", "modèle 1.ONNX")])
def test_content_decides_and_paths_may_be_odd(gpuc, source, name):
    (folder := Path("mes données")).mkdir()
    (folder / name).write_bytes((FIXTURES / source).read_bytes())
    gpuc(f"compile '{folder / name}' -o '{folder}/é é.onnx'")
    gpuc(f"check '{folder}/é é.onnx' --source '{folder / name}'")


def test_arrays_are_never_unpickled(gpuc):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    np.save("x.npy", np.array([Trap()]))
    np.savez("x.npz", image=np.array([Trap()]))
    Path("x.pkl").write_bytes(pickle.dumps(Trap()))
    for name in "x.npy", "x.npz", "x.pkl":
        gpuc(f"run colours.onnx -i {name}", 1)
    assert not Path("sprung").exists()


def test_a_damaged_archive_of_labels_does_not_stop_a_run(gpuc):
    data = Path("colours.tflite").read_bytes()
    entry = data.rindex(b"PK\x01\x02")
    Path("m.tflite").write_bytes(data[: entry + 8] + b"\x01" + data[entry + 9 :])  # Now said to be encrypted.
    np.save("x.npy", np.ones((1, 8, 12, 3), np.float32))
    assert "scores" in gpuc("run m.tflite -i x.npy").stdout


@pytest.mark.parametrize(
    "command", ["compile colours.onnx -o out", "run colours.gpuc -i x.npy -o out", "check colours.gpuc --junit out"]
)
def test_a_full_disk_leaves_the_earlier_output_whole(gpuc, command):
    gpuc("compile colours.onnx")
    np.save("x.npy", np.ones((1, 3, 8, 12), np.float32))
    Path("out").write_text("earlier")
    before = {path for path in Path().iterdir() if path.is_file()}
    result = subprocess.run(
        [sys.executable, "-B", "-m", "gpuc", *command.split()],
        env=os.environ | {"MESA_SHADER_CACHE_DISABLE": "true"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, Path("out").read_text()) == (1, "earlier")
    assert "cannot write out: File too large" in result.stderr
    assert {path for path in Path().iterdir() if path.is_file()} == before


def test_ctrl_c_leaves_the_earlier_output_whole(gpuc, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("colours.gpuc").write_text("earlier")
    monkeypatch.setattr(Path, "replace", interrupt)
    assert "Aborted" in gpuc("compile colours.onnx", 1).stderr
    assert (Path("colours.gpuc").read_text(), list(Path().glob(".*"))) == ("earlier", [])


def test_saving_over_the_source_is_refused(gpuc):
    onnx.save(onnx.load("colours.onnx"), "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    Path("link").symlink_to("m.onnx")
    for name in "m.onnx", "w.bin", "link":
        assert "also an input" in gpuc(f"compile m.onnx -o {name}", 1).stderr
        with pytest.raises(api.GpucError, match="also an input"):
            api.compile("m.onnx").save(name)
    gpuc("compile m.onnx")


@pytest.mark.parametrize("shape", [(1.5, 3, 8, 12), "1,3,8,12", 7, (None, 3, 8, 12)])
def test_a_shape_is_whole_numbers(shape):
    with pytest.raises(api.ModelError, match="whole lengths"):
        api.compile(FIXTURES / "colours.onnx", shapes={"image": shape})
