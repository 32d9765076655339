import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from gpuc.cli import main

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def gpuc(tmp_path, monkeypatch):
    """Runs a command in a folder of the small models, with an empty cache, and checks its exit status."""
    for name in "colours.onnx", "colours.tflite", "embedding.onnx":
        shutil.copy(FIXTURES / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUC_CACHE_DIR", str(tmp_path / "cache"))

    def run(command, status=0):
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "bug in gpuc" not in result.stderr
        assert not (status and result.stdout) or command.startswith("check")
        return result

    return run
