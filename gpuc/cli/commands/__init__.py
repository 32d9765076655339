"""The commands and their options. Each imports what it needs when it runs, which keeps `--help` quick."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import gpuc
from gpuc.cli.options import BYTE_COUNT, PATH, device_option, input_options, json_option, source_options
from gpuc.cli.overwriting import paths_in, refuse_overwriting, weights_of
from gpuc.cli.terminal import ReportingGroup, notice, printable
from gpuc.errors import GpucError, InputError
from gpuc.units import count, human_bytes


@click.group(cls=ReportingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(gpuc.__version__, prog_name="gpuc")
def main() -> None:
    """Compile .tflite and .onnx models to OpenGL ES 3.1 compute shaders, and run them.

    \b
    Example:
      gpuc compile model.tflite -o model.gpuc
      gpuc run model.gpuc -i photo.jpg --range -1,1

    The exit status is 0 when done, 1 for refused input, 2 for wrong usage and 3 with no usable GPU.
    """


@main.command("compile")
@click.argument("model", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="OUT.gpuc", help="The artifact. [default: beside MODEL]")
@click.option(
    "--target",
    default="portable",
    show_default=True,
    help="`portable` runs on any ES 3.1 device. `videocore`, `mali` and `adreno` suit those GPUs. `host` uses all that "
    "this machine's device offers, and a file from `gpuc devices --json` all that another's does.",
)
@source_options
@click.option("--dynamic-batch", is_flag=True, help="Leave the batch size to each run.")
@click.option("--tune", is_flag=True, help="Time each kernel's schedules on the device, and keep the fastest.")
@click.option("--signature", metavar="NAME", help="Which signature of a .tflite model to compile.")
@device_option
def compile_command(
    model: Path,
    output: Path | None,
    target: str,
    precision: str | None,
    shapes: dict[str, tuple[int, ...]],
    dims: dict[str, int],
    dynamic_batch: bool,
    tune: bool,
    signature: str | None,
    device: str | None,
) -> None:
    """Compile a .tflite or .onnx MODEL into an artifact.

    \b
    Example:
      gpuc compile detector.onnx --shape x=1,3,320,320 -o detector.gpuc
      gpuc compile model.tflite --target host --tune
      gpuc compile model.tflite --target mali --precision fp16
    """
    from gpuc.cli.progress import progress_bar

    uses_device = tune or target == "host"
    if device and not uses_device:
        raise click.UsageError("--device picks the device for --target host or --tune, and nothing else uses one")
    output = output or model.parent / f"{model.stem}.gpuc"
    refuse_overwriting(output, [model, target])
    with progress_bar("Tuning") as progress:
        compiled = gpuc.compile(
            model,
            shapes=shapes,
            dims=dims,
            precision=precision or "fp32",
            target=target,
            dynamic_batch=dynamic_batch,
            tune=tune,
            signature=signature,
            device=device,
            progress=progress,
        )
    compiled.save(output)  # This refuses the model's external weights.
    if uses_device:
        from gpuc.runtime import describe_device

        notice(f"{'tuned' if tune else 'compiled'} for {describe_device(device).renderer}")
    elif compiled.options.target != target:
        notice(f"compiled for {compiled.options.target}")
    programs = count(len(compiled.programs), "program")
    click.echo(printable(f"{output}: {programs}, {human_bytes(compiled.size)}"))


@main.command("inspect")
@click.argument("file", type=PATH)
@json_option
@click.option(
    "--shaders", type=PATH, metavar="DIR", help="Write each distinct program's source there, as a .comp file."
)
def inspect_command(file: Path, as_json: bool, shaders: Path | None) -> None:
    """Show an artifact's inputs, outputs, memory, requirements and programs.

    \b
    Example:
      gpuc inspect model.gpuc --shaders shaders/
    """
    from gpuc.cli import inspection

    model = gpuc.load(file)
    if shaders:
        notice(f"wrote {count(inspection.write_shaders(model, shaders), 'shader')} to {shaders}")
    if as_json:
        click.echo(json.dumps(inspection.as_json(model), indent=2))
    else:
        inspection.print_summary(model)


@main.command("run")
@click.argument("file", type=PATH)
@input_options
@click.option("-o", "--output", type=PATH, metavar="OUT.npz", help="Save the outputs. [default: summarise them]")
@click.option("--labels", type=PATH, help="Class names, one a line. [default: those packed in a .tflite FILE]")
@source_options
@device_option
def run_command(
    file: Path,
    inputs: tuple[str, ...],
    output: Path | None,
    pixel_range: tuple[float, ...] | None,
    mean: tuple[float, ...] | None,
    std: tuple[float, ...] | None,
    labels: Path | None,
    precision: str | None,
    shapes: dict[str, tuple[int, ...]],
    dims: dict[str, int],
    device: str | None,
) -> None:
    """Run an artifact, or a .tflite or .onnx model, on the GPU.

    A source model is compiled for this machine's device, and the result is cached.

    \b
    Example:
      gpuc run mobilenet.tflite -i cat.jpg --range -1,1
      gpuc run bert.gpuc -i input_ids=ids.npy -i attention_mask=mask.npy -o out.npz
    """
    from gpuc.cli import results
    from gpuc.cli.images import parse_scaling
    from gpuc.cli.inputs import read_inputs, split_input
    from gpuc.cli.models import open_model

    scaling = parse_scaling(pixel_range, mean, std)
    model = open_model(file, shapes, dims, precision, device)
    named_paths = [split_input(text, model.inputs) for text in inputs]
    if output:
        refuse_overwriting(output, [file, *weights_of(file, model), labels, *paths_in(inputs)])
    feeds = read_inputs(named_paths, model.inputs, scaling)
    classes = results.read_labels(labels, model.outputs) if labels else results.packed_labels(file, model.outputs)

    with gpuc.Session(model, device) as session:
        notice(f"running on {session.device.renderer}")
        outputs = session.run(feeds)

    if output:
        results.save_outputs(outputs, output)
        click.echo(printable(f"{output}: {count(len(outputs), 'output')}"))
    else:
        results.print_summary(outputs)
    results.print_top_classes(outputs, classes)


@main.command("check")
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
    """Check that artifacts are sound, and with options that they are current, right and within budget.

    The exit status is 1 if any check fails or cannot run. Without -i, --source compares on made-up inputs.

    \b
    Example:
      gpuc check model.gpuc --source model.tflite --target mali --max-memory 64MiB
      gpuc check models/*.gpuc --junit checks.xml
    """
    from gpuc.cli import reports
    from gpuc.cli.images import parse_scaling
    from gpuc.cli.inputs import read_inputs, split_input

    scaling = parse_scaling(pixel_range, mean, std)
    if not options["source"] and (inputs or scaling or options["tolerance"] is not None):
        raise click.UsageError("-i and --tolerance apply to the comparison with a model. Name that with --source")
    if junit:
        refuse_overwriting(junit, [*files, *map(options.get, ("source", "baseline", "target")), *paths_in(inputs)])
        for file in files * bool(options["source"]):
            weights = []
            with suppress(GpucError):  # That is for its checks to report.
                weights = weights_of(options["source"], gpuc.load(file))
            refuse_overwriting(junit, weights)

    def feeds(model: "gpuc.CompiledModel") -> dict[str, Any]:
        return read_inputs([split_input(text, model.inputs) for text in inputs], model.inputs, scaling)

    results = {}
    for file in files:
        results[file] = gpuc.check(file, inputs=feeds if inputs or scaling else None, **options)
        if not as_json:
            print("\n" * (len(results) > 1), end="")
            reports.print_checks(file, results[file])
    if as_json:
        click.echo(reports.as_json(results))
    if junit:
        reports.write_junit(results, junit)
    sys.exit(not all(check.passed for checks in results.values() for check in checks))


@main.command("bench")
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
    """Time an artifact, or a .tflite or .onnx model: whole runs, start-up, each program, and the CPU beside them.

    Without -i, the inputs are made up.

    \b
    Example:
      gpuc bench mobilenet.tflite
      gpuc bench bert.gpuc --source bert.onnx -i tokens.npz --json
    """
    from gpuc.cli.images import parse_scaling
    from gpuc.cli.inputs import read_inputs, split_input
    from gpuc.cli.measuring import measure, stopwatch
    from gpuc.cli.models import find_source, open_model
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
        feeds = read_inputs([split_input(text, model.inputs) for text in inputs], model.inputs, scaling)
    else:
        feeds = seeded_inputs(model.inputs, batch or 1)

    try:
        report = measure(model, feeds, device, source, seconds, startup)
    except InputError as error:
        if inputs:
            raise
        raise InputError(f"the model refuses made-up inputs, so give it real ones with -i: {error}") from error
    if as_json:
        click.echo(json.dumps(asdict(report), indent=2))
    else:
        print_report(report)


@main.command("devices")
@json_option
@device_option
def devices_command(as_json: bool, device: str | None) -> None:
    """List the devices that can run a model, with their limits, or only the one that --device picks.

    On another machine, `gpuc compile --target board.json` compiles for the first device in the JSON.

    \b
    Example:
      gpuc devices --json > board.json
    """
    from gpuc.cli.devices import print_devices
    from gpuc.runtime import describe_device, list_devices

    devices = [describe_device(device)] if device else list_devices()
    if as_json:
        click.echo(json.dumps([asdict(device) for device in devices], indent=2))
    else:
        print_devices(devices)
    notice(f"models run on {describe_device(device).renderer}")
