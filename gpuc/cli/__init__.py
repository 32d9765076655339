"""The `gpuc` command."""

import click

import gpuc
from gpuc.cli.commands.bench import bench_command
from gpuc.cli.commands.check import check_command
from gpuc.cli.commands.compile import compile_command
from gpuc.cli.commands.devices import devices_command
from gpuc.cli.commands.inspect import inspect_command
from gpuc.cli.commands.run import run_command
from gpuc.cli.terminal import ReportingGroup


@click.group(
    cls=ReportingGroup,
    commands=[bench_command, check_command, compile_command, devices_command, inspect_command, run_command],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(gpuc.__version__, prog_name="gpuc")
def main() -> None:
    """Compile .tflite and .onnx models to OpenGL ES 3.1 compute shaders, and run them.

    \b
    Example:
      gpuc compile model.tflite -o model.gpuc
      gpuc run model.gpuc -i photo.jpg --range -1,1

    The exit status is 0 when done, 1 for refused input, 2 for wrong usage and 3 with no usable GPU.
    """
