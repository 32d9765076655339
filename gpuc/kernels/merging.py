"""Puts the kernels of a launch into one shader.

The workgroups of all its kernels are numbered in order, and a number is a ticket for that piece of work. With one
level, a workgroup's own number is its ticket. In a relay there is one workgroup for each core, which takes tickets from
a counter until none is left, and before it starts on one waits until the level before is finished. It can wait only for
lower tickets, which running workgroups hold, so nothing depends on the order in which the GPU starts them.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from gpuc.artifact.records import Space
from gpuc.ir import Expr, Tensor
from gpuc.ir.index import variable
from gpuc.kernels.accessors import Accessor, Sharing
from gpuc.kernels.formats import Formats
from gpuc.kernels.generator import Body, generate
from gpuc.kernels.schedule import Launch
from gpuc.kernels.target import Target

COUNTER_WORDS = 32
"""Each counter has a cache line to itself. A relay has one for its tickets, and then one for each level."""

# A fault must end as an error, and never as a hung GPU. So many looks take about a second.
_WAIT_FOR = """void wait_for(int counter, int count) {
    int looks = 2097152;
    while (add_to_counter(counter, 0) < count && looks > 0) looks--;
    if (looks == 0) store_guard(0, ivec4(1));
}"""


@dataclass(frozen=True)
class Counters:
    """What a relay counts in: rows of a tensor that an earlier dispatch has zeroed."""

    tensor: Tensor
    first_row: int
    guard: int
    """The number of the graph's result that reports a wait that never ended."""


def merge(
    launch: Launch, target: Target, in_arena: Container[Tensor], formats: Formats, counters: Counters | None
) -> Body:
    if len(launch.kernels) == 1:
        return generate(launch.kernels[0], target, in_arena, formats)
    makers = {x: kernel for kernel in launch.kernels for x in kernel.chain.members}
    relayed = {x for kernel in launch.kernels for x in kernel.chain.reads if makers.get(x, kernel) is not kernel}
    bodies, functions = [], []
    for n, kernel in enumerate(launch.kernels):
        kernel = replace(kernel, schedule=replace(kernel.schedule, threads=launch.threads))
        bodies.append(generate(kernel, target, in_arena, formats, relayed, prefix=f"kernel{n}_"))
        # A dispatch of some tickets narrows the addresses by `group`, which here counts within one kernel.
        own = {"group": variable("ticket", kernel.groups)}
        for accessor in bodies[n].accessors:
            accessor.addresses = [address.substitute(own) for address in accessor.addresses]
        functions.append("\n".join([f"void kernel{n}(int group, int thread) {{", *bodies[n].lines, "}"]))
    merged = Body(
        tuple(
            f"    {'else ' * (n > 0)}if (group < {end}) kernel{n}(group - {start}, thread);"
            for n, (start, end) in enumerate(_tickets(launch))
        ),
        (*dict.fromkeys(function for body in bodies for function in body.functions), *functions),
        tuple(accessor for body in bodies for accessor in body.accessors),
        max(body.shared_quads for body in bodies),
        frozenset().union(*(body.extensions for body in bodies)),
    )
    return _as_relay(merged, launch, counters) if counters else merged


def _tickets(launch: Launch) -> Iterator[tuple[int, int]]:
    return pairwise(accumulate((kernel.groups for kernel in launch.kernels), initial=0))


def _as_relay(body: Body, launch: Launch, counters: Counters) -> Body:
    first, word = counters.first_row * COUNTER_WORDS, np.dtype(np.int32)
    words = [variable("word", (len(launch.levels) + 1) * COUNTER_WORDS, first)]
    accessors = (
        Accessor("add_to_counter", Space.ARENA, counters.tensor, word, False, True, words, Sharing.ATOMIC),
        Accessor("store_guard", Space.OUTPUTS, counters.guard, word, True, True, [Expr()]),
    )
    take, slot = f"add_to_counter({first}, 1)", f"scratch[{body.shared_quads}].x"
    share = ["memoryBarrierShared();", "barrier();", f"ticket = int({slot});"]
    lines = ["int ticket, next = 0;", f"if (thread == 0) {slot} = uint({take});", *share]
    levels = [level for level, kernels in enumerate(launch.levels) for _ in kernels]
    for n, (level, (start, end)) in enumerate(zip(levels, _tickets(launch), strict=True)):
        before, own = (first + (level + step) * COUNTER_WORDS for step in (0, 1))
        # Past the first level every workgroup has started, so one may take its next ticket early without hoarding.
        awaited = sum(kernel.groups for kernel in launch.levels[level - 1])
        wait = [f"if (thread == 0) wait_for({before}, {awaited});", "barrier();", f"if (thread == 0) next = {take};"]
        turn = [
            *(wait if level else []),
            f"kernel{n}(clamp(ticket - {start}, 0, {end - start - 1}), thread);",
            "memoryBarrierBuffer();",
            "barrier();",
            f"if (thread == 0) {{ add_to_counter({own}, 1); {slot} = uint({'next' if level else take}); }}",
            *share,
        ]
        lines += [f"while (ticket < {end}) {{", *(f"    {line}" for line in turn), "}"]
    return replace(
        body,
        lines=tuple(f"    {line}" for line in lines),
        functions=(*body.functions, _WAIT_FOR),
        accessors=body.accessors + accessors,
        shared_quads=body.shared_quads + 1,
    )
