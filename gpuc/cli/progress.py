"""A progress bar on stderr, which a pipe never sees."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Gives a function of (done, total), or None off a terminal. The bar shows from its first call to the end."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    # A thread that redraws the bar would disturb the timings that it is reporting on.
    bar = Progress(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
    task = bar.add_task(label)
    with ExitStack() as cleanup:

        def update(done: int, total: int) -> None:
            if not bar.live.is_started:
                cleanup.enter_context(bar)
            bar.update(task, completed=done, total=total, refresh=True)

        yield update
