"""Takes a series of inputs through a model. Other threads decode and encode files while the GPU works."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

import click

from gpuc.artifact import CompiledModel
from gpuc.cli.inputs.files import read_inputs
from gpuc.cli.inputs.series import Run
from gpuc.cli.outputs.printing import Classes, Row, print_rows, summarise, top_classes
from gpuc.cli.outputs.saving import Destination, Outputs, join
from gpuc.cli.pixels import Scaling
from gpuc.cli.progress import progress
from gpuc.cli.terminal import notice, printable
from gpuc.errors import InputError
from gpuc.runtime import Session
from gpuc.units import count

_THREADS = min(os.cpu_count() or 1, 8)

T = TypeVar("T")
_Result = tuple[Run, Outputs, tuple[int, int] | None]
"""With the size of the run's image."""


@dataclass(frozen=True)
class Job:
    model: CompiledModel
    runs: Sequence[Run]
    scaling: Scaling | None
    destinations: Sequence[Destination]
    png_range: Sequence[float] | None
    png_as_input: bool
    classes: Classes
    top: int

    def execute(self, device: str | None) -> None:
        many, whole = len(self.runs) > 1, [each for each in self.destinations if not each.for_each_run]
        kept: list[_Result] = []
        summaries: list[Row] = []
        classes: list[Row] = []
        stretched = 0
        with ThreadPoolExecutor(_THREADS) as pool, progress("Running") as advance:
            saved = _ahead(pool, (partial(self._save_own, result) for result in self._results(pool, device)))
            for done, (result, own_stretched) in enumerate(saved, 1):
                run, outputs, _ = result
                file: Row = {"File": run.path} if many else {}
                if not (self.destinations or (many and self.classes)):
                    summaries += [file | row for row in summarise(outputs)]
                classes += [file | row for row in top_classes(outputs, self.classes, self.top)]
                kept += [result] * bool(whole)
                stretched += own_stretched
                if many:
                    advance(done, len(self.runs))
        if whole:
            run, _, size = kept[0]
            stretched += self._save(whole, (run, join([outputs for _, outputs, _ in kept], self.model.outputs), size))
        self._report(summaries, classes, stretched)

    def _results(self, pool: Executor, device: str | None) -> Iterator[_Result]:
        inputs = _ahead(pool, (partial(read_inputs, run, self.model.inputs, self.scaling) for run in self.runs))
        first = next(inputs)  # A mistake shows before the wait for the shaders.
        if self.png_as_input and not first.image_size:
            raise click.UsageError("--png-as-input takes its size from an image, and no input is one")
        with Session(self.model, device) as session:
            notice(f"running on {session.device.renderer}")
            for run, given in zip(self.runs, chain([first], inputs), strict=True):
                try:
                    results = [session.run(feeds) for feeds in given.feeds]
                except InputError as error:
                    raise InputError(f"{run.path}: " * (len(self.runs) > 1) + str(error)) from error
                yield run, join(results, self.model.outputs), given.image_size

    def _save_own(self, result: _Result) -> tuple[_Result, int]:
        return result, self._save([each for each in self.destinations if each.for_each_run], result)

    def _save(self, destinations: Sequence[Destination], result: _Result) -> int:
        """Returns how many pictures were stretched."""
        run, outputs, size = result
        return sum(
            each.save(run, outputs, self.png_range, size if self.png_as_input else None) for each in destinations
        )

    def _report(self, summaries: Sequence[Row], classes: Sequence[Row], stretched: int) -> None:
        if stretched:
            notice(
                f"values pass 0 to 1, so black and white are the least and the largest in {count(stretched, 'PNG')}. "
                "--png-range LO,HI sets them"
            )
        for each in self.destinations:
            many = each.for_each_run and len(self.runs) > 1
            amount = count(len(self.runs), "file") if many else count(len(each.tensors), "output")
            click.echo(printable(f"{each.pattern if many else each.path(self.runs[0])}: {amount}"))
        if summaries:
            print_rows(summaries)
        if classes:
            print("\n" * bool(summaries or self.destinations), end="")
            print_rows(classes)


def _ahead(pool: Executor, tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The results in order. Unlike Executor.map, it starts only a few tasks early, which bounds the memory."""
    started: deque[Future[T]] = deque()
    for task in tasks:
        started.append(pool.submit(task))
        if len(started) > _THREADS:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()
