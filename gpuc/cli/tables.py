"""Tables on stdout, in which every cell is plain text."""

import sys
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gpuc.cli.terminal import printable

_UNWRAPPED = 10_000


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()) -> None:
    """`right` names the columns of numbers. If the headers are all empty, they take no line."""
    columns = [Column(header, justify="right" if header in right else "left", overflow="fold") for header in headers]
    table = Table(*columns, box=None, pad_edge=False, show_header=any(headers), header_style="bold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    # In a pipe a row stays on one line, for grep.
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))
