"""The commands and their options. Each imports what it needs when it runs, which keeps `--help` quick."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import click

import gpuc
from gpuc.cli.options import NUMBERS, PATH, device_option, dim_option, json_option, shape_option
from gpuc.cli.terminal import ReportingGroup, count, human_bytes, notice, printable
from gpuc.errors import GpucError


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
@click.option("--precision", type=click.Choice(["fp32", "fp16"]), default="fp32", show_default=True)
@click.option(
    "--target",
    default="portable",
    show_default=True,
    help="`portable` runs on any ES 3.1 device. `host` uses all that this machine's device offers.",
)
@shape_option
@dim_option
@click.option("--dynamic-batch", is_flag=True, help="Leave the batch size to each run.")
@click.option("--signature", metavar="NAME", help="Which signature of a .tflite model to compile.")
@device_option
def compile_command(
    model: Path,
    output: Path | None,
    precision: str,
    target: str,
    shapes: dict[str, tuple[int, ...]],
    dims: dict[str, int],
    dynamic_batch: bool,
    signature: str | None,
    device: str | None,
) -> None:
    """Compile a .tflite or .onnx MODEL into an artifact.

    \b
    Example:
      gpuc compile detector.onnx --shape x=1,3,320,320 -o detector.gpuc
    """
    if device and target != "host":
        raise click.UsageError("--device picks the device for --target host, and no other target uses one")
    compiled = gpuc.compile(
        model,
        shapes=shapes,
        dims=dims,
        precision=precision,
        target=target,
        dynamic_batch=dynamic_batch,
        signature=signature,
        device=device,
    )
    output = output or model.with_suffix(".gpuc")
    _refuse_overwriting(output, [model, *(model.parent / name for name, _ in compiled.manifest.origin.external_files)])
    compiled.save(output)
    if target == "host":
        from gpuc.runtime import describe_device

        notice(f"compiled for {describe_device(device).renderer}")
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
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]PATH",
    help="A .npy file, a .npz file of named arrays, or an image. Unnamed ones fill the inputs in order.",
)
@click.option("-o", "--output", type=PATH, metavar="OUT.npz", help="Save the outputs. [default: summarise them]")
@click.option("--range", "pixel_range", type=NUMBERS, metavar="LO,HI", help="Scale an image's pixels to this range.")
@click.option("--mean", type=NUMBERS, metavar="R,G,B", help="Subtract this from pixels of 0 to 1, or of --range.")
@click.option("--std", type=NUMBERS, metavar="R,G,B", help="Then divide them by this.")
@click.option("--labels", type=PATH, help="Class names, one a line. [default: those packed in a .tflite FILE]")
@shape_option
@dim_option
@device_option
def run_command(
    file: Path,
    inputs: tuple[str, ...],
    output: Path | None,
    pixel_range: tuple[float, ...] | None,
    mean: tuple[float, ...] | None,
    std: tuple[float, ...] | None,
    labels: Path | None,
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
    from gpuc.artifact import is_artifact, map_file
    from gpuc.cache import compile_for_host
    from gpuc.cli import results
    from gpuc.cli.images import parse_scaling
    from gpuc.cli.inputs import read_inputs, split_input

    scaling = parse_scaling(pixel_range, mean, std)
    if not is_artifact(map_file(file)):
        model = compile_for_host(file, shapes, dims, device)
    elif shapes or dims:
        raise click.UsageError("--shape and --dim apply to a source model. An artifact's shapes are fixed")
    else:
        model = gpuc.load(file)
    named_paths = [split_input(text, model.inputs) for text in inputs]
    if output:
        weights = [file.parent / name for name, _ in model.manifest.origin.external_files]
        _refuse_overwriting(output, [file, *weights, labels or file, *(path for _, path in named_paths)])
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


@main.command("devices")
@json_option
def devices_command(as_json: bool) -> None:
    """List the devices that can run a model, with their limits.

    \b
    Example:
      gpuc devices --json > board.json
    """
    from gpuc.cli.devices import print_devices
    from gpuc.runtime import describe_device, list_devices

    devices = list_devices()
    if as_json:
        click.echo(json.dumps([asdict(device) for device in devices], indent=2))
    else:
        print_devices(devices)
    notice(f"models run on {describe_device().renderer}")


def _refuse_overwriting(output: Path, inputs: Iterable[Path]) -> None:
    if output.exists() and any(path.exists() and path.samefile(output) for path in inputs):
        raise GpucError(f"{output} is also an input. Name another output with -o")
