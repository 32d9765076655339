"""Puts the kernels of a launch into one shader.

The workgroups of all its kernels are numbered in order, and a number is a ticket for that piece of work. With one
level, a workgroup's own number is its ticket. In a relay there is one workgroup for each core, which takes tickets from
a counter until none is left, and before it starts on one waits until the level before is finished. It can wait only for
lower tickets, which running workgroups hold, so nothing depends on the order in which the GPU starts them.
"""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from gpuc.artifact.records import Space
from gpuc.ir import Expr, Tensor
from gpuc.ir.index import variable
from gpuc.kernels.generator import Body, generate
from gpuc.kernels.kernel import Launch
from gpuc.kernels.storage import Accessor, Formats

COUNTER_WORDS = 32
"""Each counter has a cache line to itself. A relay has one for its tickets, and then one for each level."""
_PATIENCE = 1 << 21
"""Seconds' worth of looks at a counter. A fault must end as an error, and never as a hung GPU."""


@dataclass(frozen=True)
class Counters:
    """What a relay counts in: rows of a tensor that an earlier dispatch has zeroed."""

    tensor: Tensor
    first_row: int
    guard: int
    """The number of the graph's result that reports a wait that never ended."""


def merge(launch: Launch, in_arena: Container[Tensor], formats: Formats, counters: Counters | None) -> Body:
    if len(launch.kernels) == 1:
        return generate(launch.kernels[0], in_arena, formats)
    makers = {x: kernel for kernel in launch.kernels for stage in kernel.chain.stages for x in stage.members}
    relayed = {
        x for kernel in launch.kernels for s in kernel.chain.stages for x in s.reads if makers.get(x, kernel) != kernel
    }

    bodies: list[Body] = []
    numbers: dict[object, int] = {}
    turns: Counter[int] = Counter()
    pieces, start = [], 0
    for level, kernels in enumerate(launch.levels):
        for kernel in kernels:
            kernel = replace(kernel, schedule=replace(kernel.schedule, threads=launch.threads))
            prefix = f"kernel{len(bodies)}_"
            body = generate(kernel, in_arena, formats, relayed, prefix)
            number = numbers.setdefault(_code_of(body, prefix), len(bodies))
            if number == len(bodies):
                bodies.append(body)
            else:
                for shared, own in zip(bodies[number].accessors, body.accessors, strict=True):
                    shared.keys += own.keys
                    shared.addresses += own.addresses
            piece = f"ivec4({number}, ticket - {start}, {turns[number]}, {level})"
            pieces.append((start := start + kernel.groups, piece))
            turns[number] += 1

    functions = [*dict.fromkeys(function for body in bodies for function in body.functions)]
    functions += [_function(f"void kernel{n}(int group, int thread)", body.lines) for n, body in enumerate(bodies)]
    functions.append("// A ticket's kernel, group, turn and level.\n" + _lookup("ivec4 piece_of", pieces))
    cases = [f"        case {n}: kernel{n}(piece.y, thread); break;" for n in range(len(bodies))]
    functions.append(
        _function(
            "void work(ivec4 piece, int thread)", ["    turn = piece.z;", "    switch (piece.x) {", *cases, "    }"]
        )
    )
    merged = Body(
        ("    work(piece_of(group), thread);",),
        tuple(functions),
        tuple(accessor for body in bodies for accessor in body.accessors),
        max(body.shared_quads for body in bodies),
        frozenset().union(*(body.extensions for body in bodies)),
        merged=True,
    )
    return _as_relay(merged, launch, counters) if counters else merged


def _code_of(body: Body, prefix: str) -> object:
    """Equal for kernels that differ only in where their tensors lie."""
    return "\n".join(body.lines).replace(prefix, ""), tuple((a.dtype, a.wide, a.qualifier) for a in body.accessors)


def _function(signature: str, lines: Sequence[str]) -> str:
    return "\n".join([f"{signature} {{", *lines, "}"])


def _lookup(name: str, steps: Sequence[tuple[int, object]]) -> str:
    """A function that gives the value of the first step that ends after a ticket."""
    lines = [f"    if (ticket < {end}) return {value};" for end, value in steps[:-1]]
    return _function(f"{name}(int ticket)", [*lines, f"    return {steps[-1][1]};"])


def _as_relay(body: Body, launch: Launch, counters: Counters) -> Body:
    sizes = [sum(kernel.groups for kernel in level) for level in launch.levels]
    words = [variable("word", (len(sizes) + 1) * COUNTER_WORDS, counters.first_row * COUNTER_WORDS)]
    word = np.dtype(np.int32)
    accessors = (
        Accessor("load_counter", Space.ARENA, [counters.tensor], word, False, False, words, "volatile"),
        Accessor("add_to_counter", Space.ARENA, [counters.tensor], word, False, True, words, "volatile"),
        Accessor("store_guard", Space.OUTPUTS, [counters.guard], word, True, True, [Expr()]),
    )
    tickets, slot = words[0].low, body.shared_quads
    awaited = _lookup("int size_of_level_before", list(zip(accumulate(sizes), [0, *sizes], strict=False)))
    take = f"""ivec4 take_piece(int open_level) {{
    int ticket = add_to_counter({tickets}, 1);
    if (uint(ticket) >= {sum(sizes)}u) return ivec4(-1);
    ivec4 piece = piece_of(ticket);
    if (piece.w == open_level) return piece;
    int awaited = size_of_level_before(ticket);
    // With a constant count, NVIDIA's compiler would try to unroll this loop.
    for (int looks = {_PATIENCE} + ticket; looks > 0; looks--) {{
        if (load_counter({tickets} + piece.w * {COUNTER_WORDS}) >= awaited) return piece;
    }}
    store_guard(0, ivec4(1));
    return ivec4(-1);
}}"""
    main = f"""    ivec4 piece = ivec4(0);
    while (true) {{
        if (thread == 0) scratch[{slot}] = uvec4(take_piece(piece.w));
        memoryBarrierShared();
        barrier();
        piece = ivec4(scratch[{slot}]);
        if (piece.x < 0) break;
        // The shift gives 0. It stops the driver from hoisting every kernel's indices out of this loop, into registers.
        work(piece, thread + (piece.y >> 31));
        memoryBarrierBuffer();
        barrier();
        if (thread == 0) add_to_counter({tickets + COUNTER_WORDS} + piece.w * {COUNTER_WORDS}, 1);
    }}"""
    functions = (*body.functions, awaited, take)
    return replace(
        body, lines=(main,), functions=functions, accessors=body.accessors + accessors, shared_quads=slot + 1
    )
