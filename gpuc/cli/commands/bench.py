"""`gpuc bench`."""

import json
from pathlib import Path

import click

from gpuc.cli.options import PATH, device_option, input_options, json_option, source_options
from gpuc.cli.progress import progress
from gpuc.errors import InputError


@click.command("bench")
@click.argument("file", type=PATH)
@json_option
@click.option("--source", type=PATH, metavar="MODEL", help="The artifact's source model, to time on the CPU too.")
@click.option(
    "--batch", type=click.IntRange(1, 1 << 24), metavar="N", help="Samples a run, for a dynamic batch. [default: 1]"
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=2,
    show_default=True,
    metavar="S",
    help="How long to measure each latency.",
)
@input_options
@source_options
@device_option
def bench_command(
    file: Path,
    as_json: bool,
    source: Path | None,
    batch: int | None,
    seconds: float,
    inputs: tuple[str, ...],
    pixel_range: tuple[float, ...] | None,
    mean: tuple[float, ...] | None,
    std: tuple[float, ...] | None,
    precision: str | None,
    shapes: dict[str, tuple[int, ...]],
    dims: dict[str, int],
    device: str | None,
) -> None:
    """Time an artifact, or a .tflite or .onnx model.

    It times whole runs, start-up, each program, and the CPU beside them. Without -i, the inputs are made up.

    \b
    Example:
      gpuc bench mobilenet.tflite
      gpuc bench bert.gpuc --source bert.onnx -i tokens.npz --json
    """
    from dataclasses import asdict

    from gpuc.cli.inputs.files import read_inputs
    from gpuc.cli.inputs.series import plan_runs
    from gpuc.cli.measuring import measure, stopwatch
    from gpuc.cli.models import find_source, open_model
    from gpuc.cli.pixels import parse_scaling
    from gpuc.cli.timings import print_report
    from gpuc.runtime import describe_device, seeded_inputs

    scaling = parse_scaling(pixel_range, mean, std)
    if batch and inputs:
        raise click.UsageError("--batch sizes made-up inputs. With -i, the files set the batch size")
    startup: dict[str, float] = {}
    with stopwatch(startup, "device"):
        describe_device(device)
    with stopwatch(startup, "load"):
        model = open_model(file, shapes, dims, precision, device)
    if batch and not model.options.dynamic_batch:
        raise click.UsageError("--batch needs an artifact from `gpuc compile --dynamic-batch`")
    source = find_source(file, source, model)
    if inputs or scaling:
        run, *more_runs = plan_runs(inputs, model.inputs)
        feeds, *more_samples = read_inputs(run, model.inputs, scaling).feeds
        if more_runs or more_samples:
            raise click.UsageError("bench repeats one run, so give it the inputs of just one")
    else:
        feeds = seeded_inputs(model.inputs, batch or 1)

    try:
        with progress(f"Timing {file.name}", animated=False):
            report = measure(model, feeds, device, source, seconds, startup)
    except InputError as error:
        if inputs:
            raise
        raise InputError(f"the model refuses made-up inputs, so give it real ones with -i: {error}") from error
    if as_json:
        click.echo(json.dumps(asdict(report), indent=2))
    else:
        print_report(report)
