"""From a graph to an artifact's bytes: passes, fusion, placement, shaders, and the records that describe them."""

from collections.abc import Sequence
from dataclasses import replace

from gpuc import artifact
from gpuc.artifact import CompiledModelOptions, Limits, Origin, Range, SerializedCompiledModelBuilder, Space
from gpuc.compiler.chains import form_kernels
from gpuc.compiler.memory import lay_out, plan_arena
from gpuc.compiler.stages import form_stages
from gpuc.errors import UnsupportedError
from gpuc.ir import Graph, Tensor
from gpuc.kernels.allocation import Hazards
from gpuc.kernels.bindings import Placement, bind
from gpuc.kernels.generator import generate
from gpuc.kernels.kernel import Kernel
from gpuc.kernels.storage import input_type, pack_constant, word_type
from gpuc.kernels.target import Target
from gpuc.passes import passes_for


def compile_graph(graph: Graph, target: Target, options: CompiledModelOptions, origin: Origin) -> bytes:
    for run_pass in passes_for(target.limits):
        graph = run_pass(graph)
    return assemble(graph, form_kernels(form_stages(graph.results), target), target.limits, options, origin)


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

    programs: list[artifact.Program] = []
    lifetimes: dict[Tensor, tuple[int, int]] = {}
    hazards = Hazards()
    for kernel, body in zip(kernels, bodies, strict=True):
        stages, first = kernel.chain.stages, len(programs)
        source_ops = tuple(dict.fromkeys(name for stage in stages for name in stage.origin))
        try:
            dispatches = list(bind(body, range(kernel.groups), placement, limits))
        except UnsupportedError as error:
            raise UnsupportedError(f"Cannot compile {', '.join(map(repr, source_ops))}: {error}.") from None
        for dispatch in dispatches:
            barrier = hazards.need_barrier(dispatch.reads, dispatch.writes)
            flops = sum(stage.flops for stage in stages) * dispatch.groups // kernel.groups
            info = artifact.ProgramInfo(dispatch.reads, dispatch.writes, barrier or not programs, source_ops, flops)
            grid = (kernel.schedule.threads, 1, 1), (dispatch.groups, 1, 1)
            shader = builder.add_shader(dispatch.source)
            programs.append(artifact.Program(dispatch.parameters, dispatch.objects, *grid, shader, info))
            builder.add_program(dispatch.parameters, dispatch.objects, *grid, shader, info)
        for x in (x for stage in stages for x in (*stage.members, *stage.reads) if x in arena):
            lifetimes[x] = lifetimes.get(x, (first,))[0], len(programs) - 1

    manifest = replace(
        _describe_ports(graph, inputs, outputs),
        arena_size=arena_size,
        inputs_size=inputs_size,
        outputs_size=outputs_size,
        allocations=tuple(artifact.Allocation(arena[x].offset, arena[x].size, *ends) for x, ends in lifetimes.items()),
        requires=_requirements(programs, max((body.shared_quads for body in bodies), default=0) * 16),
        origin=origin,
    )
    return builder.finalize(options, manifest)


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


def _requirements(programs: Sequence[artifact.Program], shared_bytes: int) -> Limits:
    threads = max((program.workgroup_size[0] for program in programs), default=1)
    return Limits(
        workgroup_invocations=threads,
        workgroup_size=(threads, 1, 1),
        workgroup_count=(max((program.num_workgroups[0] for program in programs), default=1), 1, 1),
        shared_bytes=shared_bytes,
        storage_blocks=max((block.binding + 1 for program in programs for block in program.objects), default=0),
        storage_block_bytes=max((block.range.size for program in programs for block in program.objects), default=0),
    )
