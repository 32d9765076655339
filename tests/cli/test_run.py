from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gpuc import cache
from gpuc.runtime import describe_device
from tests.runtime.handmade import model, shader, tensor

A, B = np.float32([1, 2, 3, 4]), np.float32([10, 20, 30, 40])


@pytest.fixture(autouse=True)
def files(gpuc):
    """m.gpuc computes `file` = `a` - `b=c`."""
    inputs = tensor("a"), tensor("b=c", offset=16)
    model(shader("y[i] = x[i] - x[i + 4];"), inputs=inputs, outputs=(tensor("file"),)).save("m.gpuc")
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.save("double.npy", A.astype(float))
    np.save("huge.npy", A.astype(float) * 1e300)
    np.savez("nameless.npz", A, B)
    np.savez("more.npz", a=A, z=B)
    np.save("pickle.npy", np.array([print]))
    np.savez("both.npz", **{"b=c": B, "a": A})
    np.savez("one.npz", B)
    Image.new("RGB", (50, 30), (20, 200, 90)).save("green.png")
    Path("cut.png").write_bytes(Path("green.png").read_bytes()[:60])
    Path("cut.npz").write_bytes(Path("both.npz").read_bytes()[:60])
    Path("labels.txt").write_text("rot\ngrün\nblau\n")


@pytest.mark.parametrize(
    "inputs",
    [
        "-i a.npy -i b.npy",
        "-i b=c=b.npy -i a=a.npy",
        "-i b.npy -i a=a.npy",
        "-i both.npz",
        "-i nameless.npz",
        "-i double.npy -i one.npz",
        "a.npy b.npy",
        "-i a=both.npz -i b=c=one.npz",
    ],
)
def test_ways_to_give_arrays(gpuc, inputs):
    result = gpuc(f"run m.gpuc {inputs} -o out.npz")
    assert describe_device().renderer in result.stderr
    assert_array_equal(np.load("out.npz")["file"], A - B, strict=True)


def test_the_summary(gpuc):
    row = gpuc("run m.gpuc -i both.npz").stdout.splitlines()[1]
    assert " ".join(row.split()) == "file float32 [4] -36 -22.5 -9 0 -9 -18 -27 -36"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("m.gpuc -i a.npy", 1, "input 'b=c' is missing: add `-i b=c=PATH`"),
        ("m.gpuc -i z=a.npy", 1, "The model takes 'a' (float32 [4]), 'b=c' (float32 [4])"),
        ("m.gpuc -i both.npz -i a.npy", 1, "no input is left for a.npy"),
        ("m.gpuc -i both.npz -i a=a.npy", 1, "'a' is given twice"),
        ("m.gpuc -i huge.npy -i b.npy", 1, "huge.npy: it holds the float64 value 1e+300, which input 'a'"),
        ("m.gpuc -i more.npz", 1, "has the array 'z', which is no input"),
        ("m.gpuc -i a.npy a.npy -i b.npy", 2, "not clear which -i a.npy belongs to"),
        ("m.gpuc -i both.npz -o none/out.npz", 1, "there is no folder none"),
        ("m.gpuc -i both.npz -o out.png", 1, "a PNG needs an image-shaped output"),
        ("m.gpuc -i both.npz -o out.jpg", 2, "writes .npz, .npy and .png"),
        ("m.gpuc -i both.npz --png-range 0,9", 2, "apply to -o OUT.png"),
        ("m.gpuc -i pickle.npy -i b.npy", 1, "cannot read pickle.npy as NumPy arrays"),
        ("m.gpuc -i cut.npz", 1, "cannot read cut.npz"),
        ("m.gpuc -i none.npy", 1, "cannot read none.npy: No such file"),
        ("colours.tflite -i labels.txt", 1, "is not a .npy file, a .npz file or an image"),
        ("m.gpuc -i green.png -i a.npy", 1, "does not hold one NHWC or NCHW image"),
        ("m.gpuc -i cut.png", 1, "cannot read the image cut.png"),
        ("m.gpuc -i both.npz -o both.npz", 1, "is also an input"),
        ("m.gpuc -i both.npz -o m.gpuc", 1, "is also an input"),
        ("m.gpuc -i both.npz --labels labels.txt", 1, "has 3 labels, but no output"),
        ("m.gpuc -i both.npz --labels labels.txt", 1, "a background class"),
        ("m.gpuc -i both.npz --range 0,1", 2, "apply to images"),
        ("m.gpuc -i both.npz --dim n=1", 2, "apply to a source model"),
        ("m.gpuc -i both.npz --device 99", 3, "no device matches"),
        ("colours.tflite -i green.png", 1, "--range LO,HI (often 0,1 or -1,1), or --mean and --std"),
        ("colours.tflite -i green.png --range 1", 2, "two numbers"),
        ("colours.tflite -i green.png --mean 127.5", 2, "add --range 0,255"),
        ("colours.tflite -i green.png --mean 0.5,0.5", 1, "3 channels"),
    ],
)
def test_refusals(gpuc, arguments, status, message):
    assert message in gpuc(f"run {arguments}", status).stderr


