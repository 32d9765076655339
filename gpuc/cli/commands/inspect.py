"""`gpuc inspect`."""

import json
from pathlib import Path
from typing import Any

import click

from gpuc.cli.options import PATH, json_option, signature_option, source_options
from gpuc.cli.overwriting import refuse_overwriting, weights_of
from gpuc.cli.terminal import notice
from gpuc.errors import GpucError
from gpuc.units import count


@click.command("inspect")
@click.argument("file", type=PATH)
@click.option("--shader", type=click.IntRange(0), metavar="N", help="Show program N in full, with its shader.")
@click.option("--shaders", type=PATH, metavar="DIR", help="Write each distinct program's source there, as .comp files.")
@click.option("--html", type=PATH, metavar="OUT.html", help="Write a page of the graph, memory plan and shaders.")
@json_option
@source_options
@signature_option
def inspect_command(
    file: Path, shader: int | None, shaders: Path | None, html: Path | None, as_json: bool, **options: Any
) -> None:
    """Show what is in an artifact, or in a .tflite or .onnx model.

    For an artifact, that is its inputs, outputs, memory, requirements and programs. For a source model, it is its
    inputs, outputs and operators, and whether it compiles for the `portable` target.

    \b
    Example:
      gpuc inspect model.gpuc
      gpuc inspect model.gpuc --shader 3
      gpuc inspect model.gpuc --html model.html
      gpuc inspect bert.onnx --dim sequence_length=128
    """
    from gpuc.artifact import atomic_write, is_artifact, load, map_file
    from gpuc.cli import inspection

    if as_json and shader is not None:
        raise click.UsageError("--json has every shader already, so it takes no --shader")
    options = {name: value for name, value in options.items() if value}
    if is_artifact(map_file(file)):
        if options:
            raise click.UsageError("--shape, --dim, --precision and --signature apply to a source model")
        model, trial = load(file), None
    else:
        from gpuc.cli.trials import try_source

        trial = try_source(file, options)
        if trial.model:
            model = trial.model
        elif shaders or html or shader is not None:
            raise GpucError(f"{file} has no shaders to show, because it does not compile: {trial.refusal}")

    if shader is not None and shader >= len(model.programs):
        raise click.UsageError(f"there is no program {shader}: {file} has {len(model.programs)}, counted from 0")
    if html:
        from gpuc.cli.page import render_page

        refuse_overwriting([html], [file, *weights_of(file, model)])
        page = render_page(model, file.name)
        with atomic_write(html) as out:
            out.write(page.encode())
        notice(f"wrote {html}")
    if shaders:
        notice(f"wrote {count(inspection.write_shaders(model, shaders), 'shader')} to {shaders}")
    if as_json:
        click.echo(json.dumps(trial.as_json() if trial else inspection.as_json(model), indent=2))
    elif shader is not None:
        inspection.print_program(model, shader)
    elif trial:
        trial.print_summary()
    elif not html:
        inspection.print_summary(model)
