"""Damaged files end in success or a GpucError. `make fuzz` is the long, guided form of this."""

import random
from pathlib import Path

import pytest

import gpuc
from tests.checks.test_agreement import tflite_network
from tests.fuzzing import TARGETS

FIXTURES = Path(__file__).parents[1] / "fixtures"


def seeds(kind):
    models = {
        "onnx": [(FIXTURES / "colours.onnx").read_bytes()],
        "tflite": [(FIXTURES / "colours.tflite").read_bytes()],
    }
    models["tflite"].append(tflite_network())
    return models.get(kind) or [gpuc.compile(model).to_bytes() for each in models.values() for model in each]


@pytest.mark.parametrize(("kind", "runs"), [("artifact", 2000), ("tflite", 400), ("onnx", 400)])
def test_fuzz(kind, runs):
    (attempt, change), rng, files = TARGETS[kind], random.Random(0), seeds(kind)
    taken = sum(attempt(change(rng.choice(files), rng)) for _ in range(runs))
    assert 0.05 * runs < taken < 0.95 * runs