@pytest.mark.parametrize(
    ("arguments", "label"), [("colours.tflite", "green"), ("colours.onnx --labels labels.txt", "grün")]
)
def test_a_source_model_classifies_an_image(gpuc, arguments, label):
    lines = gpuc(f"run {arguments} -i green.png --range 0,1 -o out.npz").stdout.splitlines()
    assert lines[-3].split()[::2] == ["1", label]
    weights = np.exp(9 * np.array([[20, 200, 90]]) / 255)
    assert_allclose(np.load("out.npz")["scores"], weights / weights.sum(), rtol=1e-4)


def test_an_artifact_keeps_the_labels_packed_in_its_source(gpuc):
    gpuc("compile colours.tflite")
    assert gpuc("run colours.gpuc green.png --range 0,1 --top 1").stdout.split()[-3::2] == ["1", "green"]


def test_classes_need_no_labels(gpuc):
    assert gpuc("run colours.onnx green.png --range 0,1 --top 2").stdout.split()[-4::2] == ["1", "2"]


@pytest.mark.parametrize(
    "content",
    [
        "rot\r\ngrün\r\nblau\r\n\r\n".encode("utf-8-sig"),
        "rot\r\ngrün\r\nblau".encode("utf-16"),
        b'["rot", "gr\\u00fcn", "blau"]',
        '{"2": ["n3", "blau"], "0": ["n1", "rot"], "1": ["n2", "grün"]}'.encode(),
        '{"model_type": "vit", "id2label": {"0": "rot", "1": "grün", "2": "blau"}}'.encode(),
    ],
)
def test_labels_as_people_have_them(gpuc, content):
    Path("labels.txt").write_bytes(content)
    lines = gpuc("run colours.onnx green.png --range 0,1 --labels labels.txt").stdout.splitlines()
    assert [line.split()[2] for line in lines[-3:]] == ["grün", "blau", "rot"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('["rot",\n"grün",\n"blau",]', "not valid JSON"),
        ('```json\n["rot", "grün", "blau"]\n```', "line 1 column 1"),
        ('{"1": "rot",\n"2": "grün",\n"3": "blau"}', "not numbered from 0"),
        ('\n\n"rot"', "holds no list"),
    ],
)
def test_faulty_json_with_a_line_for_each_class_is_not_taken_for_names(gpuc, content, cause):
    Path("labels.json").write_text(content)
    assert cause in gpuc("run colours.onnx green.png --range 0,1 --labels labels.json", 1).stderr


@pytest.fixture
def embed(gpuc):
    """Runs embedding.onnx, and returns whether that compiled it, and the first value."""

    def run(length=2):
        np.savez("in.npz", tokens=np.full((1, length), 3), weights=np.ones((1, length, 1), np.float32))
        result = gpuc(f"run embedding.onnx --dim length={length} -i in.npz -o out.npz")
        return "compiling" in result.stderr, np.load("out.npz")["vectors"].flat[0]

    return run


def test_the_cache_follows_options_and_gpucs_code_and_heals(embed, monkeypatch):
    assert [embed(), embed(), embed(3), embed()] == [(True, 12), (False, 12), (True, 12), (False, 12)]
    for entry in Path("cache/models").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert [embed(), embed()] == [(True, 12), (False, 12)]
    monkeypatch.setattr(cache, "own_code", lambda: "changed")
    assert embed() == (True, 12)


def test_the_cache_follows_the_model_and_its_external_weights(embed):
    embed()
    onnx.save(onnx.load("embedding.onnx"), "embedding.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert [embed(), embed()] == [(True, 12), (False, 12)]
    (-np.fromfile("w", np.float32)).tofile("w")
    assert embed() == (True, -12)


def test_the_cache_is_bounded(embed, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", 1)
    assert [embed(2), embed(3), embed(3)] == [(True, 12), (True, 12), (False, 12)]
    assert len(list(Path("cache/models").iterdir())) == 1


def test_a_cache_that_cannot_be_written_costs_only_time(embed):
    Path("cache").touch()
    assert [embed(), embed()] == [(True, 12), (True, 12)]
