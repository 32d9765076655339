"""Tables on stdout, in which every cell is plain text. Rich's own take about a millisecond a row."""

import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Sequence

import click
from rich.cells import cell_len, set_cell_size

from gpuc.cli.terminal import printable

_GAP = "  "
_NARROWEST = 16
"""With less room than this, the terminal wraps the last column itself."""


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = (), cut: bool = False
) -> None:
    """`right` names the columns of numbers. If the headers are all empty, they take no line.

    A terminal wraps the last column, or with `cut` shortens it. In a pipe a row stays whole on one line, for grep.
    """
    cells = [list(headers)] * any(headers) + [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    indent = sum(widths[:-1]) + len(_GAP) * (len(widths) - 1)
    room = shutil.get_terminal_size().columns - indent if sys.stdout.isatty() else 0
    lines = []
    for row in cells:
        if room >= _NARROWEST and cell_len(last := row[-1]) > room:
            row[-1] = (
                set_cell_size(last, room - 3) + "..." if cut else f"\n{' ' * indent}".join(textwrap.wrap(last, room))
            )
        gaps = [" " * (width - cell_len(cell)) for width, cell in zip(widths, row, strict=True)]
        aligned = (
            gap + cell if name in right else cell + gap for name, cell, gap in zip(headers, row, gaps, strict=True)
        )
        lines.append(_GAP.join(aligned).rstrip())
    if any(headers):
        lines[0] = click.style(lines[0], bold=True)
    click.echo("\n".join(lines))
