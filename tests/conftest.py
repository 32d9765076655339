import os
import subprocess
import sys

import pytest


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """No test reads or fills the user's cache."""
    monkeypatch.setenv("GPUC_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def python():
    """Runs a fresh interpreter, for what a process settles once: its imports, its drivers and its devices."""

    def run(*arguments, **environment):
        inherited = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY")}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=inherited | environment, capture_output=True, text=True, timeout=300)

    return run
