"""fp16 halves what is stored, and keeps in fp32 whatever a half would spoil."""

import numpy as np
import pytest

import gpuc
from fixtures.download import fetch
from gpuc import ir
from gpuc.ops import math, windows
from tests.frontend.tflite.builder import Builder
from tests.graphs import assert_runs_as_meant, compile_ir, graph_of, host, weights
from tests.harness import assert_close, assert_matches_cpu, noise, run_gpuc, run_reference
from tests.models.photos import pixels, scaled


def convolve(x, channels=None):
    """Depthwise, unless there are `channels`. A window makes its input pass through memory."""
    shape = (x.shape[3], channels) if channels else (1, x.shape[3])
    return windows.convolve(x, weights(3, 3, *shape), [windows.Slide(3).same(n) for n in x.shape[1:3]])


def image(channels=8):
    return ir.placeholder("x", (1, 12, 12, channels), np.float32)


def check(y, feeds=None, tolerance=2e-3, target=None):
    graph = graph_of(y)
    assert_runs_as_meant(graph, compile_ir(graph, target, precision="fp16"), feeds, tolerance)


@pytest.mark.parametrize("target", [lambda: None, host])
def test_weights_and_arena_are_halved(target):
    y = convolve(math.relu(convolve(math.relu(convolve(image(32), 32)), 32)), 32)
    full, half = (compile_ir(graph_of(y), precision=precision) for precision in ("fp32", "fp16"))
    assert len(half.constants) == len(full.constants) // 2
    assert half.manifest.arena_size == full.manifest.arena_size // 2 > 0
    check(y, target=target())


def test_the_mean_of_a_large_image_does_not_overflow():
    builder = Builder()
    builder.op("MEAN", builder.input(1, 112, 112, 32, name="x"), [1, 2], shape=(1, 32))
    assert_matches_cpu(builder.build(), {"x": np.full((1, 112, 112, 32), 8, np.float32)}, precision="fp16")


def test_halves_are_rounded_to_the_nearest():
    x = np.float32(1 + np.arange(12 * 12 * 8).reshape(1, 12, 12, 8) / 2**13)
    y = windows.pool("max", windows.pool("max", image(), [windows.Slide(2)] * 2), [windows.Slide(2)] * 2)
    with gpuc.Session(compile_ir(graph_of(y), precision="fp16")) as session:
        errors = session.run({"x": x})["y0"] - x[:, 2:, 2:]
    assert np.abs(errors).max() == 2**-11


@pytest.mark.parametrize(
    "inflate", [lambda x: x * x, lambda x: ir.apply("exp", x / 40), lambda x: x * 1e6, lambda x: x - 1e9]
)
def test_what_may_pass_the_largest_half_stays_in_fp32(inflate):
    y = convolve(inflate(convolve(image())))
    check(y, {"x": noise(1, 12, 12, 8) * 200}, tolerance=2e-2)


def test_a_large_scale_that_is_folded_into_dense_weights_still_keeps_their_result_in_fp32():
    check(convolve(convolve(image(), 8) * 1e6))


@pytest.mark.parametrize("bounds", [(-1e9, 6), (-6, 1e9)])
def test_a_clamp_with_one_distant_bound_stays_in_fp32(bounds):
    check(convolve(math.clip(convolve(image()) * 1e6, *bounds)))


def test_values_that_decide_something_stay_exact():
    pooled = windows.pool("max", image(), [windows.Slide(2)] * 2)
    y = ir.apply("floor", windows.pool("max", pooled, [windows.Slide(2)] * 2))
    check(y, {"x": np.full((1, 12, 12, 8), 2.9999, np.float32)}, tolerance=0)


def test_a_published_model_stays_close():
    model, feeds = (
        fetch("face_detection_short_range.tflite"),
        {"input": scaled(pixels(fetch("astronaut.png"), 128, 128))},
    )
    assert_close(run_gpuc(model, feeds, precision="fp16"), run_reference(model.read_bytes(), feeds), 2e-3)


def test_an_attention_mask_of_the_lowest_float_gives_no_nan():
    tokens = np.array([[101, 1996, 4248, 2829, 4419, 102, *[0] * 26]])
    feeds = {"input_ids": tokens, "attention_mask": np.sign(tokens), "token_type_ids": np.zeros_like(tokens)}
    model, shapes = fetch("all-MiniLM-L6-v2.onnx").read_bytes(), dict.fromkeys(feeds, tokens.shape)
    assert_matches_cpu(model, feeds, 5e-3, precision="fp16", shapes=shapes)
