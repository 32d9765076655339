"""Tables on stdout, in which every cell is plain text."""

import sys
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gpuc.cli.terminal import printable

_UNWRAPPED = 10_000


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = (), cut: str | None = None
) -> None:
    """`right` names the columns of numbers, and `cut` one that a terminal cuts short to keep each row on one line.

    If the headers are all empty, they take no line.
    """
    columns = [Column(header, justify="right" if header in right else "left", overflow="fold") for header in headers]
    for column in columns:
        column.no_wrap = cut is not None and column.header != cut  # Rich narrows only the columns that may wrap.
    table = Table(*columns, box=None, pad_edge=False, show_header=any(headers), header_style="bold")
    for row in rows:
        cells = [Text(printable(str(cell))) for cell in row]
        if cut:
            cells[headers.index(cut)].no_wrap, cells[headers.index(cut)].overflow = True, "ellipsis"
        table.add_row(*cells)
    # In a pipe a row stays on one line, for grep.
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))
