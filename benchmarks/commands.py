"""Times each command and API call in a process of its own, with its peak memory, and prints a Markdown table."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import click

_REPEATS, _ENOUGH_SECONDS = 5, 4
_LOAD = "import gpuc, numpy as np; gpuc.Session; feeds = dict(np.load('in.npz')); model = gpuc.load('m.gpuc')"
_OPEN = f"{_LOAD}; session = gpuc.Session(model); session.run(feeds)"
_FEEDS = (
    "import gpuc.runtime, numpy; numpy.savez('in.npz', **gpuc.runtime.seeded_inputs(gpuc.load('m.gpuc').inputs, 1))"
)

_COMMANDS = [
    "--help",
    "compile MODEL -o m.gpuc",
    "compile MODEL -o host.gpuc --target host",
    "inspect m.gpuc",
    "inspect m.gpuc --json",
    "inspect m.gpuc --html m.html",
    "inspect MODEL",
    "run m.gpuc -i in.npz -o out.npz",
    "run MODEL -i in.npz -o out.npz",
    "check m.gpuc --target mali --baseline m.gpuc",
    "check m.gpuc --source MODEL",
    "bench m.gpuc --seconds 0",
    "devices",
]
_CALLS = {
    "gpuc.compile(path)": "import gpuc.api",
    "gpuc.load('m.gpuc')": "import gpuc.artifact",
    "model.save('copy.gpuc')": _LOAD,
    "gpuc.check(model)": f"{_LOAD}; gpuc.check",
    "gpuc.Session(model)": _LOAD,
    "session.run(feeds)": _OPEN,
    "session.submit(feeds).result()": _OPEN,
    "session.close()": _OPEN,
}
"""Each with what comes before it, untimed."""


def _process(arguments: list[str], folder: str) -> tuple[float, float, bytes]:
    """Its seconds, its peak MiB, and what it printed."""
    start, environment = perf_counter(), os.environ | {"GPUC_CACHE_DIR": f"{folder}/cache"}
    with open(f"{folder}/log", "w+b") as log:
        child = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = perf_counter() - start
    printed = Path(log.name).read_bytes()
    if status:
        raise click.ClickException(f"{' '.join(arguments)} failed:\n{printed.decode()}")
    return seconds, usage.ru_maxrss / 1024, printed


def _cell(arguments: list[str], folder: str, own_clock: bool) -> str:
    """The median of a few, of which only the first finds the caches cold."""
    runs: list[tuple[float, float]] = []
    start = perf_counter()
    while len(runs) < 2 or (len(runs) <= _REPEATS and perf_counter() - start < _ENOUGH_SECONDS):
        seconds, peak, printed = _process(arguments, folder)
        runs.append((float(printed.split()[-1]) if own_clock else seconds, peak))
    seconds, peak = (median(column) for column in zip(*runs[1:], strict=True))
    return f"{seconds:.{2 if seconds < 10 else 3}g} s, {peak:,.0f} MiB"


def _cells(model: Path, skipped: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    with TemporaryDirectory() as folder:
        _process(["-m", "gpuc", "compile", str(model), "-o", "m.gpuc"], folder)
        _process(["-c", _FEEDS], folder)
        for command in _COMMANDS:
            if not any(word in command for word in skipped):
                words = [str(model) if word == "MODEL" else word for word in command.split()]
                yield f"gpuc {command}", _cell(["-m", "gpuc", *words], folder, own_clock=False)
        for call, before in _CALLS.items():
            if not any(word in call for word in skipped):
                script = f"from time import perf_counter as now; path = {str(model)!r}; {before}"
                yield call, _cell(["-c", f"{script}; start = now(); {call}; print(now() - start)"], folder, True)


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path, resolve_path=True))
@click.option("--skip", "skipped", multiple=True, help="Leave out the rows that contain this.")
def main(models: tuple[Path, ...], skipped: tuple[str, ...]) -> None:
    print("| |", " | ".join(f"{model.name}, {model.stat().st_size / 2**20:,.1f} MiB" for model in models), "|")
    print("|---|" + "--:|" * len(models))
    for row in zip(*(_cells(model, skipped) for model in models), strict=True):
        print(f"| `{row[0][0]}` |", " | ".join(cell for _, cell in row), "|", flush=True)


if __name__ == "__main__":
    main()
