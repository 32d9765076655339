"""The mobile targets, and the record that a device or its file inherits."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest

import gpuc
from gpuc.artifact import Limits
from gpuc.kernels.families import TARGETS
from gpuc.runtime import Device, describe_device
from gpuc.targets import find_target
from tests.graphs import assert_runs_as_meant, compile_ir, random_graph

MOBILE = "videocore", "mali", "adreno"
MODEL = Path(__file__).parents[2] / "fixtures/colours.onnx"
LIMITS = Limits(256, (256, 256, 256), shared_bytes=32 << 10, storage_blocks=16, extensions=("GL_EXT_buffer_storage",))
PI = Device("V3D 4.2.14.0", "Broadcom", "OpenGL ES 3.1 Mesa 25.0.7", "egl", False, LIMITS, None, 4, 4096)


@pytest.fixture
def board(tmp_path):
    def write(content=None, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps([asdict(PI)] if content is None else content)
        (path := tmp_path / "la tête.json").write_text(text, encoding)
        return path

    return write


@pytest.mark.parametrize("name", MOBILE)
@pytest.mark.parametrize("seed", range(500, 512))
def test_each_target_gives_the_same_answer(name, seed):
    graph = random_graph(seed)
    assert_runs_as_meant(graph, compile_ir(graph, TARGETS[name]))
    assert_runs_as_meant(graph, compile_ir(graph, TARGETS[name], precision="fp16"), tolerance=5e-3)


@pytest.mark.parametrize(
    ("renderer", "family"),
    [
        ("V3D 4.2.14.0", "videocore"),
        ("V3D 7.1", "videocore"),
        ("Mali-G57 (Panfrost)", "mali"),
        ("Mali-G715-Immortalis MC11", "mali"),
        ("ANGLE (ARM, Vulkan 1.3.213 (Mali-G52 (0x72120000)), Mali-G52-38.1.0)", "mali"),
        ("FD630", "adreno"),
        ("Adreno623", "adreno"),
        ("zink Vulkan 1.3(Turnip Adreno (TM) 630 (MESA_TURNIP))", "adreno"),
        ("Mesa Intel(R) UHD Graphics 620 (KBL GT2)", "portable"),
        ("PowerVR Rogue GE8320", "portable"),
    ],
)
def test_a_device_inherits_its_family_and_keeps_its_limits(renderer, family, board, monkeypatch):
    device = replace(PI, renderer=renderer)
    monkeypatch.setattr("gpuc.runtime.describe_device", lambda name: device)
    cores = 11 if "MC11" in renderer else TARGETS[family].cores
    want = replace(TARGETS[family], limits=replace(LIMITS, extensions=()), cores=cores)
    assert find_target("host", None) == ("host", want)
    assert find_target(board([asdict(device), asdict(describe_device())]), None) == (renderer, want)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_the_same_bytes_however_it_was_saved(board, encoding):
    want = gpuc.compile(MODEL, target=board()).to_bytes()
    text = json.dumps(asdict(PI) | {"note": "ours"}, indent=2).replace("\n", "\r\n")
    assert gpuc.compile(MODEL, target=str(board(text, encoding))).to_bytes() == want


def with_limits(**changes):
    return [asdict(PI) | {"limits": asdict(LIMITS) | changes}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        (json.dumps([asdict(PI)]) + "\ngpuc: models run on V3D", "is not JSON .Extra data"),
        ([], "it has no 'renderer'"),
        ([7], "it has no 'renderer'"),
        ([asdict(PI) | {"limits": None}], "'limits' must be"),
        ([asdict(PI) | {"cores": 0}], "'cores' is 0"),
        (with_limits(shared_bytes=1024), "'shared_bytes' is 1024, .* from 16384"),
        (with_limits(storage_blocks="8"), "'storage_blocks' must be"),
        (with_limits(workgroup_size=[256]), "'workgroup_size' must have 3 numbers"),
        (with_limits(workgroup_count=[1e9, 65535, 65535]), "'workgroup_count' is 1000000000.0"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_with_the_remedy(board, content, message):
    with pytest.raises(gpuc.GpucError, match=f"la tête.json.*{message}.*gpuc devices --json"):
        gpuc.compile(MODEL, target=board(content))


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path, message in (tmp_path / "pi.json", "No such file"), (tmp_path, "Is a directory"):
        with pytest.raises(gpuc.GpucError, match=f"Cannot read the target file .*{message}"):
            gpuc.compile(MODEL, target=path)


def test_tuning_for_another_family_is_refused():
    with pytest.raises(gpuc.GpucError, match=r"unlike 'mali'\. Tune on the board"):
        gpuc.compile(MODEL, target="mali", tune=True, device="software")
