"""What `gpuc inspect` shows of an artifact."""

import sys
from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import Any

from gpuc.artifact import FORMAT_VERSION, CompiledModel, Program, atomic_write
from gpuc.cli.descriptions import (
    describe_model,
    describe_ops,
    describe_program,
    describe_requirements,
    describe_signature,
    times,
    traffic,
)
from gpuc.cli.tables import print_table
from gpuc.cli.terminal import printable_lines
from gpuc.units import human_bytes, human_count


def as_json(model: CompiledModel) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "file_size": model.size,
        "constants_size": len(model.constants),
        **_plain(model.manifest),
        "inputs": [_plain(tensor) for tensor in model.inputs],
        "outputs": [_plain(tensor) for tensor in model.outputs],
        "options": _plain(model.options),
        "programs": [_plain(program) for program in model.programs],
        "shaders": model.shaders,
    }


def write_shaders(model: CompiledModel, folder: Path) -> int:
    """Returns the number of files."""
    programs = {f"{p.shader_index:03}_{times(p.workgroup_size)}.comp": p for p in model.programs}
    folder.mkdir(parents=True, exist_ok=True)
    for name, program in programs.items():
        with atomic_write(folder / name) as file:
            file.write(model.shader_source(program).encode())
    return len(programs)


def print_summary(model: CompiledModel) -> None:
    print_table(["", "Name", "Type", "Shape", ""], describe_signature(model))
    print()
    print_table(["", ""], describe_model(model))
    print()
    print_table(["Requires", ""], describe_requirements(model))
    print()
    headers = ["#", "Shader", "Workgroup", "Groups", "FLOPs", "Bytes", "Source ops"]
    rows = (_program_row(index, program) for index, program in enumerate(model.programs))
    print_table(headers, rows, right=["#", "Shader", "FLOPs", "Bytes"], cut=True)
    if sys.stdout.isatty() and model.programs:
        print("\n--shader N shows a program with its shader, and --html OUT.html draws them all.")


def print_program(model: CompiledModel, index: int) -> None:
    program = model.programs[index]
    print_table([f"Program {index}", ""], describe_program(program))
    print()
    source = printable_lines(model.shader_source(program))
    if not sys.stdout.isatty():
        print(source, end="")
        return
    from rich.console import Console
    from rich.syntax import Syntax

    Console().print(Syntax(source.rstrip(), "glsl", theme="ansi_dark", line_numbers=True, word_wrap=True))


def _program_row(index: int, program: Program) -> tuple[object, ...]:
    grid = times(program.workgroup_size), times(program.num_workgroups)
    work = human_count(program.info.flops), human_bytes(traffic(program))
    return index, program.shader_index, *grid, *work, describe_ops(program.info.source_ops)


def _plain(record: Any) -> dict[str, Any]:
    """The record as JSON's types, with each enum as its name."""
    return asdict(
        record, dict_factory=lambda fields: {k: v.name.lower() if isinstance(v, Enum) else v for k, v in fields}
    )
