"""Draws the programs in a column, with a line for each tensor that passes between two."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush

from gpuc.artifact import CompiledModel, Range, Space
from gpuc.artifact.byte_map import ByteMap
from gpuc.cli.descriptions import kinds_of, last_name, traffic
from gpuc.cli.page.markup import Markup, tag
from gpuc.units import human_bytes, human_count

_WIDTH, _BOX, _ROW, _BAR = 560, 42, 58, 90
_WIDEST_LANE, _ALL_LANES = 12, 150
_LONGEST_TEXT = 46


@dataclass(frozen=True)
class Node:
    """A program, or else something that the host writes or reads."""

    title: str
    reads: tuple[Range, ...] = ()
    writes: tuple[Range, ...] = ()
    program: int | None = None


def nodes_of(model: CompiledModel) -> list[Node]:
    inputs = [Node(f"In: {name}", writes=(place,)) for name, place in model.manifest.ports(Space.INPUTS)]
    outputs = [Node(f"Out: {name}", reads=(place,)) for name, place in model.manifest.ports(Space.OUTPUTS)]
    programs = [Node(kinds_of(p.info.source_ops), p.info.reads, p.info.writes, n) for n, p in enumerate(model.programs)]
    return inputs + programs + outputs


def edges_of(model: CompiledModel, nodes: list[Node]) -> dict[int, list[int]]:
    """For each node, the later ones that read what it wrote."""
    born = [allocations for _, allocations, _ in model.lives()]
    writers = ByteMap[frozenset[int]](frozenset())  # Several programs may each write some columns of one range.
    readers = defaultdict(list)
    for index, node in enumerate(nodes):
        for allocation in () if node.program is None else born[node.program]:
            writers[allocation.range] = frozenset()
        for writer in {writer for place in node.reads for run in writers[place] for writer in run}:
            readers[writer].append(index)
        for place in node.writes:
            writers[place] = frozenset([index]).union(*writers[place])
    return dict(sorted(readers.items()))


def draw_graph(model: CompiledModel) -> Markup:
    nodes = nodes_of(model)
    edges = edges_of(model, nodes)
    lanes = _lanes(edges)
    pitch = min(_WIDEST_LANE, _ALL_LANES / (count := max(lanes.values(), default=0) + 1))
    left = 14 + pitch * count
    lines = []
    for writer, readers in edges.items():
        steps = [f"M{left + 30:g} {writer * _ROW + _BOX}v{_ROW - _BOX}"] * (writer + 1 in readers)
        for reader in readers:
            if reader > writer + 1:
                x, start, end = left - 14 - pitch * lanes[writer], writer * _ROW + _BOX - 12, reader * _ROW + 12
                steps.append(f"M{left:g} {start}H{x + 5:g}q-5 0 -5 5V{end - 5}q0 5 5 5H{left:g}")
        lines += [tag("path", d=step, class_=f"edge p{nodes[writer].program}") for step in steps]
    arrow = tag(
        "marker",
        tag("path", d="M0 0L6 3L0 6z"),
        id="arrow",
        markerWidth=6,
        markerHeight=6,
        refX=6,
        refY=3,
        orient="auto",
        markerUnits="userSpaceOnUse",
    )
    boxes = (tag("g", box, transform=f"translate({left:g} {n * _ROW})") for n, box in enumerate(_boxes(model, nodes)))
    return tag(
        "svg",
        arrow,
        *lines,
        *boxes,
        viewBox=f"0 -1 {left + _WIDTH + 2:g} {len(nodes) * _ROW}",
        class_="graph",
        width=left + _WIDTH + 2,
    )


def _lanes(edges: dict[int, list[int]]) -> dict[int, int]:
    """For each node whose result skips others, the nearest lane that is free down to its last reader."""
    lanes: dict[int, int] = {}
    taken: list[tuple[int, int]] = []
    free: list[int] = []
    for writer, readers in edges.items():
        if readers[-1] > writer + 1:
            while taken and taken[0][0] <= writer:
                heappush(free, heappop(taken)[1])
            lanes[writer] = heappop(free) if free else len(taken)
            heappush(taken, (readers[-1], lanes[writer]))
    return lanes


def _boxes(model: CompiledModel, nodes: list[Node]) -> Iterator[Markup]:
    most_flops = max((program.info.flops for program in model.programs), default=0)
    most_bytes = max(map(traffic, model.programs), default=0)
    for node in nodes:
        if node.program is None:
            outline = tag("rect", width=_WIDTH, height=_BOX, rx=_BOX / 2)
            yield tag(
                "g", tag("title", node.title), outline, tag("text", _short(node.title), x=20, y=26), class_="port"
            )
            continue
        program = model.programs[node.program]
        flops, moved = program.info.flops, traffic(program)
        yield tag(
            "a",
            tag("title", node.title),
            tag("rect", width=_WIDTH, height=_BOX, rx=6),
            tag("text", _short(f"{node.program}  {node.title}"), x=10, y=17, class_="kinds"),
            tag("text", _short(last_name(program.info.source_ops)), x=10, y=34),
            *_bar(8, flops / (most_flops or 1), human_count(flops), "flops"),
            *_bar(25, moved / (most_bytes or 1), human_bytes(moved), "bytes"),
            href=f"#p{node.program}",
            class_=f"node p{node.program}",
        )


def _bar(y: int, share: float, label: str, kind: str) -> tuple[Markup, Markup]:
    x = _WIDTH - _BAR - 10
    bar = tag("rect", x=x, y=y, width=max(_BAR * share, 1.0), height=9, class_=kind)
    return bar, tag("text", label, x=x - 6, y=y + 9, text_anchor="end")


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
