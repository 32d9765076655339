from dataclasses import replace

import numpy as np
import pytest

from gpuc import Session
from gpuc.runtime import Probe, discovery
from gpuc.store import Store
from tests.runtime.handmade import model, scaler, shader

RUN = """
import numpy, gpuc
from tests.runtime.handmade import scaler
print(gpuc.Session(scaler(2), "software").run({"x": numpy.ones(4, "float32")})["y"].tolist())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/programs"


@pytest.fixture
def run(monkeypatch):
    """Runs a model of y = 2x + 1, and returns how many programs were restored, and how many compiled."""
    with Session(model()) as opened:
        gl, calls = opened.context.gl, []
    for name in "ProgramBinary", "CompileShader":
        function = getattr(gl, name)
        monkeypatch.setattr(gl, name, lambda *arguments, f=function, n=name: (calls.append(n), f(*arguments)))

    def run(compiled=None):
        calls.clear()
        with Session(compiled or scaler(2)) as session:
            assert session.run({"x": np.ones(4, np.float32)})["y"].tolist() == [3] * 4
        return calls.count("ProgramBinary"), calls.count("CompileShader")

    return run


def test_only_new_shaders_are_compiled(run):
    assert [run(), run()] == [(0, 2), (2, 0)]
    assert run(model(shader("arena[i] = x[i] * w[0];"), shader("y[i] = arena[i] + 1.0;"), weights=[2])) == (1, 1)


def test_another_driver_has_its_own_entries(run, monkeypatch):
    run()
    context = discovery.open_context()
    monkeypatch.setattr(context, "device", replace(context.device, version=context.device.version + "1"))
    assert run() == (0, 2)


def test_a_damaged_entry_never_reaches_the_driver(run, folder):
    run()
    first, second = folder.iterdir()
    first.write_bytes(first.read_bytes()[:100])
    second.write_bytes(bytes(8) + second.read_bytes()[8:-50] + b"damage" + second.read_bytes()[-44:])
    assert [run(), run()] == [(0, 2), (2, 0)]


@pytest.mark.parametrize(
    ("age", "restored"), [(lambda data: bytes(32) + data[32:], 2), (lambda data: data[:-4] + b"old!", 0)]
)
def test_a_binary_or_format_that_the_driver_no_longer_takes_is_rebuilt(run, monkeypatch, age, restored):
    put = Store.put
    with monkeypatch.context() as patch:
        patch.setattr(Store, "put", lambda self, key, data: put(self, key, age(data)))
        run()
    assert [run(), run()] == [(restored, 2), (2, 0)]


def test_an_unwritable_cache_costs_only_time(run, folder):
    folder.parent.touch()
    assert [run(), run()] == [(0, 2), (0, 2)]


def test_a_probe_may_skip_the_cache(folder):
    Probe(scaler(2), cache=False).close()
    assert not folder.exists()


def test_a_driver_with_no_binary_format_just_compiles(python, folder):
    assert python("-c", RUN, MESA_SHADER_CACHE_DISABLE="true").stdout == "[3.0, 3.0, 3.0, 3.0]\n"
    assert not folder.exists()


def test_entries_serve_a_later_process(python, folder):
    def files():
        assert python("-c", RUN).stdout == "[3.0, 3.0, 3.0, 3.0]\n"
        return {path: path.stat().st_ino for path in folder.iterdir()}

    assert files() == files() != {}
