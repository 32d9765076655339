import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gpuc import load
from gpuc.artifact import ProgramInfo
from gpuc.cli import main
from gpuc.runtime import describe_device, list_devices
from tests.runtime.handmade import model, scaler, shader, tensor


@pytest.mark.parametrize("command", ["", *main.commands])
def test_help_has_an_example(gpuc, command):
    assert f"Example:\n    gpuc {command}" in gpuc(f"{command} --help").stdout


def test_compile_writes_beside_the_model_and_says_what_it_assumed(gpuc):
    result = gpuc("compile colours.onnx")
    assert result.stdout.startswith("colours.gpuc: ") and "batch" in result.stderr
    assert load("colours.gpuc").inputs[0].shape == (1, 3, 8, 12)


@pytest.mark.parametrize("options", ["--dim length=5", "--shape tokens=1,5 --shape weights=1,5,1"])
def test_compile_fixes_open_dimensions(gpuc, options):
    assert "--dim" in gpuc("compile embedding.onnx", status=1).stderr
    gpuc(f"compile embedding.onnx {options} -o 'my é.gpuc'")
    assert load("my é.gpuc").outputs[0].shape == (1, 5, 4)
    assert options in gpuc("inspect 'my é.gpuc'").stdout


def test_compile_for_the_host_names_the_renderer(gpuc):
    result = gpuc("compile colours.tflite --target host --device software")
    assert describe_device("software").renderer in result.stderr


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("compile none.onnx", 1, "No such file"),
        ("compile colours.tflite -o ./colours.tflite", 1, "is also an input"),
        ("compile colours.tflite -o none/m.gpuc", 1, "cannot write none/m.gpuc"),
        ("compile colours.tflite --shape image=1x8", 2, "NAME=1,3,224,224"),
        ("compile colours.tflite --dim n=-1", 2, "NAME=N"),
        ("compile colours.tflite --device software", 2, "--target host"),
        ("compile colours.tflite --target host --device 99", 3, "no device matches '99'"),
        ("inspect colours.onnx --html colours.onnx", 1, "is also an input"),
        ("inspect colours.onnx --shader 9", 2, "there is no program 9"),
        ("inspect embedding.onnx --html page.html", 1, "--dim length=N"),
        ("inspect .", 1, "Is a directory"),
    ],
)
def test_refusals_change_no_file(gpuc, command, status, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in gpuc(command, status).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_inspect_as_json_and_shaders(gpuc):
    gpuc("compile colours.tflite")
    report = json.loads(gpuc("inspect colours.gpuc --json --shaders out/glsl").stdout)
    assert report["inputs"][0].items() >= {"name": "image", "shape": [1, 8, 12, 3], "dtype": "float32"}.items()
    assert report["outputs"][0]["name"] == "scores"
    assert report["requires"]["workgroup_invocations"] <= 128
    assert len(report["programs"]) == len(load("colours.gpuc").programs)
    files = list(Path("out/glsl").glob("*.comp"))
    assert len(files) == len({(each["shader_index"], *each["workgroup_size"]) for each in report["programs"]}) > 0
    for file in files:
        subprocess.run(["glslangValidator", file], check=True)


def test_names_from_a_model_stay_text(gpuc):
    name, shown = "[red]:smile:\x1b[2J\n", r"[red]:smile:\x1b[2J\n"
    program = shader("y[i] = 1.0;"), {"info": ProgramInfo(source_ops=(name,))}
    model(program, inputs=(), outputs=(tensor(name),)).save("m.gpuc")
    assert gpuc("inspect m.gpuc").stdout.count(shown) == 2
    assert shown in gpuc("run m.gpuc").stdout
    model((shader("nonsense"), program[1])).save("m.gpuc")
    np.save("x.npy", np.zeros(4, np.float32))
    assert r"[red]:smile:\x1b[2J" in gpuc("run m.gpuc -i x.npy", status=3).stderr


def test_devices(gpuc):
    renderers = [device.renderer for device in list_devices()]
    assert [device["renderer"] for device in json.loads(gpuc("devices --json").stdout)] == renderers
    assert all(renderer in gpuc("devices").stdout for renderer in renderers)


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", {"numpy", "rich"}),
        ("compile colours.onnx", {"OpenGL", "glfw"}),
        ("inspect m.gpuc", {"OpenGL", "glfw", "onnx", "gpuc.compiler"}),
        ("run m.gpuc -i x.npy", {"glfw", "onnx", "tflite", "gpuc.compiler"}),
    ],
)
def test_a_command_loads_only_what_it_needs(gpuc, python, command, unwanted):
    scaler(2).save("m.gpuc")
    np.save("x.npy", np.zeros(4, np.float32))
    script = "import sys, gpuc.cli; print(gpuc.cli.main(standalone_mode=False) or 0, *sys.modules)"
    status, *modules = python("-c", script, *command.split()).stdout.splitlines()[-1].split()
    assert status == "0" and not unwanted & set(modules)
