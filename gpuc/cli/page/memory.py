"""Draws the arena: programs from left to right, and addresses from the bottom up."""

from gpuc.artifact import Allocation, CompiledModel
from gpuc.cli.page.markup import Markup, tag
from gpuc.units import human_bytes

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 640, 220, 72, 8, 36
_MOST_TICKS = 12


def draw_memory(model: CompiledModel) -> Markup:
    arena, programs = model.manifest.arena_size, len(model.programs)
    if not (arena and programs):
        return tag("p", "This model keeps no tensor between programs.")
    step, base = _WIDTH / programs, _TOP + _HEIGHT

    def box(tensor: Allocation) -> Markup:
        first, last = tensor.first_program, tensor.last_program
        words = f"{tensor.source_op}: {human_bytes(tensor.size)} of {tensor.storage}, programs {first} to {last}"
        height = max(_HEIGHT * tensor.size / arena, 1.5)
        y = base - _HEIGHT * tensor.offset / arena - height
        shape = tag("rect", x=_LEFT + first * step, y=y, width=(last + 1 - first) * step, height=height)
        return tag("a", tag("title", words), shape, href=f"#p{first}", class_=f"tensor p{first}")

    sizes = [
        tag("text", human_bytes(arena * n // 4), x=_LEFT - 6, y=base + 4 - _HEIGHT * n / 4, text_anchor="end")
        for n in range(5)
    ]
    stride = next(n * 10**power for power in range(9) for n in (1, 2, 5) if n * 10**power * _MOST_TICKS >= programs)
    indices = [
        tag("text", str(n), x=_LEFT + (n + 0.5) * step, y=base + 15, text_anchor="middle")
        for n in range(0, programs, stride)
    ]
    return tag(
        "svg",
        tag("rect", x=_LEFT, y=_TOP, width=_WIDTH, height=_HEIGHT, class_="frame"),
        *map(box, model.manifest.allocations),
        *sizes,
        *indices,
        tag("text", "program", x=_LEFT + _WIDTH / 2, y=base + 31, text_anchor="middle"),
        viewBox=f"0 0 {_LEFT + _WIDTH + 12} {base + _BOTTOM}",
        class_="memory",
    )
