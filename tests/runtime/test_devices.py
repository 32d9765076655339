import json
import os
import subprocess

import numpy as np
import pytest

from gpuc import DeviceError, Session
from gpuc.artifact import Limits
from gpuc.runtime import describe_device, discovery, list_devices
from gpuc.runtime.device import check_requirements
from gpuc.runtime.device_nodes import explain_unopened_gpu
from tests.runtime.handmade import model, scaler

NO_EGL_DRIVER = {"__EGL_VENDOR_LIBRARY_FILENAMES": "/dev/null"}

RUN_TWO_SESSIONS = """
import dataclasses, json, numpy, gpuc
from tests.runtime.handmade import scaler
sessions = [gpuc.Session(scaler(factor), "software") for factor in (2, 3)]
gpuc.list_devices()
ys = [session.run({"x": numpy.float32([1, 2, 3, 4])})["y"].tolist() for session in sessions]
assert ys == [[3, 5, 7, 9], [4, 7, 10, 13]], ys
print(json.dumps(dataclasses.asdict(sessions[0].device)))
"""


@pytest.fixture
def run_in_new_process(python):
    def run(prelude="", **environment):
        result = python("-c", prelude + RUN_TWO_SESSIONS, **environment)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture(scope="module")
def display():
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


def test_every_device_offers_what_es_3_1_guarantees():
    devices = list_devices()
    assert describe_device("0") == devices[0]
    assert [device.software for device in devices] == sorted(device.software for device in devices)
    for device in devices:
        check_requirements(model(requires=Limits()), device)


def test_an_index_may_be_a_number(monkeypatch):
    monkeypatch.setenv("GPUC_DEVICE", "no such renderer")
    devices = list_devices()
    with Session(scaler(2), 0) as session:
        assert session.device == devices[0]
    with pytest.raises(DeviceError, match=f"no device matches '{len(devices)}'"):
        describe_device(len(devices))


def test_a_device_is_picked_by_kind_name_or_environment(monkeypatch):
    software = describe_device("software")
    assert software.software and software.cores == os.cpu_count()
    assert describe_device(software.renderer[1:6].upper()) == software
    monkeypatch.setenv("GPUC_DEVICE", "no such")
    with pytest.raises(DeviceError, match=r"no device matches 'no such'. The devices are 0 \("):
        Session(scaler(1))
    assert describe_device("software") == software


def test_probing_devices_spares_an_open_session():
    with Session(scaler(2)) as session:
        discovery._probe.cache_clear()
        assert session.device in list_devices()
        assert session.run({"x": np.ones(4, np.float32)})["y"].tolist() == [3] * 4


@pytest.mark.parametrize(
    ("environment", "version"),
    [({}, "OpenGL ES 3."), ({"MESA_GLES_VERSION_OVERRIDE": "3.0"}, "4.")],
    ids=["es", "desktop"],
)
def test_a_hidden_window_serves_where_egl_cannot(run_in_new_process, display, environment, version):
    device = run_in_new_process(DISPLAY=display, LIBGL_ALWAYS_SOFTWARE="1", **NO_EGL_DRIVER, **environment)
    assert device["api"] == "glfw" and device["version"].startswith(version)


def test_a_driver_without_buffer_storage(run_in_new_process):
    device = run_in_new_process(MESA_EXTENSION_OVERRIDE="-GL_EXT_buffer_storage")
    assert "GL_EXT_buffer_storage" not in device["limits"]["extensions"]


def test_the_host_may_have_set_up_pyopengl_its_own_way(run_in_new_process):
    prelude = "import OpenGL; OpenGL.ERROR_CHECKING = False; import OpenGL.platform"
    assert run_in_new_process(prelude, PYOPENGL_PLATFORM="glx")["api"] == "egl"


@pytest.mark.parametrize("prelude", ["", "sys.modules['OpenGL'] = sys.modules['glfw'] = None"])
def test_no_driver_exits_with_3_and_names_the_packages(python, prelude):
    script = f"import sys\n{prelude}\nfrom gpuc.cli import main\nmain(['devices'])"
    result = python("-c", script, GPUC_DEVICE="software", **NO_EGL_DRIVER)
    assert (result.returncode, result.stdout) == (3, "")
    assert "apt-get install libegl1" in result.stderr and "Traceback" not in result.stderr


