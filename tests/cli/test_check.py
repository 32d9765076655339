import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from tests.frontend.onnx.models import Model
from tests.harness import noise


@pytest.fixture
def check(gpuc):
    gpuc("compile colours.tflite -o a.gpuc")

    def run(arguments, status=0):
        document = json.loads(gpuc(f"check --json {arguments}", status).stdout, parse_constant=pytest.fail)
        assert document["passed"] == (not status)
        return {check["name"]: check for check in document["files"][-1]["checks"]}

    return run


def failed(checks):
    return [name for name, check in checks.items() if not check["passed"]]


def test_a_table_for_each_file_and_junit_for_all(gpuc, check):
    lines = gpuc("check a.gpuc gone.gpuc --junit out.xml", 1).stdout.splitlines()
    assert lines[0] == "a.gpuc: all 7 checks passed"
    assert lines[1].split()[:2] == ["pass", "format"]
    assert lines[9] == "gone.gpuc: 7 of 7 checks failed"
    root = ElementTree.parse("out.xml").getroot()
    assert (root.get("tests"), root.get("failures")) == ("14", "7")
    assert [len(suite.findall("*/failure")) for suite in root] == [0, 7]


def test_only_the_comparison_needs_a_driver(check, python):
    def run(*options):
        code = "import sys; sys.modules['OpenGL'] = sys.modules['glfw'] = None; from gpuc.cli import main; main()"
        return python("-c", code, "check", "a.gpuc", "--target", "mali", "--baseline", "a.gpuc", *options)

    assert run().returncode == 0
    result = run("--source", "colours.tflite")
    assert result.returncode == 1
    assert "FAIL  outputs       not run: " in result.stdout


def test_budgets(check):
    figures = {name: each["figures"] for name, each in check("a.gpuc --max-size 1MB --max-memory 1.5KiB", 1).items()}
    assert figures["size"] == {"value": Path("a.gpuc").stat().st_size, "budget": 1_000_000}
    assert figures["memory"]["budget"] == 1536
    dispatches = check("a.gpuc --max-dispatches 0", 1)["dispatches"]["figures"]["value"]
    exact = {"size": figures["size"]["value"], "memory": figures["memory"]["value"], "dispatches": dispatches}
    for name, value in exact.items():
        check(f"a.gpuc --max-{name} {value}")
        assert failed(check(f"a.gpuc --max-{name} {value - 1}", 1)) == [name]


def test_targets(gpuc, check):
    Path("board.json").write_text(gpuc("devices --json --device software").stdout)
    gpuc("compile colours.tflite --target host --device software -o host.gpuc")
    for target in "portable", "videocore", "board.json":
        check(f"a.gpuc --target {target}")
    check("host.gpuc --target board.json")
    assert "GL_EXT_texture_buffer: missing" in check("host.gpuc --target mali", 1)["target"]["figures"]["lacks"]
    assert "no target 'maly'" in check("a.gpuc --target maly", 1)["target"]["detail"]


def test_a_baseline(gpuc, check):
    gpuc("compile embedding.onnx --dim length=300 -o long.gpuc")
    gpuc("compile embedding.onnx --dim length=3 -o short.gpuc")
    gpuc("compile colours.tflite --target host --device software -o host.gpuc")
    assert "extensions [] -> ['GL_EXT_texture_buffer']" in check("host.gpuc --baseline a.gpuc")["changes"]["detail"]
    checks = check("long.gpuc --baseline short.gpuc", 1)
    assert failed(checks) == ["signature"]
    assert "input 0 was 'tokens' (int64 [1, 3]), and is 'tokens' (int64 [1, 300])" in checks["signature"]["detail"]
    assert checks["changes"]["figures"]["memory"]["new"] > checks["changes"]["figures"]["memory"]["old"]
    assert "is gone" in check("a.gpuc --baseline short.gpuc", 1)["signature"]["detail"]
    assert failed(check("a.gpuc --baseline colours.onnx", 1)) == ["signature", "changes"]


def test_given_inputs(check):
    Image.new("RGB", (20, 20), "red").save("red.png")
    outputs = check("a.gpuc --source colours.tflite -i red.png --range 0,1")["outputs"]
    assert outputs["figures"]["inputs"] == ["the given inputs"]
    np.save("x.npy", noise(3))
    assert "must be float32 [1, 8, 12, 3]" in check("a.gpuc --source colours.tflite -i x.npy", 1)["outputs"]["detail"]


def test_an_infinite_error_and_odd_names_stay_json_xml_and_text(gpuc, check):
    m, name = Model(), "[red]<script>*/\x1b[2J\n../x"
    x = m.Conv(m.input(noise(1, 8, 12, 12)), noise(8, 8, 3, 3) * 15_000, name=name)
    Path("odd.onnx").write_bytes(m.bytes(m.Conv(x, noise(8, 8, 3, 3))))
    gpuc("compile odd.onnx --precision fp16")
    assert name in check("odd.gpuc --source odd.onnx --junit out.xml", 1)["layers"]["figures"]["source_op"]
    assert "[red]<script>" in ElementTree.parse("out.xml").find("*/*/failure").text
    table = gpuc("check odd.gpuc --source odd.onnx", 1).stdout
    assert r"[red]<script>*/\x1b[2J\n../x" in table and "\x1b" not in table


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("a.gpuc --junit a.gpuc", 1, "also an input"),
        ("a.gpuc --source colours.tflite --junit ./colours.tflite", 1, "also an input"),
        ("a.gpuc --source colours.tflite -i image=embedding.onnx --junit embedding.onnx", 1, "also an input"),
        ("a.gpuc --max-size lots", 2, "2.5MB or 64MiB"),
        ("a.gpuc --source colours.tflite --tolerance nan", 1, "not nan"),
        ("a.gpuc --tolerance 0.1", 2, "--source"),
        ("", 2, "FILE"),
    ],
)
def test_refusals(gpuc, check, arguments, status, message):
    assert message in gpuc(f"check {arguments}", status).stderr
