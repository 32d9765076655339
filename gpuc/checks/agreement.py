"""Whether an artifact computes what its source model does in LiteRT or ONNX Runtime."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from gpuc.artifact import CompiledModel, Tensor
from gpuc.checks.layers import Divergence, Layers
from gpuc.checks.outputs import Expectation, Outputs, run_samples
from gpuc.checks.records import Check
from gpuc.checks.samples import LOUD, USUAL, Sample
from gpuc.checks.source import Source
from gpuc.errors import InputError
from gpuc.runtime import describe_device
from gpuc.runtime.feeds import FeedChecker
from gpuc.units import count


def check_agreement(
    model: CompiledModel,
    path: Path,
    feeds: Iterable[Mapping[str, np.ndarray]] | None,
    tolerance: float | None,
    device: str | None,
) -> list[Check]:
    """On these inputs, or else on made-up ones. `tolerance` replaces the outputs' own."""
    renderer, source = describe_device(device).renderer, Source(path, model)
    expected = Expectation(model, source, source.made_up(USUAL) if feeds is None else _given(model, feeds), tolerance)
    for kind in LOUD:
        if feeds is None and expected.inconclusive:
            with suppress(InputError):
                expected = Expectation(model, source, [*expected.samples, *source.made_up([kind])], tolerance)

    layers = Layers(model, source, expected.samples, device, tolerance)
    steered, got = layers.compare(steer=True), run_samples(model, expected.samples, device)
    errors = expected.errors(got)
    passed, detail = _judge_outputs(expected, got, errors, None if isinstance(steered, Divergence) else layers)
    inputs = [sample.kind for sample in expected.samples]
    by_name = {tensor.name: error for tensor, error in errors.items()}
    figures = {"errors": by_name, "reference": source.runtime, "device": renderer, "inputs": inputs}
    how = f"{renderer} against {source.runtime}, on {count(len(inputs), 'input')}"
    return [_judge_layers(steered), Check("outputs", passed, f"{detail} ({how})", figures)]


def _given(model: CompiledModel, runs: Iterable[Mapping[str, np.ndarray]]) -> list[Sample]:
    samples: list[list[np.ndarray]] = []
    for arrays, batch in map(FeedChecker(model.inputs), runs):
        samples += [[x[n : n + 1] for x in arrays] for n in range(batch)] if model.options.dynamic_batch else [arrays]
    if not samples:
        raise InputError("the given batch is empty")
    return [
        Sample(f"sample {n} of " * (len(samples) > 1) + "the given inputs", arrays) for n, arrays in enumerate(samples)
    ]


def _judge_layers(steered: Divergence | list[float]) -> Check:
    if isinstance(steered, Divergence):
        return Check("layers", False, str(steered), asdict(steered))
    worst = max(steered, default=0)
    detail = f"{count(len(steered), 'tensor')} within {worst:.1e}, each computed from the CPU's before it"
    return Check("layers", True, detail, {"tensors": len(steered), "error": worst})


def _judge_outputs(
    expected: Expectation, got: Outputs, errors: Mapping[Tensor, float], agreeing: Layers | None
) -> tuple[bool, str]:
    """`agreeing` is None if a layer is wrong."""
    detail = f"within {max(errors.values(), default=0):.1e}"
    if wrong := [tensor for tensor, error in errors.items() if error > expected.limits[tensor]]:
        detail = f"{wrong[0].name!r} is off by {errors[wrong[0]]:.2g}"
        if not (agreeing and agreeing.ties_explain(wrong, got)):
            detail += f", and the limit is {expected.limits[wrong[0]]:g}"
            drift = agreeing.compare(steer=False) if agreeing else None
            return False, detail + f". Small errors add up: {drift}" * isinstance(drift, Divergence)
        detail += ", but only through near ties that round the other way"
    if expected.inconclusive:
        return False, "inconclusive: the outputs are so near zero that all zeros would pass. Give real inputs with -i"
    silent = ", ".join(repr(tensor.name) for tensor in expected.silent)
    return True, detail + f". Near zero throughout: {silent}" * bool(silent)