def test_software_is_never_a_silent_fallback(monkeypatch):
    software = discovery.choose_device("software")
    monkeypatch.setattr(discovery, "_candidates", lambda: iter([software]))
    monkeypatch.setattr(discovery, "explain_unopened_gpu", lambda: "a GPU is locked")
    with pytest.raises(DeviceError, match=r"a GPU is locked.*--device software"):
        discovery._default.__wrapped__()
    monkeypatch.setattr(discovery, "explain_unopened_gpu", lambda: None)
    assert discovery._default.__wrapped__() == software


@pytest.mark.parametrize(
    ("nodes", "driver", "permitted", "remedy"),
    [
        ([], "amdgpu", True, None),  # A container that sees its host's GPU only in /sys.
        (["dri/card0", "nvidiactl"], "ast", True, None),
        (["dri/renderD128"], "virtio-pci", False, None),
        (["dri/renderD128"], "v3d", False, "usermod -aG render"),
        (["dri/renderD128"], "i915", True, "apt-get install libegl1"),
        (["nvidia3", "dri/renderD128"], "nvidia", True, "libnvidia-gl"),
    ],
)
def test_device_nodes_tell_whether_there_is_a_gpu(tmp_path, monkeypatch, nodes, driver, permitted, remedy):
    (tmp_path / "dev/dri").mkdir(parents=True)
    for node in nodes:
        (tmp_path / "dev" / node).touch()
    (device := tmp_path / "sys/class/drm/renderD128/device").mkdir(parents=True)
    (device / "driver").symlink_to(f"../../drivers/{driver}")
    monkeypatch.setattr(os, "access", lambda path, mode: permitted)  # Root may open anything.
    explanation = explain_unopened_gpu(tmp_path)
    assert remedy in explanation if remedy else explanation is None


IN_A_WINDOW = """
import glfw, numpy, gpuc
from tests.runtime.handmade import scaler
x = numpy.float32([1, 2, 3, 4])
own = gpuc.Session(scaler(3), "software")
own.run({"x": x})
assert glfw.init()
for hint, value in HINTS.items():
    glfw.window_hint(getattr(glfw, hint), getattr(glfw, value) if isinstance(value, str) else value)
glfw.make_context_current(glfw.create_window(8, 8, "", None, None))
context = gpuc.adopt_context()
session = gpuc.Session(scaler(2), context=context)
session.bind("y", result := gpuc.Buffer(context, 16))
for _ in range(2):
    assert own.run({"x": x})["y"].tolist() == [4, 7, 10, 13]
    session.enqueue({"x": x}).wait()  # This needs the window's context to be current again.
    assert result.read().view("f4").tolist() == [3, 5, 7, 9]
print(context.device.api, own.device.api, context.device.is_desktop)
"""
ES = {"CLIENT_API": "OPENGL_ES_API", "CONTEXT_VERSION_MAJOR": 3, "CONTEXT_VERSION_MINOR": 1}


@pytest.mark.parametrize(
    ("hints", "environment", "printed"),
    [
        ({}, {}, "glx egl True"),
        (ES, {}, "glx egl False"),
        (ES | {"CONTEXT_CREATION_API": "EGL_CONTEXT_API"}, {}, "egl egl False"),
        ({}, NO_EGL_DRIVER, "glx glfw True"),
    ],
)
def test_a_glfw_application_has_its_context_adopted_and_put_back(python, display, hints, environment, printed):
    result = python("-c", f"HINTS = {hints}{IN_A_WINDOW}", DISPLAY=display, LIBGL_ALWAYS_SOFTWARE="1", **environment)
    assert (result.stdout.strip(), result.stderr) == (printed, "")


def test_a_context_that_is_too_old_is_refused(python, display):
    result = python("-c", f"HINTS = {{}}{IN_A_WINDOW}", DISPLAY=display, MESA_GL_VERSION_OVERRIDE="3.3")
    assert "gpuc needs OpenGL ES 3.1 or OpenGL 4.5" in result.stderr
