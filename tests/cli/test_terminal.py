"""Real processes on a pseudo-terminal, and in a pipe."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest


def on_terminal(command):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": ""}
    with subprocess.Popen(
        [sys.executable, "-m", "gpuc", *command.split()], stdout=theirs, stderr=theirs, env=environment
    ) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # That is how a terminal ends.
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
    os.close(ours)
    assert child.returncode == 0, shown
    return shown.decode()


@pytest.mark.parametrize(
    ("command", "progress"),
    [
        ("compile colours.onnx", "Compiling colours.onnx"),
        ("run colours.gpuc x.npy x.npy x.npy", "3/3"),
        ("check colours.gpuc", "Checking colours.gpuc"),
        ("bench colours.gpuc --seconds 0", "Timing colours.gpuc"),
    ],
)
def test_progress_shows_only_on_a_terminal(gpuc, command, progress):
    gpuc("compile colours.tflite")
    np.save("x.npy", np.zeros((8, 12, 3)))
    assert progress in on_terminal(command)
    gpuc("compile colours.tflite")
    piped = gpuc(command).output
    assert progress not in piped and "\x1b" not in piped and "\r" not in piped


def test_a_terminal_gets_short_rows_and_a_coloured_shader(gpuc):
    gpuc("compile colours.tflite")
    rows = [line for line in on_terminal("inspect colours.gpuc").splitlines() if "x1x1" in line]
    assert any("CONV_2D" in row for row in rows) and max(map(len, rows)) <= 80
    assert "mvoid\x1b[0m" in on_terminal("inspect colours.gpuc --shader 0")
