"""The examples of embedding, on a real photo, against LiteRT's mask."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuc
from fixtures.download import fetch
from tests.harness import run_reference

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def selfie(tmp_path_factory):
    source, photo = fetch("selfie_segmentation.tflite"), fetch("astronaut.png")
    gpuc.compile(source).save(artifact := tmp_path_factory.mktemp("examples") / "selfie.gpuc")
    pixels = np.float32(Image.open(photo).convert("RGB").resize((256, 256)))[None] / 255
    (mask,) = run_reference(source, {"input_1": pixels}).values()
    assert 0.2 < mask.mean() < 0.8
    return source, artifact, photo, mask[0, :, :, 0]


def run(python, name, *arguments):
    result = python(EXAMPLES / name, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_converting(python, selfie):
    colour = np.mean(Image.open(selfie[2]).convert("RGB"), axis=(0, 1)) / 255
    printed = run(python, "convert_tensors.py", selfie[2]).splitlines()[-1]
    np.testing.assert_allclose(np.float32(re.findall(r"0\.\d+", printed)), colour, atol=0.01)


def test_compositing(python, selfie, tmp_path):
    _, artifact, photo, mask = selfie
    run(python, "segment_texture.py", artifact, photo, tmp_path / "out.png")
    got, original = (np.int32(Image.open(path).convert("RGB")) for path in (tmp_path / "out.png", photo))
    mask = mask.repeat(2, axis=0).repeat(2, axis=1)
    assert np.mean(np.abs(got - original)[mask > 0.99] < 16) > 0.97
    assert np.mean(np.abs(got - [0, 255, 0])[mask < 0.01] < 16) > 0.97


def test_streaming(python, selfie):
    lines = run(python, "stream_frames.py", *selfie[1:3]).splitlines()
    assert len(lines) == 5 and lines[0] == f"Frame 0: a person covers {selfie[3].mean():.0%}"


def test_the_delegate(python, selfie):
    first, last = run(python, "litert_delegate.py", selfie[0], selfie[2]).splitlines()
    assert " nodes run on " in first and last == f"A person covers {selfie[3].mean():.0%}"
