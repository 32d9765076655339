"""Many inputs at once, and the files that their outputs go to."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gpuc import compile
from gpuc.artifact import Quantization, Tensor
from gpuc.cli.outputs.pictures import draw
from tests.frontend.onnx.models import Model
from tests.frontend.tflite.builder import Builder
from tests.harness import noise

NAMES = ["f1.png", "f2.PNG", "f10.bmp"]
FRAMES = noise(3, 8, 12, 3, dtype=np.uint8)


@pytest.fixture(autouse=True)
def files(gpuc):
    """negative.gpuc inverts an NCHW image, and gives its mean. add.gpuc adds two rows."""
    m = Model()
    x = m.input(noise(1, 3, 8, 12), name="x")
    compile(m.bytes(m.Sub(1.0, x), m.ReduceMean(x, keepdims=0))).save("negative.gpuc")
    m = Model()
    compile(m.bytes(m.Add(m.input(noise(1, 2), name="a"), m.input(noise(1, 2), name="b")))).save("add.gpuc")
    os.mkdir("my [frames]")
    for name, frame in zip(NAMES, FRAMES, strict=True):
        Image.fromarray(frame).save(f"my [frames]/{name}")
    Path("my [frames]/._f1.png").write_bytes(b"\0\5\26\7")
    Path("my [frames]/Thumbs.db").touch()
    os.symlink("my [frames]", "frames")
    for n in range(3):
        np.save(f"a{n}.npy", [n, n])
        np.save(f"b{n}.npy", [0, 10 * n])
        np.savez(f"ab{n}.npz", a=[n, n], b=[0, 10 * n])
    np.save("as.npy", [[0, 0], [1, 1], [2, 2]])
    np.save("bs.npy", [[0, 0], [0, 10], [0, 20]])


@pytest.mark.parametrize(
    "inputs",
    ["-i 'my [frames]'", "frames/", "-i x=frames/f*", "-i " + " ".join(f"frames/{name}" for name in NAMES)],
)
def test_frames_become_pngs_and_joined_arrays(gpuc, inputs):
    result = gpuc(f"run negative.gpuc {inputs} --range 0,1 -o out/{{name}}.png -o all.npz -o each/")
    assert result.stdout.splitlines() == ["out/{name}.png: 3 files", "all.npz: 2 outputs", "each/{name}.npz: 3 files"]
    assert_array_equal([Image.open(f"out/{stem}.png") for stem in ("f1", "f2", "f10")], 255 - FRAMES)
    negatives, means = np.load("all.npz").values()
    assert_allclose(negatives, 1 - FRAMES.transpose(0, 3, 1, 2) / 255, atol=1e-6)
    assert_allclose(means, FRAMES.mean((1, 2, 3)) / 255, atol=1e-6)
    assert_array_equal(np.load("each/f10.npz")["Sub0_0"], negatives[2:], strict=True)


@pytest.mark.parametrize(
    ("inputs", "seconds"),
    [
        ("-i b=b[0-9].npy -i a=a[0-9].npy", [0, 11, 22]),
        ("-i b=b0.npy -i b=b1.npy -i b=b2.npy -i a[0-9].npy", [0, 11, 22]),
        ("ab0.npz ab1.npz ab2.npz", [0, 11, 22]),
        ("as.npy bs.npy", [0, 11, 22]),
        ("-i b=b1.npy a0.npy a1.npy a2.npy", [10, 11, 12]),
        ("as.npy b1.npy", [10, 11, 12]),
    ],
)
def test_inputs_go_in_step_or_stay(gpuc, inputs, seconds):
    gpuc(f"run add.gpuc {inputs} -o sums.npy")
    assert np.load("sums.npy").T.tolist() == [[0, 1, 2], seconds]


def test_each_file_gets_a_summary_or_its_class(gpuc):
    rows = [line.split() for line in gpuc("run add.gpuc ab?.npz").stdout.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [("ab0.npz", "0"), ("ab1.npz", "11"), ("ab2.npz", "22")]
    for colour in "blue", "red":
        Image.new("RGB", (640, 480), colour).save(f"{colour}.jpg")
    rows = [line.split() for line in gpuc("run colours.tflite *.jpg --range 0,1").stdout.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [("blue.jpg", "blue"), ("red.jpg", "red")]


def test_state_carries_from_file_to_file(gpuc):
    m = Builder()
    m.op(
        "RNN",
        m.input(1, 2),
        np.eye(2, dtype=np.float32),
        np.eye(2, dtype=np.float32),
        np.float32([0, 0]),
        m.variable(1, 2),
    )
    Path("sum.tflite").write_bytes(m.build())
    gpuc("run sum.tflite a[0-9].npy -o sums.npy")
    assert np.load("sums.npy")[:, 0].tolist() == [0, 1, 3]


def test_a_png_can_have_its_inputs_size_and_any_range(gpuc):
    Image.new("L", (50, 30), 51).save("big.png")
    gpuc("run negative.gpuc big.png --range 0,1 -o out.png --png-as-input --png-range 0,2")
    assert_array_equal(Image.open("out.png"), np.full((30, 50, 3), 102, np.uint8), strict=True)
    assert "--png-range" in gpuc("run negative.gpuc frames/f1.png --range 0,9 -o out.png").stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("negative.gpuc frames --range 0,1 -o out.png", 2, "3 runs need a PNG each"),
        ("negative.gpuc frames --range 0,1 -o frames/{name}.png", 1, "frames/f1.png is also an input"),
        ("negative.gpuc frames frames/f1.png --range 0,1 -o out/", 1, "out/f1.npz would be written 2 times"),
        ("negative.gpuc frames --range 0,1 -o out.npy", 2, "-o 'Sub0_0=out.npy'"),
        ("negative.gpuc frames a0.npy --range 0,1 -o out.npz", 2, "apply to images"),
        ("add.gpuc -i a[01].npy -i b[012].npy", 1, "one input has 3 files from b0.npy on, and another 2"),
        ("add.gpuc -i empty", 1, "empty has no images"),
    ],
)
def test_refusals_write_nothing(gpuc, arguments, status, message):
    os.mkdir("empty")
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    assert message in gpuc(f"run {arguments}", status).stderr
    assert {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()} == before


def test_a_damaged_frame_is_named(gpuc):
    Path("frames/f2.PNG").write_bytes(b"")
    assert "f2.PNG is not" in gpuc("run negative.gpuc frames --range 0,1 -o all.npz", 1).stderr
    assert not os.path.exists("all.npz")


def test_check_takes_a_folder_and_bench_does_not(gpuc):
    gpuc("compile colours.onnx")
    assert "on 3 inputs" in gpuc("check colours.gpuc --source colours.onnx -i frames --range 0,1").stdout
    assert "just one" in gpuc("bench colours.gpuc -i frames --range 0,1", 2).stderr


RAMP = np.arange(30).reshape(5, 6)


@pytest.mark.parametrize(
    ("array", "quantization", "mode", "pixels"),
    [
        (np.float32(RAMP / 255)[None, :, :, None], None, "L", RAMP),
        (np.float32(RAMP / 255)[None, None], None, "L", RAMP),
        (np.float32(RAMP / 255)[None], None, "L", RAMP),
        (np.float32(RAMP - 7), None, "L", np.rint(RAMP * 255 / 29)),
        (np.float32(np.where(RAMP > 0, 1, np.nan)), None, "L", 255 * (RAMP > 0)),
        (RAMP[None] > 9, None, "L", 255 * (RAMP > 9)),
        (np.uint8(RAMP), None, "L", RAMP),
        (np.int8(RAMP - 128), Quantization((1 / 255,), (-128,)), "L", RAMP),
        (RAMP[None], None, "P", RAMP),
        (np.eye(2, dtype=np.float32)[RAMP % 2][None], None, "P", RAMP % 2),
        (np.eye(30, dtype=np.float32)[RAMP].transpose(2, 0, 1)[None], None, "P", RAMP),
    ],
)
def test_what_an_output_looks_like(array, quantization, mode, pixels):
    image = draw(array, Tensor("y", array.shape, array.dtype.name, "float32", 0, quantization), None).image
    assert image.mode == mode
    assert_array_equal(image, pixels)
