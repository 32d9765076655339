import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from gpuc import load
from gpuc.artifact import Guard, ProgramInfo, Quantization
from gpuc.cli import measuring
from gpuc.runtime import describe_device, discovery, seeded_inputs
from tests.cli.test_terminal import on_terminal
from tests.runtime.handmade import model, scaler, shader, tensor


@pytest.fixture
def bench(gpuc):
    return lambda arguments: json.loads(gpuc(f"bench {arguments} --seconds 0 --json").stdout)


@pytest.mark.parametrize(("source", "runtime"), [("colours.onnx", "ONNX Runtime"), ("colours.tflite", "LiteRT")])
def test_a_source_model_is_timed_beside_its_reference(bench, source, runtime):
    report = bench(source)
    assert (report["renderer"], report["target"], report["batch"]) == (describe_device().renderer, "host", 1)
    assert list(report["startup_ms"]) == ["device", "load", "link", "first_run"]
    for latency in report["latency_ms"], report["cpu"]["latency_ms"]:
        assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    assert report["cpu"]["runtime"].startswith(runtime)
    assert report["cpu"]["error"] < 1e-5
    programs = report["profile"]["programs"]
    assert programs and all(each["ms"] >= 0 and each["bytes"] and each["source_ops"] for each in programs)


def test_an_artifacts_reference_needs_its_source(gpuc, bench):
    gpuc("compile colours.onnx")
    assert "not timed: the source model is not known" in gpuc("bench colours.gpuc --seconds 0").stdout
    assert bench("colours.gpuc --source colours.onnx")["cpu"]["latency_ms"]
    assert "was not compiled from" in gpuc("bench colours.gpuc --source colours.tflite", status=1).stderr


@pytest.mark.parametrize(("fault", "shown"), [(0.25, "2.5e-01"), (np.nan, "3.4e+38")])
def test_a_wrong_answer_is_shown(gpuc, monkeypatch, fault, shown):
    run = measuring.Session.run
    monkeypatch.setattr(measuring.Session, "run", lambda *given: {k: y + fault for k, y in run(*given).items()})
    assert f"differ from the CPU's by at most {shown}" in gpuc("bench colours.onnx --seconds 0").stdout


def test_a_missing_reference_is_named(gpuc, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "is not installed. Add it with `pip install onnxruntime`" in gpuc("bench colours.onnx --seconds 0").stdout


@pytest.mark.parametrize(("cpu_ms", "verdict"), [(1, "the CPU is faster, at 4.00x"), (8, "gpuc is faster, at 2.00x")])
def test_the_winner_is_named(gpuc, monkeypatch, cpu_ms, verdict):
    times = iter([4, cpu_ms])
    monkeypatch.setattr(measuring, "_latency", lambda run, seconds: measuring.Latency(1, *[next(times)] * 6))
    assert verdict in gpuc("bench colours.onnx --seconds 0").stdout


def test_indices_are_made_up_or_given_and_weights_may_be_external(gpuc, bench):
    onnx.save(onnx.load("embedding.onnx"), "embedding.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert bench("embedding.onnx --dim length=9")["cpu"]["latency_ms"]
    np.savez("in.npz", tokens=np.full((1, 9), 3), weights=np.ones((1, 9, 1), np.float32))
    assert bench("embedding.onnx --dim length=9 -i in.npz")["cpu"]["latency_ms"]
    assert "must be int64 [1, 2]" in gpuc("bench embedding.onnx --dim length=2 -i in.npz", status=1).stderr


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float64"])
@pytest.mark.parametrize("quantization", [None, Quantization((1.0,), (0,))])
def test_made_up_inputs_fit(dtype, quantization):
    tensors = [replace(tensor(str(shape), shape, dtype), quantization=quantization) for shape in [(-1, 3), (), (0,)]]
    arrays = seeded_inputs(tensors, 5).values()
    assert [(array.shape, array.dtype) for array in arrays] == [((5, 3), dtype), ((), dtype), ((0,), dtype)]


def test_a_batch_scales_the_work_and_may_run_in_chunks(gpuc, bench, monkeypatch):
    gpuc("compile colours.onnx --dynamic-batch")
    flops = load("colours.gpuc").programs[0].info.flops
    assert bench("colours.gpuc --batch 5")["profile"]["programs"][0]["flops"] == 5 * flops

    device = discovery.describe_device()
    device = replace(device, limits=replace(device.limits, workgroup_count=(65535, 65535, 3)))
    monkeypatch.setattr(discovery.open_context(), "device", device)
    scaler(2, dynamic_batch=True, requires=device.limits).save("m.gpuc")
    text = gpuc("bench m.gpuc --batch 7 --seconds 0").stdout
    assert "batch 7" in text and "each chunk of 3 samples" in text


def test_a_model_with_no_programs_and_one_that_refuses_made_up_inputs(gpuc):
    model().save("m.gpuc")
    assert "0 programs" in gpuc("bench m.gpuc --seconds 0").stdout
    model(shader("y[i + 4] = 1.0;"), guards=(Guard(16, "too long"),)).save("m.gpuc")
    assert "real ones with -i: too long" in gpuc("bench m.gpuc", status=1).stderr


def test_source_ops_stay_text_and_only_a_terminal_cuts_them(gpuc):
    ops = ("[red]\x1b[2J", *(f"Conv{number}" for number in range(60)))
    model((shader("y[i] = 1.0;"), {"info": ProgramInfo(source_ops=ops)})).save("m.gpuc")
    assert r"[red]\x1b[2J, " + ", ".join(ops[1:]) in gpuc("bench m.gpuc --seconds 0").stdout
    (row,) = [line for line in on_terminal("bench m.gpuc --seconds 0").splitlines() if "[red]" in line]
    assert len(row) == 80 and r"[red]\x1b[2J" in row and row.endswith("...")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("none.gpuc", 1, "No such file"),
        ("m.gpuc --source none.onnx", 1, "No such file"),
        ("m.gpuc --batch 2", 2, "--dynamic-batch"),
        ("m.gpuc --batch 0", 2, "--batch"),
        ("m.gpuc --batch 2 -i x.npy", 2, "the files set the batch size"),
        ("m.gpuc --seconds -1", 2, "--seconds"),
        ("m.gpuc --precision fp16", 2, "apply to a source model"),
        ("m.gpuc --range 0,1", 1, "is missing"),
        ("m.gpuc --device 99", 3, "no device matches"),
    ],
)
def test_refusals(gpuc, arguments, status, message):
    scaler(2).save("m.gpuc")
    assert message in gpuc(f"bench {arguments}", status).stderr
