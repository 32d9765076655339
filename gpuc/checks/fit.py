"""Whether an artifact fits a device and its budgets, and how it differs from an earlier one."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from gpuc.artifact import CompiledModel, Tensor
from gpuc.artifact.files import StrPath
from gpuc.checks.records import Check
from gpuc.units import human_bytes

_MEASURES: dict[str, tuple[Callable[[CompiledModel], int], Callable[[int], str]]] = {
    "size": (lambda model: model.size, human_bytes),
    "memory": (lambda model: model.gpu_memory, human_bytes),
    "dispatches": (lambda model: len(model.programs), "{:,}".format),
}
"""What a budget can bound: how to take each, and how to show it."""


def check_target(target: StrPath, device: str | None, model: CompiledModel) -> list[Check]:
    from gpuc.targets import find_limits  # The other checks need nothing of the compiler.

    name, limits = find_limits(target, device)
    lacks = model.manifest.requires.beyond(limits)
    refusal = f"needs more than {name} offers ({'; '.join(lacks)}). Compile it with this --target"
    return [Check("target", not lacks, refusal if lacks else f"fits {name}", {"target": name, "lacks": lacks})]


def check_budget(measure: str, budget: int, model: CompiledModel) -> list[Check]:
    take, show = _MEASURES[measure]
    value = take(model)
    detail = f"{show(value)} of {show(budget)}" + (f", which is {show(value - budget)} over" if value > budget else "")
    return [Check(measure, value <= budget, detail, {"value": value, "budget": budget})]


def check_baseline(old: CompiledModel, model: CompiledModel) -> list[Check]:
    moved = [*_port_changes("input", old.inputs, model.inputs), *_port_changes("output", old.outputs, model.outputs)]
    if bool(old.manifest.states) != bool(model.manifest.states):
        moved.append(f"it {'now' if model.manifest.states else 'no longer'} keeps state between runs")
    changes, figures = [], {}
    for (name, before), after in zip(_figures(old).items(), _figures(model).values(), strict=True):
        figures[name] = {"old": before, "new": after}
        if before != after:
            show = _MEASURES[name][1] if name in _MEASURES else str
            share = f" ({after / before - 1:+.1%})" if name in _MEASURES and before else ""
            changes.append(f"{name} {show(before)} -> {show(after)}{share}")
    return [
        Check("signature", not moved, "; ".join(moved) or "as in the baseline", {"changes": moved}),
        Check("changes", True, "; ".join(changes) or "none in size, memory, dispatches or requirements", figures),
    ]


def _figures(model: CompiledModel) -> dict[str, Any]:
    requires = model.manifest.requires
    measures = {name: take(model) for name, (take, _) in _MEASURES.items()}
    return {**measures, **requires.numbers, "extensions": list(requires.extensions)}


def _port_changes(role: str, old: Sequence[Tensor], new: Sequence[Tensor]) -> Iterator[str]:
    for position, (before, after) in enumerate(zip_longest(old, new)):
        if before is None or after is None:
            yield f"{role} {before or after} is {'gone' if before else 'new'}"
        elif str(before) != str(after):
            yield f"{role} {position} was {before}, and is {after}"
        elif before.quantization != after.quantization:
            yield f"{role} {after.name!r} has another scale or zero point"
