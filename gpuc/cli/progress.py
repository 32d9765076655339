"""Shows on a terminal that long work goes on. A pipe never sees it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpuc.cli.terminal import printable


@contextmanager
def progress(label: str, animated: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (done, total). Work that is being timed is not `animated`, since that takes a thread."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[count]}")
    console = Console(stderr=True)
    with Progress(
        *columns, TimeElapsedColumn(), console=console, auto_refresh=animated, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(printable(label), total=None, count="")
        bar.refresh()
        yield lambda done, total: bar.update(
            task, completed=done, total=total, count=f"{done:,}/{total:,}", refresh=not animated
        )
