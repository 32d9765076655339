"""From a plan to an artifact's bytes: placement, shaders, and the records that describe them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np

from gpuc import artifact
from gpuc.artifact import CompiledModelOptions, Limits, Origin, Range, SerializedCompiledModelBuilder, Space
from gpuc.artifact.hazards import Hazards
from gpuc.artifact.records import MAX_MEMORY
from gpuc.compiler.counters import STALLED, add_counters
from gpuc.compiler.landmarks import Landmarks
from gpuc.compiler.memory import aligned, lay_out, lifetimes_in, plan_arena
from gpuc.errors import ModelError, UnsupportedError
from gpuc.ir import Graph, Port, Tensor
from gpuc.kernels.allocation import Lifetime
from gpuc.kernels.bindings import Dispatch, Placement, bind
from gpuc.kernels.chain import columns_of, rows_of
from gpuc.kernels.formats import Formats, input_type, pack_constant, word_type
from gpuc.kernels.generator import Body
from gpuc.kernels.merging import Counters, merge
from gpuc.kernels.schedule import Launch
from gpuc.kernels.target import Target


@dataclass(frozen=True)
class Plan:
    graph: Graph
    launches: Sequence[Launch]
    formats: Formats
    target: Target


@dataclass(frozen=True)
class Assembly:
    data: bytes
    programs: Sequence[range]
    """The numbers of each launch's programs."""
    ranges: Mapping[Tensor | int, Range]
    """Where each tensor lies, and each of the graph's results by its number."""


class TooManyBlocks(UnsupportedError):
    """Only placement shows this, and less fusion is usually the cure."""

    def __init__(self, launches: Sequence[Launch], limits: Limits) -> None:
        super().__init__(
            f"{', '.join(map(repr, launches[0].origin)) or 'The model'} needs more at once than "
            f"{limits.storage_blocks} storage blocks of {limits.storage_block_bytes:,} bytes hold. "
            "Use smaller inputs, or a --target with larger limits."
        )
        self.launches = launches


def assemble(plan: Plan, options: CompiledModelOptions, origin: Origin) -> Assembly:
    graph = plan.graph
    launches, counters = add_counters(plan.launches, guard=len(graph.results))
    limits, formats, builder = plan.target.limits, plan.formats, SerializedCompiledModelBuilder()
    fed = graph.placeholders
    inputs, inputs_size = lay_out(Space.INPUTS, (x.size * input_type(x.dtype).itemsize for x in fed))
    outputs, outputs_size = lay_out(Space.OUTPUTS, [x.size * 4 for x in graph.results] + [16] * bool(counters))
    lifetimes = lifetimes_in([[kernel.chain for kernel in launch.kernels] for launch in launches], formats)
    for tensor in {each.tensor for each in counters.values()}:
        lifetimes[tensor] = Lifetime(aligned(formats.bytes_of(tensor)), 0, len(launches) - 1)
    arena, arena_size = plan_arena(lifetimes)
    if (memory := arena_size + inputs_size + outputs_size) > MAX_MEMORY - (2 << 30):  # Constants take up to 2 GiB.
        raise ModelError(
            f"The model would take {memory / 2**30:,.0f} GiB of GPU memory beside its weights, "
            f"and the limit is {MAX_MEMORY >> 30} GiB with them. Use smaller shapes."
        )
    bodies = {launch: merge(launch, plan.target, arena, formats, counters.get(launch)) for launch in launches}

    ranges: dict[Tensor | int, Range] = {}
    ranges.update([*zip(fed, inputs, strict=True), *enumerate(outputs), *arena.items()])
    for key in (accessor.key for body in bodies.values() for accessor in body.accessors):
        if isinstance(key, Tensor) and key not in ranges:
            ranges[key] = builder.add_constant(pack_constant(key, formats[key]))
    sizes = {Space.ARENA: arena_size, Space.INPUTS: inputs_size, Space.OUTPUTS: outputs_size}
    if options.dynamic_batch and max(sizes.values()) > limits.storage_block_bytes:
        raise UnsupportedError("One sample's tensors exceed a storage block. Compile without --dynamic-batch.")
    placement = Placement(ranges, sizes | {Space.CONSTANTS: builder.constants_size}, options.dynamic_batch)

    dispatches = _bind_all(bodies, placement, plan.target)
    _add_programs(builder, dispatches, plan.target)
    manifest = replace(
        _describe_ports(graph, inputs, outputs),
        arena_size=arena_size,
        inputs_size=inputs_size,
        outputs_size=outputs_size,
        allocations=tuple(_allocations(plan, dispatches, arena, counters)),
        requires=_requirements(dispatches, bodies.values(), plan.target.relays_require if counters else ()),
        origin=origin,
    )
    counts = Counter(launch for launch, _ in dispatches).values()
    programs = [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]
    return Assembly(builder.finalize(options, manifest), programs, ranges)


_Dispatches = Sequence[tuple[Launch, Dispatch]]


