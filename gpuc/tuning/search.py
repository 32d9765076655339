"""What the tuner tries, in what order, and what it remembers."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from itertools import islice
from time import perf_counter

import numpy as np

from gpuc.artifact import CompiledModelOptions, Origin
from gpuc.compiler.assembly import Plan, TooManyBlocks, assemble
from gpuc.compiler.pipeline import compile_prepared, prepare
from gpuc.compiler.stages import form_stages
from gpuc.ir import Graph
from gpuc.kernels.schedule import Kernel, Launch, Schedule, Tile
from gpuc.kernels.search import draw_schedules
from gpuc.kernels.target import Target
from gpuc.runtime import describe_device
from gpuc.store import Store, own_code
from gpuc.tuning.trials import Bench, Kind, kinds_in

_ROUNDS = 3
_RIVALS = 5
"""For each kind of kernel in a round, on average."""
_ROUND_SECONDS = 7.0
"""For linking a round's shaders. Where that is slow, there are fewer rivals."""
_SECONDS = 35.0
"""After which no round starts."""
_MAX_BYTES = 16 << 20

Progress = Callable[[int, int], None]
_Outcome = tuple[int, dict[Kind, Schedule]]
"""The number of a variant, and the schedules that replace its own."""


def compile_tuned(
    graph: Graph, target: Target, options: CompiledModelOptions, origin: Origin, device: str | None, progress: Progress
) -> bytes:
    graph, found = prepare(graph, target, options.precision), describe_device(device)
    variants = _variants(target)

    def plan_for(variant: Target) -> Plan:
        return compile_prepared(graph, variant, options, origin)[0]

    # The listing shows how the stages are wired, and their fingerprints add the literals that it leaves out.
    stages = [stage.fingerprint for stage in form_stages(graph.results)]
    key = repr((found.vendor, found.renderer, found.version, target, options, str(graph), stages, own_code()))
    store = Store("tuning", _MAX_BYTES)
    if entry := store.get(key):
        number, schedules = _decode(bytes(entry))
        plan = plan_for(variants[number])
    else:
        plans = list(map(plan_for, variants))
        number, schedules = _search(plans, Bench(options, device), progress) if stages else (0, {})
        plan = plans[number]
        store.put(key, _encode(number, schedules))
    return assemble(_with_schedules(plan, schedules), options, origin).data


def _encode(number: int, schedules: Mapping[Kind, Schedule]) -> bytes:
    return json.dumps([number, [(kind, astuple(each)) for kind, each in schedules.items()]]).encode()


def _decode(entry: bytes) -> _Outcome:
    number, pairs = json.loads(entry)
    return number, {
        tuple(kind): Schedule(threads, rows, column_groups, tuple(Tile(*tile) for tile in tiles))
        for kind, (threads, rows, column_groups, tiles) in pairs
    }


def _variants(target: Target) -> list[Target]:
    """Targets that lead to other dispatches: the given one, and then those for relays, or for other cuts of chains."""
    if target.relays:
        return [replace(target, relay_threads=threads) for threads in ((), (512, 1024), (512,))]
    return [replace(target, dispatch=target.dispatch * factor) for factor in (1, 0.4, 2)]


def _search(variants: list[Plan], bench: Bench, progress: Progress) -> _Outcome:
    deadline, steps = perf_counter() + _SECONDS, _ROUNDS + 2
    progress(0, steps)
    outlines = list(map(_outline, variants))
    distinct = [n for n, outline in enumerate(outlines) if outline not in outlines[:n]]
    number = distinct[bench.fastest([variants[n] for n in distinct])]
    plan = variants[number]
    schedules: dict[Kind, Schedule] = {}
    draws = {kind: _unseen(kernel, kind, plan.target) for kernel, kind in kinds_in(plan).items()}
    shares = dict.fromkeys(draws, 1.0)
    for done in range(1, _ROUNDS + 1):
        progress(done, steps)
        if perf_counter() < deadline:
            rivals = {kind: list(islice(draws[kind], n)) for kind, n in _share_out(shares, bench.load_seconds).items()}
            with suppress(TooManyBlocks):
                winners, shares = bench.best_schedules(_with_schedules(plan, schedules), rivals)
                schedules |= winners
    progress(steps - 1, steps)
    # Kernels that win alone can lose together, and only now is the whole answer seen.
    if schedules and not bench.fastest([plan, _with_schedules(plan, schedules)]):
        schedules = {}
    progress(steps, steps)
    return number, schedules


def _share_out(shares: Mapping[Kind, float], load_seconds: float) -> dict[Kind, int]:
    """How many rivals each kind gets, in proportion to its share of the time."""
    count = np.clip(_ROUND_SECONDS / load_seconds - len(shares), len(shares), _RIVALS * len(shares))
    total = sum(shares.values()) or 1
    return {kind: min(round(count * share / total), 4 * _RIVALS) for kind, share in shares.items()}


def _outline(plan: Plan) -> object:
    return tuple(
        (len(each.levels), *((k.chain.fingerprint, k.schedule) for k in each.kernels)) for each in plan.launches
    )


def _unseen(kernel: Kernel, kind: Kind, target: Target) -> Iterator[Schedule]:
    """Likely schedules other than the kernel's own, each once."""
    _, threads, relayed = kind
    way, seen = target.as_relay(threads) if relayed else replace(target, threads=threads), {kernel.schedule}
    for schedule in islice(draw_schedules(kernel.chain, way, np.random.default_rng(0)), 200):
        if schedule not in seen:
            seen.add(schedule)
            yield schedule


def _with_schedules(plan: Plan, schedules: Mapping[Kind, Schedule]) -> Plan:
    kinds = kinds_in(plan)

    def rescheduled(level: tuple[Kernel, ...]) -> tuple[Kernel, ...]:
        return tuple(Kernel(kernel.chain, schedules.get(kinds[kernel], kernel.schedule)) for kernel in level)

    return replace(plan, launches=[Launch(tuple(map(rescheduled, launch.levels))) for launch in plan.launches])
