import io
import sys

import numpy as np
import pytest

from gpuc import api
from gpuc.cli.progress import progress_bar


@pytest.fixture
def requests(monkeypatch):
    """The options of each call of gpuc.compile, which then compiles without them."""
    calls, compile_model = [], api.compile
    monkeypatch.setattr(api, "compile", lambda source, **options: (calls.append(options), compile_model(source))[1])
    return calls


def test_tuning_takes_a_device_with_any_target_and_is_quiet_in_a_pipe(gpuc, requests):
    result = gpuc("compile colours.tflite --tune --device software")
    assert requests[0].items() >= {"tune": True, "device": "software", "target": "portable", "progress": None}.items()
    assert "tuned for" in result.stderr and "\x1b" not in result.stderr


def test_each_precision_is_cached_apart(gpuc, requests):
    np.save("x.npy", np.zeros((1, 8, 12, 3), np.float32))
    for command in "run", "run --precision fp32", "run --precision fp16", "bench --seconds 0 --precision fp16":
        gpuc(f"{command} colours.tflite -i x.npy")
    assert [options["precision"] for options in requests] == ["fp32", "fp16"]


def test_a_terminal_sees_a_bar_once_there_is_progress(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress_bar("Tuning") as progress:
        assert not terminal.getvalue()
        progress(1, 4)
        assert "Tuning" in terminal.getvalue() and "25%" in terminal.getvalue()
    assert sys.stderr is terminal
