"""Installs gpuc as a user would, outside the checkout, and runs its commands there.

One install is of a wheel built from the sdist, with each dependency at its floor. The other is of the last commit,
from its git URL, with the newest dependencies.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REFERENCE = PROJECT["optional-dependencies"]["reference"]
GREEN = np.broadcast_to(np.float32([0, 1, 0]), (1, 8, 12, 3))
IMAGES = {"colours.tflite": GREEN, "colours.onnx": GREEN.transpose(0, 3, 1, 2)}
SCORES = np.exp([[0, 9, 0]]) / np.exp([0, 9, 0]).sum()
"""The softmax of each channel's 3x3 sum."""


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def at_floor(requirement: str) -> str:
    assert ">=" in requirement, f"{requirement} needs a floor"
    return requirement.replace(">=", "==")


def build_wheel() -> Path:
    run(sys.executable, "-m", "build", "--quiet", "--outdir", "dist", ROOT)
    return next(Path("dist").glob("*.whl"))


def check_install(venv: Path, source: str | Path, requirements: list[str]) -> None:
    print("Installing", source, *requirements, flush=True)
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--quiet", "--no-compile", source, *requirements)
    check_files(next(venv.glob("lib/*/site-packages/gpuc")))
    os.environ["GPUC_CACHE_DIR"] = str(venv.resolve() / "cache")
    for model, image in IMAGES.items():
        check_commands(venv / "bin/gpuc", Path(shutil.copy(ROOT / "fixtures" / model, venv)), image)


def check_files(package: Path) -> None:
    assert (package / "py.typed").is_file()
    assert 'file_identifier "GPUC"' in (package / "schema/compiled_model.fbs").read_text()
    committed = run("git", "-C", ROOT / "gpuc", "ls-tree", "-r", "--name-only", "HEAD").splitlines()
    missing = [name for name in committed if (ROOT / "gpuc" / name).exists() and not (package / name).exists()]
    assert not missing, f"the package lacks {missing}"


def check_commands(gpuc: Path, model: Path, image: np.ndarray) -> None:
    artifact, feed, result = (f"{model}.{suffix}" for suffix in ("gpuc", "npy", "npz"))
    np.save(feed, image)
    run(gpuc, "compile", model, "-o", artifact)
    [port] = json.loads(run(gpuc, "inspect", artifact, "--json"))["inputs"]
    assert (port["name"], tuple(port["shape"])) == ("image", image.shape), port
    run(gpuc, "inspect", artifact, "--html", f"{model}.html")
    run(gpuc, "run", artifact, "-i", feed, "-o", result)
    np.testing.assert_allclose(np.load(result)["scores"], SCORES, rtol=1e-4)
    run(gpuc, "check", artifact, "--source", model)


def main() -> None:
    os.environ.pop("PYTHONPATH", None)  # It could lead back to the checkout.
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        check_install(Path("floors"), build_wheel(), [at_floor(each) for each in PROJECT["dependencies"] + REFERENCE])
        check_install(Path("newest"), f"git+{ROOT.as_uri()}", REFERENCE)
    print("Both installs compile, inspect, run and check the fixtures.")


if __name__ == "__main__":
    main()
