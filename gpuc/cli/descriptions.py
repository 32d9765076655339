"""An artifact's records in words, for the terminal and for the page."""

import shlex
import sys
from collections import Counter
from collections.abc import Sequence

from gpuc.artifact import CompiledModel, Limits, Program, Range, Space, Tensor, Triple
from gpuc.units import count, human_bytes, human_count

Facts = list[tuple[str, str]]


def describe_signature(model: CompiledModel) -> list[tuple[str, ...]]:
    ports = [("input", tensor) for tensor in model.inputs] + [("output", tensor) for tensor in model.outputs]
    return [(role, t.name, t.dtype, str(list(t.shape)), _quantization(t)) for role, t in ports]


def describe_model(model: CompiledModel) -> Facts:
    options, origin = model.options, model.manifest.origin
    sizes = model.manifest.buffer_sizes(len(model.constants))
    buffers = ", ".join(f"{space.name.lower()} {human_bytes(size)}" for space, size in sizes.items())
    flags = ["--target", options.target, "--precision", options.precision, *options.model_flags]
    flops = human_count(sum(program.info.flops for program in model.programs))
    facts = [
        ("Source", f"{origin.format}, SHA-256 {origin.sha256[:16]}"),
        ("Compiled by", f"gpuc {origin.compiler} {shlex.join(flags)}"),
        ("File", human_bytes(model.size)),
        ("GPU memory", f"{human_bytes(model.gpu_memory)}: {buffers}"),
        ("Work", f"{count(len(model.programs), 'program')} of {count(len(model.shaders), 'shader')}, {flops} FLOPs"),
    ]
    if states := model.manifest.states:
        facts.append(("State", f"{human_bytes(sum(state.size for state in states))} kept between runs"))
    return facts + [("Labels", count(labels.count("\n") + 1, "class name")) for labels in origin.labels]


def describe_requirements(model: CompiledModel) -> Facts:
    requires = model.manifest.requires
    return [*describe_limits(requires), ("Extensions", ", ".join(requires.extensions) or "none")]


def describe_limits(limits: Limits) -> Facts:
    return [
        ("Workgroup", f"{count(limits.workgroup_invocations, 'invocation')}, {times(limits.workgroup_size)} at most"),
        ("Groups", times(limits.workgroup_count)),
        ("Shared memory", human_bytes(limits.shared_bytes)),
        ("Storage blocks", f"{limits.storage_blocks}, of up to {human_bytes(limits.storage_block_bytes)}"),
    ]


def describe_program(program: Program) -> Facts:
    info = program.info
    facts = [
        ("Shader", str(program.shader_index)),
        ("Grid", f"{times(program.num_workgroups)} workgroups of {times(program.workgroup_size)}"),
        ("Work", f"{human_count(info.flops)} FLOPs, {human_bytes(traffic(program))} read and written"),
        ("Barrier", "before it" if info.barrier else "none"),
    ]
    facts += [(f"Binding {block.binding}", _place(block.range)) for block in program.objects]
    facts += [("Uniform", f"{p.type} {p.name} = {', '.join(map(str, p.values))}") for p in program.parameters]
    return facts + [("" if n else "Source ops", _shortened(op)) for n, op in enumerate(info.source_ops)]


def describe_ops(source_ops: Sequence[str]) -> str:
    """A pipe gets every name, for grep. A terminal has room for little more than their kinds."""
    if not sys.stdout.isatty():
        return ", ".join(source_ops)
    return f"{kinds_of(source_ops)}  {last_name(source_ops)}".rstrip()


def kinds_of(source_ops: Sequence[str]) -> str:
    """A source op is its operator, a space, and its name."""
    kinds = Counter(op.partition(" ")[0] for op in source_ops)
    return ", ".join(kind + f" x{number}" * (number > 1) for kind, number in kinds.items())


def last_name(source_ops: Sequence[str]) -> str:
    return _shortened(source_ops[-1]).partition(" ")[2] if source_ops else ""


def traffic(program: Program, samples: int = 1) -> int:
    """The bytes that it reads and writes, each counted once. Samples share the constants."""
    places = *program.info.reads, *program.info.writes
    return sum(place.size * (1 if place.space == Space.CONSTANTS else samples) for place in places)


def times(triple: Triple) -> str:
    return "x".join(map(str, triple))


def _shortened(source_op: str) -> str:
    """TFLite's converter joins the names of all that it has folded together."""
    return source_op.partition(";")[0]


def _place(place: Range) -> str:
    return f"{human_bytes(place.size)} of the {place.space.name.lower()}, from byte {place.offset:,}"


def _quantization(tensor: Tensor) -> str:
    if not (steps := tensor.quantization):
        return ""
    if len(steps.scales) == len(steps.zero_points) == 1:
        return f"scale {steps.scales[0]:.6g}, zero point {steps.zero_points[0]}"
    return f"quantized along axis {steps.axis}"
