"""Puts the kernels of a launch into one shader. Each takes a range of the dispatch's workgroups."""

from collections.abc import Container
from dataclasses import replace

from gpuc.ir import Tensor
from gpuc.kernels.generator import Body, generate
from gpuc.kernels.kernel import Launch
from gpuc.kernels.storage import Formats


def merge(launch: Launch, in_arena: Container[Tensor], formats: Formats) -> Body:
    if len(launch.kernels) == 1:
        return generate(launch.kernels[0], in_arena, formats)
    bodies, functions, lines, start = [], [], [], 0
    for n, kernel in enumerate(launch.kernels):
        kernel = replace(kernel, schedule=replace(kernel.schedule, threads=launch.threads))
        bodies.append(generate(kernel, in_arena, formats, prefix=f"kernel{n}_"))
        functions.append("\n".join([f"void kernel{n}(int group, int thread) {{", *bodies[n].lines, "}"]))
        lines.append(f"    {'else ' * (n > 0)}if (group < {start + kernel.groups}) kernel{n}(group - {start}, thread);")
        start += kernel.groups
    return Body(
        tuple(lines),
        (*dict.fromkeys(function for body in bodies for function in body.functions), *functions),
        tuple(accessor for body in bodies for accessor in body.accessors),
        max(body.shared_quads for body in bodies),
        frozenset().union(*(body.extensions for body in bodies)),
    )
