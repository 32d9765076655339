"""`gpuc compile`."""

from pathlib import Path

import click

import gpuc
from gpuc.cli.options import PATH, device_option, signature_option, source_options
from gpuc.cli.overwriting import refuse_overwriting
from gpuc.cli.progress import progress
from gpuc.cli.terminal import notice, printable
from gpuc.units import count, human_bytes


@click.command("compile")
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
@signature_option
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
    uses_device = tune or target == "host"
    if device and not uses_device:
        raise click.UsageError("--device picks the device for --target host or --tune, and nothing else uses one")
    output = output or model.parent / f"{model.stem}.gpuc"
    refuse_overwriting([output], [model, target])
    with progress(f"{'Tuning' if tune else 'Compiling'} {model.name}", animated=not tune) as advance:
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
            progress=advance,
        )
    compiled.save(output)  # This refuses the model's external weights.
    if uses_device:
        from gpuc.runtime import describe_device

        notice(f"{'tuned' if tune else 'compiled'} for {describe_device(device).renderer}")
    elif compiled.options.target != target:
        notice(f"compiled for {compiled.options.target}")
    programs = count(len(compiled.programs), "program")
    click.echo(printable(f"{output}: {programs}, {human_bytes(compiled.size)}"))
