"""Times one model through each way in which an application can run it, and prints a Markdown table."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from time import perf_counter

import click
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import gpuc
from benchmarks.cases import SUITE, Job, prepare
from gpuc.litert import Delegate
from tests.harness import assert_close
from tests.runtime import application

_MODELS = Path(__file__).parents[1] / "build/benchmarks"
_ROUNDS, _TURN_SECONDS = 15, 0.1
_FRAME = 1280, 720

Stream = Callable[[int], list[np.ndarray] | None]
"""Does so many frames, waits for the last, and gives its outputs."""


def _ways(job: Job, tune: bool, copies: int) -> Iterator[tuple[str, Stream, Callable]]:
    """Each with its name, and the context manager that it is timed within."""
    model, ((name, image),) = gpuc.compile(job.path, target="host", tune=tune), job.feeds.items()
    session, images = gpuc.Session(model), cycle([image.copy() for _ in range(copies)])

    def run(frames: int) -> list[np.ndarray]:
        for _ in range(frames):
            outputs = session.run({name: next(images)})
        return list(outputs.values())

    def submit(frames: int) -> list[np.ndarray]:
        futures: deque = deque()
        for _ in range(frames):
            futures.append(session.submit({name: next(images)}))
            if len(futures) > 2:
                futures.popleft().result()
        return list([future.result() for future in futures][-1].values())

    yield "`run`", run, nullcontext
    yield "`submit`, two frames ahead", submit, nullcontext
    yield "`run`, while the application's context is current", run, application.own_context

    interpreter = Interpreter(
        str(job.path), experimental_delegates=[Delegate(job.path, inference_preference=int(tune))]
    )
    interpreter.allocate_tensors()
    fed, returned = interpreter.get_input_details()[0]["index"], [d["index"] for d in interpreter.get_output_details()]

    def delegated(frames: int, copying: bool = True) -> list[np.ndarray]:
        for _ in range(frames):
            if copying:
                interpreter.set_tensor(fed, next(images))
            interpreter.invoke()
            outputs = [interpreter.get_tensor(index) for index in returned]
        return outputs

    yield "The delegate, with `set_tensor` and `get_tensor`", delegated, nullcontext
    yield "The delegate, with the frame already in its tensor", partial(delegated, copying=False), nullcontext

    bound = gpuc.Session(model)
    results = [gpuc.Buffer(bound.context, tensor.stored_size) for tensor in model.outputs]
    for tensor, result in zip(model.outputs, results, strict=True):
        bound.bind(tensor.name, result)

    def enqueue(frames: int) -> list[np.ndarray]:
        for _ in range(frames):
            fence = bound.enqueue()
        fence.wait()
        return [
            result.read().view(np.float32).reshape(t.shape) for t, result in zip(model.outputs, results, strict=True)
        ]

    @contextmanager
    def fed_from(source: gpuc.Buffer | gpuc.Texture, **affine: float) -> Iterator[None]:
        bound.bind(name, source, **affine)
        yield

    buffer, frame = gpuc.Buffer(bound.context, image), gpuc.Texture(bound.context, *_FRAME)
    yield "`enqueue`, from buffer to buffer", enqueue, lambda: fed_from(buffer)
    yield "`enqueue`, from a 1280x720 texture", lambda n: enqueue(n) and None, lambda: fed_from(frame, scale=1 / 255)


def _seconds_a_frame(stream: Stream, frames: int) -> float:
    start = perf_counter()
    stream(frames)
    return (perf_counter() - start) / frames


@click.command(help=__doc__)
@click.argument("model", type=click.Choice(list(SUITE)), default="mobilenet_v2")
@click.option("--tune", is_flag=True)
@click.option("--frames", "copies", default=1, help="Arrays to take in turn. A single one stays in the CPU's cache.")
@click.option("--models-dir", type=Path, default=_MODELS)
def main(model: str, tune: bool, copies: int, models_dir: Path) -> None:
    job = prepare(SUITE[model], models_dir)
    ways = list(_ways(job, tune, copies))
    frames = max(int(_TURN_SECONDS / min(_seconds_a_frame(ways[0][1], 5) for _ in range(3))), 5)
    times: dict[str, list[float]] = {name: [] for name, _, _ in ways}
    for _ in range(_ROUNDS):  # In turns, so that a change of clock speed meets them all.
        for name, stream, within in ways:
            with within():
                if outputs := stream(3):
                    assert_close(dict(enumerate(outputs)), dict(enumerate(job.expected)), 2e-3)
                times[name].append(_seconds_a_frame(stream, frames))
    print(
        f"{model} on {gpuc.open_context().device.renderer}\n\n| Through | ms a frame | Against `run` |\n|---|--:|--:|"
    )
    for name, each in times.items():
        print(f"| {name} | {1e3 * median(each):.3f} | {median(np.divide(each, times['`run`'])):.2f} |")


if __name__ == "__main__":
    main()
