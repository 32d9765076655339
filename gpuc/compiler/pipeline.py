"""From a graph to an artifact's bytes: passes, fusion, placement, shaders, and the records that describe them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuc import artifact, ir
from gpuc.artifact import CompiledModelOptions, Limits, Origin, Range, SerializedCompiledModelBuilder, Space
from gpuc.compiler.chains import form_kernels
from gpuc.compiler.memory import lay_out, plan_arena
from gpuc.compiler.stages import form_stages, fused_in
from gpuc.errors import UnsupportedError
from gpuc.ir import Graph, Tensor
from gpuc.kernels.allocation import Hazards
from gpuc.kernels.bindings import Dispatch, Placement, bind
from gpuc.kernels.generator import generate
from gpuc.kernels.kernel import Kernel
from gpuc.kernels.storage import input_type, pack_constant, word_type
from gpuc.kernels.target import Target
from gpuc.passes import passes_for

_Dispatches = Sequence[tuple[Kernel, Dispatch]]


class _TooManyBlocks(UnsupportedError):
    """Only placement shows this, and less fusion is usually the cure."""

    def __init__(self, kernels: Sequence[Kernel], limits: Limits) -> None:
        super().__init__(
            f"{', '.join(map(repr, kernels[0].chain.origin)) or 'The model'} needs more at once than "
            f"{limits.storage_blocks} storage blocks of {limits.storage_block_bytes:,} bytes hold. "
            "Use smaller inputs, or a --target with larger limits."
        )
        self.kernels = kernels


def compile_graph(graph: Graph, target: Target, options: CompiledModelOptions, origin: Origin) -> bytes:
    for run_pass in passes_for(target.limits):
        graph = run_pass(graph)
    apart: set[Tensor] = set()
    while True:
        kernels = form_kernels(form_stages(graph.results, apart), target, apart)
        try:
            return assemble(graph, kernels, target.limits, options, origin)
        except _TooManyBlocks as error:
            fused = {x for kernel in error.kernels for stage in kernel.chain.stages for x in fused_in(stage)}
            # A result's copy is made anew each time, and is no sign of progress.
            if fused.intersection(ir.ancestors(graph.results)) <= apart:
                raise
            apart |= fused


def assemble(
    graph: Graph, kernels: Sequence[Kernel], limits: Limits, options: CompiledModelOptions, origin: Origin
) -> bytes:
    builder = SerializedCompiledModelBuilder()
    fed = [port.tensor for port in graph.inputs] + [state.placeholder for state in graph.states]
    inputs, inputs_size = lay_out(Space.INPUTS, (x.size * input_type(x.dtype).itemsize for x in fed))
    outputs, outputs_size = lay_out(Space.OUTPUTS, (x.size * 4 for x in graph.results))
    arena, arena_size = plan_arena(kernels)
    bodies = [generate(kernel, arena) for kernel in kernels]

    ranges: dict[Tensor | int, Range] = {}
    ranges.update([*zip(fed, inputs, strict=True), *enumerate(outputs), *arena.items()])
    for accessor in (accessor for body in bodies for accessor in body.accessors):
        if isinstance(accessor.key, Tensor) and accessor.key not in ranges:
            ranges[accessor.key] = builder.add_constant(pack_constant(accessor.key))
    sizes = {Space.ARENA: arena_size, Space.INPUTS: inputs_size, Space.OUTPUTS: outputs_size}
    if options.dynamic_batch and max(sizes.values()) > limits.storage_block_bytes:
        raise UnsupportedError("One sample's tensors exceed a storage block. Compile without --dynamic-batch.")
    placement = Placement(ranges, sizes | {Space.CONSTANTS: builder.constants_size}, options.dynamic_batch)

    bound = {k: bind(body, range(k.groups), placement, limits) for k, body in zip(kernels, bodies, strict=True)}
    if unbound := [kernel for kernel in kernels if not bound[kernel]]:
        raise _TooManyBlocks(unbound, limits)
    dispatches = [(kernel, dispatch) for kernel in kernels for dispatch in bound[kernel] or ()]
    _add_programs(builder, dispatches)

    manifest = replace(
        _describe_ports(graph, inputs, outputs),
        arena_size=arena_size,
        inputs_size=inputs_size,
        outputs_size=outputs_size,
        allocations=_allocations(dispatches, arena),
        requires=_requirements(dispatches, max((body.shared_quads for body in bodies), default=0) * 16),
        origin=origin,
    )
    return builder.finalize(options, manifest)


def _add_programs(builder: SerializedCompiledModelBuilder, dispatches: _Dispatches) -> None:
    hazards = Hazards()
    users = Counter((dispatch.source, kernel.schedule.threads) for kernel, dispatch in dispatches)
    for n, (kernel, dispatch) in enumerate(dispatches):
        if users[dispatch.source, kernel.schedule.threads] == 1:
            dispatch = dispatch.specialised()
        barrier = hazards.need_barrier(dispatch.reads, dispatch.writes) or n == 0
        flops = sum(stage.flops for stage in kernel.chain.stages) * dispatch.groups // kernel.groups
        builder.add_program(
            dispatch.parameters,
            dispatch.objects,
            (kernel.schedule.threads, 1, 1),
            (dispatch.groups, 1, 1),
            builder.add_shader(dispatch.source),
            artifact.ProgramInfo(dispatch.reads, dispatch.writes, barrier, kernel.chain.origin, flops),
        )


def _allocations(dispatches: _Dispatches, arena: Mapping[Tensor, Range]) -> tuple[artifact.Allocation, ...]:
    programs = defaultdict(list)
    for n, (kernel, _) in enumerate(dispatches):
        for stage in kernel.chain.stages:
            for x in (*stage.members, *stage.reads):
                programs[x].append(n)
    return tuple(artifact.Allocation(at.offset, at.size, programs[x][0], programs[x][-1]) for x, at in arena.items())


def _describe_ports(graph: Graph, inputs: Sequence[Range], outputs: Sequence[Range]) -> artifact.Manifest:
    """The ranges are in the order of the graph's inputs and then its states, and in the order of its results."""
    ins, outs = iter(inputs), iter(outputs)
    return artifact.Manifest(
        inputs=tuple(
            artifact.Tensor(
                p.name,
                p.tensor.shape,
                p.tensor.dtype.name,
                input_type(p.tensor.dtype).name,
                next(ins).offset,
                p.quantization,
            )
            for p in graph.inputs
        ),
        outputs=tuple(
            artifact.Tensor(
                p.name,
                p.tensor.shape,
                p.tensor.dtype.name,
                word_type(p.tensor.dtype).name,
                next(outs).offset,
                p.quantization,
            )
            for p in graph.outputs
        ),
        guards=tuple(artifact.Guard(next(outs).offset, guard.name) for guard in graph.guards),
        states=tuple(
            artifact.State(next(ins).offset, next(outs).offset, state.update.size * 4) for state in graph.states
        ),
    )


def _requirements(dispatches: _Dispatches, shared_bytes: int) -> Limits:
    threads = max((kernel.schedule.threads for kernel, _ in dispatches), default=1)
    blocks = [block for _, dispatch in dispatches for block in dispatch.objects]
    return Limits(
        workgroup_invocations=threads,
        workgroup_size=(threads, 1, 1),
        workgroup_count=(max((dispatch.groups for _, dispatch in dispatches), default=1), 1, 1),
        shared_bytes=shared_bytes,
        storage_blocks=max((block.binding + 1 for block in blocks), default=0),
        storage_block_bytes=max((block.range.size for block in blocks), default=0),
    )
