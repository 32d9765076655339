"""`gpuc check`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import gpuc
from gpuc.cli.options import BYTE_COUNT, PATH, device_option, input_options, json_option
from gpuc.cli.overwriting import refuse_overwriting, weights_of
from gpuc.cli.progress import progress
from gpuc.errors import GpucError


@click.command("check")
@click.argument("files", type=PATH, nargs=-1, required=True, metavar="FILE...")
@click.option("--source", type=PATH, metavar="MODEL", help="It was built from this model, and gives its answers.")
@click.option("--target", help="It fits this device: a target of `gpuc compile`, or a file from `gpuc devices --json`.")
@click.option("--max-size", type=BYTE_COUNT, metavar="BYTES", help="The file takes no more, as in 2.5MB or 64MiB.")
@click.option("--max-memory", type=BYTE_COUNT, metavar="BYTES", help="Its GPU buffers take no more.")
@click.option("--max-dispatches", type=click.IntRange(0), metavar="N", help="A run takes no more.")
@click.option("--baseline", type=PATH, metavar="OLD.gpuc", help="Its signature is this one's. Shows what else changed.")
@input_options
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="SHARE",
    help="The outputs' largest relative error. [default: 0.002 at fp32, and 0.1 for fp16 or quantized]",
)
@json_option
@click.option("--junit", type=PATH, metavar="OUT.xml", help="Also write the outcome as JUnit XML.")
@device_option
def check_command(
    files: tuple[Path, ...],
    inputs: tuple[str, ...],
    pixel_range: tuple[float, ...] | None,
    mean: tuple[float, ...] | None,
    std: tuple[float, ...] | None,
    as_json: bool,
    junit: Path | None,
    **options: Any,
) -> None:
    """Check that artifacts are sound, current, right and within budget.

    Soundness is always checked, and the rest as the options ask. The exit status is 1 if any check fails or cannot run.
    Without -i, --source compares on made-up inputs.

    \b
    Example:
      gpuc check model.gpuc --source model.tflite --target mali --max-memory 64MiB
      gpuc check models/*.gpuc --junit checks.xml
    """
    from gpuc.cli import reports
    from gpuc.cli.inputs.files import Feeds, read_inputs
    from gpuc.cli.inputs.series import paths_in, plan_runs
    from gpuc.cli.pixels import parse_scaling

    scaling = parse_scaling(pixel_range, mean, std)
    if not options["source"] and (inputs or scaling or options["tolerance"] is not None):
        raise click.UsageError("-i and --tolerance apply to the comparison with a model. Name that with --source")
    if junit:
        read = [*files, *map(options.get, ("source", "baseline", "target")), *paths_in(inputs)]
        for file in files * bool(options["source"]):
            with suppress(GpucError):  # That is for its checks to report.
                read += weights_of(options["source"], gpuc.load(file))
        refuse_overwriting([junit], read)

    def feeds(model: "gpuc.CompiledModel") -> Iterator[Feeds]:
        for run in plan_runs(inputs, model.inputs):
            yield from read_inputs(run, model.inputs, scaling).feeds

    results = {}
    for file in files:
        with progress(f"Checking {file.name}"):
            results[file] = gpuc.check(file, inputs=feeds if inputs or scaling else None, **options)
        if not as_json:
            print("\n" * (len(results) > 1), end="")
            reports.print_checks(file, results[file])
    if as_json:
        click.echo(reports.as_json(results))
    if junit:
        reports.write_junit(results, junit)
    sys.exit(not all(check.passed for checks in results.values() for check in checks))
