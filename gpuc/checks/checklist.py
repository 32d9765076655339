"""Which checks run, in what order, and what becomes of one that cannot."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from gpuc.artifact import FORMAT_VERSION, CompiledModel, file_sha256, load, map_file
from gpuc.artifact.envelope import Bytes
from gpuc.artifact.files import StrPath, external_file
from gpuc.artifact.reader import open_root
from gpuc.checks.fit import check_baseline, check_budget, check_target
from gpuc.checks.records import Check, unless
from gpuc.checks.soundness import SOUNDNESS, check_soundness
from gpuc.errors import GpucError
from gpuc.mistakes import explain_download

Feeds = Mapping[str, np.ndarray]
Inputs = Feeds | Iterable[Feeds]
_Step = tuple[Sequence[str], Callable[[CompiledModel], list[Check]]]
"""The names of some checks, and the function that makes them."""

_RUNNING = "layers", "outputs"


def check(
    artifact: StrPath | Bytes | CompiledModel,
    *,
    target: StrPath | None = None,
    max_size: int | None = None,
    max_memory: int | None = None,
    max_dispatches: int | None = None,
    baseline: StrPath | Bytes | None = None,
    source: StrPath | None = None,
    inputs: Inputs | Callable[[CompiledModel], Inputs] | None = None,
    tolerance: float | None = None,
    device: str | None = None,
) -> list[Check]:
    """The outcome of each check that these options ask for. One that cannot run has failed, and raises nothing.

    Only `source`, and the target `host`, need a GL driver. `inputs` are the feeds of one run or of several, or a
    function that makes those from the loaded model.
    """
    if tolerance is not None and not 0 <= tolerance < 1:
        raise GpucError(f"a tolerance is a share from 0 to less than 1, not {tolerance}")
    steps: list[_Step] = [(list(SOUNDNESS), check_soundness)]
    if target is not None:
        steps.append((["target"], partial(check_target, target, device)))
    budgets = {"size": max_size, "memory": max_memory, "dispatches": max_dispatches}
    steps += [([name], partial(check_budget, name, most)) for name, most in budgets.items() if most is not None]
    if baseline is not None:
        steps.append((["signature", "changes"], lambda model: check_baseline(load(baseline), model)))
    if source is not None:
        steps.append((["source"], partial(_check_origin, Path(source))))
        steps.append((_RUNNING, partial(_check_agreement, Path(source), inputs, tolerance, device)))
    elif inputs is not None or tolerance is not None:
        raise GpucError("inputs and tolerance are for the comparison with a source. Name one")

    model, checks = _open(artifact)
    for names, make in steps:
        # Shaders that overrun their buffers can hang a GPU, and another model's would only mislead.
        blocking = ["format", "bounds", *([*SOUNDNESS, "source"] if names is _RUNNING else [])]
        try:
            if failed := next((each.name for each in checks if each.name in blocking and not each.passed), None):
                raise GpucError(f"the {failed} check failed")
            assert model
            checks += make(model)
        except GpucError as error:
            checks += [Check(name, False, f"not run: {error}") for name in names]
    return checks


def _open(artifact: StrPath | Bytes | CompiledModel) -> tuple[CompiledModel | None, list[Check]]:
    intact = Check("format", True, f"version {FORMAT_VERSION}, with the right checksum")
    bounded = Check("bounds", True, "every index, offset and size")
    if isinstance(artifact, CompiledModel):  # Making it checked both.
        return artifact, [intact, bounded]
    try:
        open_root(data := artifact if isinstance(artifact, Bytes) else map_file(artifact))
    except GpucError as error:
        return None, [Check("format", False, str(error)), Check("bounds", False, "not run: the format check failed")]
    try:
        return CompiledModel(data), [intact, bounded]
    except GpucError as error:
        return None, [intact, Check("bounds", False, str(error))]


def _check_origin(source: Path, model: CompiledModel) -> list[Check]:
    origin = model.manifest.origin
    weights = ((external_file(source, name), sha256) for name, sha256 in origin.external_files)
    files = chain([(source, origin.sha256)], weights)
    return [unless("source", _changed(files), f"built from {source}, SHA-256 {origin.sha256[:16]}")]


def _changed(files: Iterable[tuple[Path, str]]) -> Iterator[str]:
    for path, recorded in files:
        if (found := file_sha256(path)) != recorded:
            remedy = explain_download(map_file(path)) or "compile it again"
            yield f"not built from {path}, whose SHA-256 is {found[:16]} and not {recorded[:16]}: {remedy}"


def _check_agreement(
    source: Path,
    inputs: Inputs | Callable[[CompiledModel], Inputs] | None,
    tolerance: float | None,
    device: str | None,
    model: CompiledModel,
) -> list[Check]:
    from gpuc.checks.agreement import check_agreement  # Nothing else needs the front ends or a GL library.

    given = inputs(model) if callable(inputs) else inputs
    return check_agreement(model, source, [given] if isinstance(given, Mapping) else given, tolerance, device)