def _bind_all(bodies: Mapping[Launch, Body], placement: Placement, target: Target) -> _Dispatches:
    """Offsets are uniforms in the launches that can then share a shader, and literals in the rest."""

    def bound(launch: Launch, uniforms: bool) -> list[Dispatch]:
        return bind(bodies[launch], _bursts(launch, target), placement, target.limits, uniforms)

    general = {launch: bound(launch, uniforms=True) for launch in bodies}
    if unbound := [launch for launch in bodies if not general[launch]]:
        raise TooManyBlocks(unbound, target.limits)
    users = Counter((dispatch.source, launch.threads) for launch in bodies for dispatch in general[launch])
    shares = {launch: any(users[each.source, launch.threads] > 1 for each in general[launch]) for launch in bodies}
    return [
        (launch, each) for launch in bodies for each in (general[launch] if shares[launch] else bound(launch, False))
    ]


def _bursts(launch: Launch, target: Target) -> list[range]:
    """The launch's workgroups, in the fewest even parts that are each short enough for one dispatch."""
    if launch.is_relay:
        return [range(min(launch.groups, target.cores))]
    if launch.labour <= target.burst:
        return [range(launch.groups)]
    most = max(int(launch.groups * target.burst / launch.labour), 1)
    # Parts that end with their rows write ranges that lie apart, and so need no barrier between them.
    sharers = launch.kernels[0].schedule.column_groups
    unit = sharers if sharers <= most and len(launch.kernels) == 1 else 1
    units = launch.groups // unit
    count = -(-units // (most // unit))
    return [range(*ends) for ends in pairwise(units * n // count * unit for n in range(count + 1))]


def _add_programs(builder: SerializedCompiledModelBuilder, dispatches: _Dispatches, target: Target) -> None:
    hazards = Hazards()
    for n, (launch, dispatch) in enumerate(dispatches):
        barrier = hazards.need_barrier(dispatch.reads, dispatch.writes) or n == 0
        share = 1 if launch.is_relay else Fraction(dispatch.groups, launch.groups)
        flops = int(sum(stage.flops for stage in launch.stages) * share)
        burst = launch.labour * share / target.burst
        builder.add_program(
            dispatch.parameters,
            dispatch.objects,
            (launch.threads, 1, 1),
            (dispatch.groups, 1, 1),
            builder.add_shader(dispatch.source),
            artifact.ProgramInfo(dispatch.reads, dispatch.writes, barrier, launch.origin, flops, burst),
        )


def _allocations(
    plan: Plan, dispatches: _Dispatches, arena: Mapping[Tensor, Range], counters: Mapping[Launch, Counters]
) -> Iterator[artifact.Allocation]:
    programs = defaultdict(list)
    for n, (launch, _) in enumerate(dispatches):
        used = [x for stage in launch.stages for x in (*stage.members, *stage.reads)]
        for x in [*used, counters[launch].tensor] if launch in counters else used:
            programs[x].append(n)
    landmarks = Landmarks(plan.graph.landmarks)
    for x, at in arena.items():
        matrix = rows_of(x), columns_of(x), plan.formats[x].name
        yield artifact.Allocation(at.offset, at.size, programs[x][0], programs[x][-1], *matrix, *landmarks.find(x))


def _describe_ports(graph: Graph, inputs: Sequence[Range], outputs: Sequence[Range]) -> artifact.Manifest:
    """The ranges are in the order of the graph's inputs and then its states, and in the order of its results."""
    ins, outs = iter(inputs), iter(outputs)

    def described(port: Port, storage: Callable[[np.dtype], np.dtype], at: Range) -> artifact.Tensor:
        x = port.tensor
        return artifact.Tensor(port.name, x.shape, x.dtype.name, storage(x.dtype).name, at.offset, port.quantization)

    return artifact.Manifest(
        inputs=tuple(described(port, input_type, next(ins)) for port in graph.inputs),
        outputs=tuple(described(port, word_type, next(outs)) for port in graph.outputs),
        guards=tuple(artifact.Guard(next(outs).offset, guard.name) for guard in graph.guards)
        + tuple(artifact.Guard(spare.offset, STALLED) for spare in outputs[len(graph.results) :]),
        states=tuple(
            artifact.State(next(ins).offset, next(outs).offset, state.update.size * 4) for state in graph.states
        ),
    )


def _requirements(dispatches: _Dispatches, bodies: Iterable[Body], extensions: Iterable[str]) -> Limits:
    threads = max((launch.threads for launch, _ in dispatches), default=1)
    blocks = [block for _, dispatch in dispatches for block in dispatch.objects]
    return Limits(
        workgroup_invocations=threads,
        workgroup_size=(threads, 1, 1),
        workgroup_count=(max((dispatch.groups for _, dispatch in dispatches), default=1), 1, 1),
        shared_bytes=max((body.shared_quads for body in bodies), default=0) * 16,
        storage_blocks=max((block.binding + 1 for block in blocks if not block.texture), default=0),
        storage_block_bytes=max((block.range.size for block in blocks), default=0),
        extensions=tuple(
            sorted({name for _, dispatch in dispatches for name in dispatch.extensions}.union(extensions))
        ),
    )
