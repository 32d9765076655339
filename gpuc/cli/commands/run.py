"""`gpuc run`."""

from pathlib import Path

import click

from gpuc.cli.options import PATH, SPAN, device_option, input_options, source_options
from gpuc.cli.overwriting import refuse_overwriting, weights_of

_TOP_OF_ONE, _TOP_OF_MANY = 5, 1


@click.command("run")
@click.argument("file", type=PATH)
@click.argument("more_inputs", nargs=-1, metavar="[INPUT]...")
@input_options
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="[NAME=]PATH",
    help="Save all outputs as .npz, or one as .npy or .png. With {name} in PATH, or a folder, each input file gets its "
    "own. [default: summarise them]",
)
@click.option("--labels", type=PATH, help="Class names, one a line or as JSON. [default: those packed in a .tflite]")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Classes to print. [default: 5, or 1 for many files]")
@click.option("--png-range", type=SPAN, metavar="LO,HI", help="The values that are black and white. [default: 0,1]")
@click.option("--png-as-input", is_flag=True, help="Resize each PNG to the size of its input image.")
@source_options
@device_option
def run_command(
    file: Path,
    more_inputs: tuple[str, ...],
    inputs: tuple[str, ...],
    pixel_range: tuple[float, ...] | None,
    mean: tuple[float, ...] | None,
    std: tuple[float, ...] | None,
    outputs: tuple[str, ...],
    labels: Path | None,
    top: int | None,
    png_range: tuple[float, ...] | None,
    png_as_input: bool,
    precision: str | None,
    shapes: dict[str, tuple[int, ...]],
    dims: dict[str, int],
    device: str | None,
) -> None:
    """Run an artifact, or a .tflite or .onnx model, on the GPU.

    Each INPUT counts as one more -i. A source model is compiled for this machine's device, and the result is cached.

    \b
    Example:
      gpuc run mobilenet.tflite -i cat.jpg --range -1,1
      gpuc run selfie.tflite -i frames/ --range 0,1 -o 'masks/{name}.png'
      gpuc run bert.gpuc -i input_ids=ids.npy -i attention_mask=mask.npy -o out.npz
    """
    from gpuc.cli.inputs.series import plan_runs
    from gpuc.cli.models import open_model
    from gpuc.cli.outputs.printing import find_classes
    from gpuc.cli.outputs.saving import paths_of, plan_destinations
    from gpuc.cli.pixels import parse_scaling
    from gpuc.cli.running import Job

    scaling = parse_scaling(pixel_range, mean, std)
    model = open_model(file, shapes, dims, precision, device)
    # Click keeps no order between options and arguments.
    if more_inputs and len(inputs) > 1 and len(model.inputs) > 1:
        raise click.UsageError(f"it is not clear which -i {more_inputs[0]} belongs to. Put a pattern in quotes")
    runs = plan_runs(inputs + more_inputs, model.inputs)
    destinations = plan_destinations(outputs, model.outputs, runs)
    if (png_range or png_as_input) and not any(each.extension == ".png" for each in destinations):
        raise click.UsageError("--png-range and --png-as-input apply to -o OUT.png")
    read = [file, *weights_of(file, model), labels, *(path for run in runs for _, path in run.files)]
    refuse_overwriting(paths_of(destinations, runs), read)
    classes = find_classes(model, labels, wanted=top is not None)
    top = top or (_TOP_OF_ONE if len(runs) == 1 else _TOP_OF_MANY)
    Job(model, runs, scaling, destinations, png_range, png_as_input, classes, top).execute(device)
