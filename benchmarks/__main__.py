"""The command line."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from benchmarks.cases import CASES, SUITE, prepare, primers
from benchmarks.measure import Settings, describe, measure
from benchmarks.report import markdown
from benchmarks.runtimes import RUNTIMES


def _pick(text: str, known: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(text.split(",")))
    if unknown := [name for name in names if name not in known]:
        raise click.UsageError(f"{unknown[0]!r} is not one of {', '.join(known)}.")
    return names


@click.command(context_settings={"show_default": True})
@click.option("--runtimes", metavar="A,B", help=f"Of {', '.join(RUNTIMES)}.  [default: all that are installed]")
@click.option("--models", metavar="A,B", help=f"Of {', '.join(CASES)}. `suite` is the first eight.  [default: all]")
@click.option("--precision", type=click.Choice(["fp32", "fp16"]), default="fp32")
@click.option("--seconds", default=1.0, help="How long to run each model on each runtime.")
@click.option("--timeout", default=300.0, help="Seconds after which to give up on a model.")
@click.option(
    "--models-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/benchmarks",
    help="Holds the generated models. Published ones found here are not downloaded.",
)
@click.option("--json", "file", type=click.Path(dir_okay=False, path_type=Path), help="Save each figure as it comes.")
def main(
    runtimes: str | None,
    models: str | None,
    precision: str,
    seconds: float,
    timeout: float,
    models_dir: Path,
    file: Path | None,
) -> None:
    """Time gpuc beside other runtimes, and print Markdown tables."""
    chosen, jobs, cells = _pick(runtimes or ",".join(RUNTIMES), RUNTIMES), {}, {}
    cases = _pick((models or ",".join(CASES)).replace("suite", ",".join(SUITE)), CASES)
    for name in cases:
        try:
            jobs[name] = prepare(CASES[name], models_dir)
        except Exception as error:
            print(f"Leaving out {name}: {describe(error)}", file=sys.stderr)
    settings = Settings(precision, seconds, timeout, primers(models_dir))
    results = {"precision": precision, "cells": cells}
    for runtime in chosen:
        if not RUNTIMES[runtime].installed():
            print(f"Leaving out {runtime}: it needs {' and '.join(RUNTIMES[runtime].packages)}", file=sys.stderr)
        elif precision in RUNTIMES[runtime].precisions:
            for name, cell in measure(runtime, jobs, settings):
                cells.setdefault(runtime, {}).setdefault(name, {}).update(cell)
                figures = [f"{key} {value:.3g}" for key, value in cell.items() if not isinstance(value, str)]
                print(f"{runtime} {name}: {cell.get('failure') or ', '.join(figures)}", file=sys.stderr)
                if file:
                    file.write_text(json.dumps(results, indent=1))
    print(markdown(results))


main(prog_name="python -m benchmarks")
