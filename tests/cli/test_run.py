from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from gpuc import cache
from gpuc.artifact import Quantization, Tensor
from gpuc.cli.images import parse_scaling, read_image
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
        ("m.gpuc -i double.npy -i b.npy", 1, "must be float32 [4], but is float64 [4]"),
        ("m.gpuc -i pickle.npy -i b.npy", 1, "cannot read pickle.npy as NumPy arrays"),
        ("m.gpuc -i cut.npz", 1, "cannot read cut.npz"),
        ("m.gpuc -i none.npy", 1, "cannot read none.npy: No such file"),
        ("m.gpuc -i labels.txt", 1, "is not a .npy file, a .npz file or an image"),
        ("m.gpuc -i green.png", 1, "does not hold one NHWC or NCHW image"),
        ("m.gpuc -i cut.png", 1, "cannot read the image cut.png"),
        ("m.gpuc -i both.npz -o both.npz", 1, "is also an input"),
        ("m.gpuc -i both.npz -o m.gpuc", 1, "is also an input"),
        ("m.gpuc -i both.npz --labels labels.txt", 1, "has 3 labels, but no output"),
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


def read(image, shape, dtype="uint8", quantization=None, scaling=(None, None, None), **saving):
    image.save("image.png", **saving)
    with open("image.png", "rb") as file:
        array = read_image(
            file, "image.png", Tensor("x", shape, dtype, dtype, 0, quantization), parse_scaling(*scaling)
        )
    assert array.dtype == dtype
    return array


def test_an_image_is_turned_upright_in_either_layout():
    pixels = np.arange(5 * 7 * 3, dtype=np.uint8).reshape(5, 7, 3)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = Image.fromarray(np.rot90(pixels))
    assert_array_equal(read(sideways, (-1, 5, 7, 3), exif=exif), pixels[None], strict=True)
    assert_array_equal(read(sideways, (3, 5, 7), exif=exif), pixels.transpose(2, 0, 1), strict=True)


@pytest.mark.parametrize(("mode", "colour"), [("L", 90), ("LA", (90, 255)), ("P", (90,) * 3), ("I;16", 90 << 8)])
@pytest.mark.parametrize("shape", [(1, 6, 5, 3), (1, 1, 6, 5)])
def test_any_mode_and_size_of_image(mode, colour, shape):
    assert_array_equal(read(Image.new(mode, (9, 2), colour), shape), np.full(shape, 90, np.uint8), strict=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"dtype": "int8"}, [-128, -77, 127]),
        ({"dtype": "float32", "scaling": ((-1, 1), None, None)}, [-1, -0.6, 1]),
        ({"dtype": "float32", "scaling": (None, (0.5, 0.1, 0), (0.5,))}, [-1, 0.2, 2]),
        ({"dtype": "float32", "scaling": ((0, 255), (1,), (2,))}, [-0.5, 25, 127]),
        (
            {"dtype": "int8", "scaling": ((-1, 1), None, None), "quantization": Quantization((0.01,), (50,))},
            [-50, -10, 127],
        ),
    ],
)
def test_pixel_scaling(options, expected):
    assert_allclose(read(Image.new("RGB", (2, 2), (0, 51, 255)), (1, 1, 1, 3), **options).ravel(), expected, rtol=1e-6)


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
