"""What `gpuc inspect` shows."""

from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import Any

from gpuc.artifact import FORMAT_VERSION, CompiledModel, Limits, Program, Space, Tensor, Triple, atomic_write
from gpuc.cli.tables import print_table
from gpuc.units import count, human_bytes, human_count


def as_json(model: CompiledModel) -> dict[str, Any]:
    manifest = _plain(model.manifest)
    return {
        "format_version": FORMAT_VERSION,
        "file_size": model.size,
        "constants_size": len(model.constants),
        **manifest,
        "inputs": [_plain(tensor) for tensor in model.inputs],
        "outputs": [_plain(tensor) for tensor in model.outputs],
        "options": _plain(model.options),
        "programs": [_plain(program) for program in model.programs],
        "shaders": model.shaders,
    }


def write_shaders(model: CompiledModel, folder: Path) -> int:
    """Returns the number of files."""
    programs = {f"{p.shader_index:03}_{_times(p.workgroup_size)}.comp": p for p in model.programs}
    folder.mkdir(parents=True, exist_ok=True)
    for name, program in programs.items():
        with atomic_write(folder / name) as file:
            file.write(model.shader_source(program).encode())
    return len(programs)


def print_summary(model: CompiledModel) -> None:
    tensors = [_tensor_row("input", tensor) for tensor in model.inputs]
    tensors += [_tensor_row("output", tensor) for tensor in model.outputs]
    print_table(["", "Name", "Type", "Shape", ""], tensors)
    print()
    print_table(["", ""], _facts(model))
    print()
    print_table(["Requires", ""], [*describe_limits(model.manifest.requires), _extensions(model.manifest.requires)])
    print()
    print_table(
        ["#", "Shader", "Workgroup", "Groups", "FLOPs", "Bytes", "Source ops"],
        (_program_row(index, program) for index, program in enumerate(model.programs)),
        right=["#", "Shader", "FLOPs", "Bytes"],
    )


def describe_limits(limits: Limits) -> list[tuple[str, str]]:
    return [
        ("Workgroup", f"{count(limits.workgroup_invocations, 'invocation')}, {_times(limits.workgroup_size)} at most"),
        ("Groups", _times(limits.workgroup_count)),
        ("Shared memory", human_bytes(limits.shared_bytes)),
        ("Storage blocks", f"{limits.storage_blocks}, of up to {human_bytes(limits.storage_block_bytes)}"),
    ]


def traffic(program: Program, samples: int = 1) -> int:
    """The bytes that it reads and writes, each counted once. Samples share the constants."""
    places = *program.info.reads, *program.info.writes
    return sum(place.size * (1 if place.space == Space.CONSTANTS else samples) for place in places)


def _extensions(limits: Limits) -> tuple[str, str]:
    return "Extensions", ", ".join(limits.extensions) or "none"


def _facts(model: CompiledModel) -> list[tuple[str, str]]:
    options, origin = model.options, model.manifest.origin
    sizes = model.manifest.buffer_sizes(len(model.constants))
    buffers = ", ".join(f"{space.name.lower()} {human_bytes(size)}" for space, size in sizes.items())
    flags = ["--target", options.target, "--precision", options.precision, *options.model_flags]
    flops = human_count(sum(program.info.flops for program in model.programs))
    facts = [
        ("Source", f"{origin.format}, SHA-256 {origin.sha256[:16]}"),
        ("Compiled by", f"gpuc {origin.compiler} {' '.join(flags)}"),
        ("File", human_bytes(model.size)),
        ("GPU memory", f"{human_bytes(model.gpu_memory)}: {buffers}"),
        ("Work", f"{count(len(model.programs), 'program')} of {count(len(model.shaders), 'shader')}, {flops} FLOPs"),
    ]
    if states := model.manifest.states:
        facts.append(("State", f"{human_bytes(sum(state.size for state in states))} kept between runs"))
    return facts


def _tensor_row(role: str, tensor: Tensor) -> tuple[object, ...]:
    note = ""
    if quantization := tensor.quantization:
        per_tensor = len(quantization.scales) == len(quantization.zero_points) == 1
        note = (
            f"scale {quantization.scales[0]:.6g}, zero point {quantization.zero_points[0]}"
            if per_tensor
            else f"quantized along axis {quantization.axis}"
        )
    return role, tensor.name, tensor.dtype, list(tensor.shape), note


def _program_row(index: int, program: Program) -> tuple[object, ...]:
    info = program.info
    grid = _times(program.workgroup_size), _times(program.num_workgroups)
    work = human_count(info.flops), human_bytes(traffic(program))
    return index, program.shader_index, *grid, *work, ", ".join(info.source_ops)


def _times(triple: Triple) -> str:
    return "x".join(map(str, triple))


def _plain(record: Any) -> dict[str, Any]:
    """The record as JSON's types, with each enum as its name."""
    return asdict(
        record, dict_factory=lambda fields: {k: v.name.lower() if isinstance(v, Enum) else v for k, v in fields}
    )
