import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gpuc import api, load
from gpuc.runtime import describe_device, discovery


@pytest.fixture
def requests(monkeypatch):
    """The options of each call of gpuc.compile, which then compiles without them."""
    calls, compile_model = [], api.compile
    monkeypatch.setattr(api, "compile", lambda source, **options: (calls.append(options), compile_model(source))[1])
    return calls


def test_tuning_takes_a_device_with_any_target_and_is_quiet_in_a_pipe(gpuc, requests):
    result = gpuc("compile colours.tflite --tune --device software")
    assert requests[0].items() >= {"tune": True, "device": "software", "target": "portable"}.items()
    assert "tuned for" in result.stderr and "\x1b" not in result.stderr


def test_each_precision_is_cached_apart(gpuc, requests):
    np.save("x.npy", np.zeros((1, 8, 12, 3), np.float32))
    for command in "run", "run --precision fp32", "run --precision fp16", "bench --seconds 0 --precision fp16":
        gpuc(f"{command} colours.tflite -i x.npy")
    assert [options["precision"] for options in requests] == ["fp32", "fp16"]


def test_a_devices_file_is_a_target_on_a_machine_with_no_driver(gpuc, python):
    Path("board.json").write_text(gpuc("devices --json").stdout)
    done = python("-m", "gpuc", "compile", "colours.onnx", "--target", "board.json", __EGL_VENDOR_LIBRARY_FILENAMES="")
    assert f"compiled for {describe_device().renderer}" in done.stderr
    gpuc("compile colours.onnx --target host -o host.gpuc")
    assert load("colours.gpuc").shaders == load("host.gpuc").shaders
    assert "is also an input" in gpuc("compile colours.onnx --target board.json -o board.json", status=1).stderr
    assert [device["software"] for device in json.loads(gpuc("devices --json --device software").stdout)] == [True]


def test_a_refusal_at_load_gives_the_command_that_works(gpuc, monkeypatch):
    gpuc("compile embedding.onnx --dim length=9 --shape tokens=1,9 --precision fp16 --target adreno")
    device = discovery.describe_device()
    device = replace(device, limits=replace(device.limits, storage_blocks=2))
    with monkeypatch.context() as small:
        small.setattr(discovery.open_context(), "device", device)
        message = gpuc("bench embedding.gpuc", status=1).stderr
    assert "storage_blocks: needs 4, has 2" in message
    before = load("embedding.gpuc").options
    gpuc(re.search("`gpuc (.*?)`", message)[1].replace("MODEL", "embedding"))
    assert load("embedding.gpuc").options == replace(before, target="host")
