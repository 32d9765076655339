"""From a graph to a plan of launches, and from there to an artifact's bytes."""

from collections.abc import Container, Sequence

from gpuc import ir
from gpuc.artifact import CompiledModelOptions, Origin
from gpuc.compiler.algorithms import use_winograd
from gpuc.compiler.assembly import Plan, TooManyBlocks, assemble
from gpuc.compiler.chains import form_chains
from gpuc.compiler.launches import form_launches, one_launch_each
from gpuc.compiler.memory import aligned, lifetimes_in
from gpuc.compiler.precision import choose_halves
from gpuc.compiler.stages import form_stages
from gpuc.ir import Graph, Tensor
from gpuc.ir.limits import allowance, check_work
from gpuc.kernels.chain import Chain
from gpuc.kernels.formats import Formats
from gpuc.kernels.target import Target
from gpuc.passes import passes_for


def compile_graph(graph: Graph, target: Target, options: CompiledModelOptions, origin: Origin) -> bytes:
    return compile_prepared(prepare(graph, target, options.precision), target, options, origin)[1]


def prepare(graph: Graph, target: Target, precision: str = "fp32") -> Graph:
    with allowance(sum(x.op.array.nbytes for x in ir.ancestors(graph.results) if isinstance(x.op, ir.Constant))):
        for run_pass in passes_for(target.limits):
            graph = run_pass(graph)
        # Stored as halves, Winograd's large intermediate values would cost more digits than a plain convolution's.
        return use_winograd(graph, target) if target.winograd and precision == "fp32" else graph


def compile_prepared(graph: Graph, target: Target, options: CompiledModelOptions, origin: Origin) -> tuple[Plan, bytes]:
    formats = Formats(choose_halves(graph.results) if options.precision == "fp16" else (), target.narrow_weights)
    apart: set[Tensor] = set()
    while True:
        plan = make_plan(graph, target, formats, apart)
        try:
            return plan, assemble(plan, options, origin).data
        except TooManyBlocks as error:
            fused = {x for launch in error.launches for stage in launch.stages for x in stage.fused}
            # A result's copy is made anew each time, and is no sign of progress.
            if fused.intersection(ir.ancestors(graph.results)) <= apart:
                raise
            apart |= fused


def make_plan(graph: Graph, target: Target, formats: Formats, apart: Container[Tensor] = ()) -> Plan:
    stages = form_stages(graph.results, apart)
    check_work(sum(stage.labour for stage in stages), max((stage.root.size for stage in stages), default=0))
    chains = form_chains(stages, target, apart)
    # Kernels can share a shader only where each buffer is one block, since windows are chosen for a single kernel.
    if _bytes_at_most(graph, chains, formats) > target.limits.storage_block_bytes:
        return Plan(graph, one_launch_each(chains, target), formats, target)
    return Plan(graph, form_launches(chains, target, formats), formats, target)


def _bytes_at_most(graph: Graph, chains: Sequence[Chain], formats: Formats) -> int:
    """Of any one buffer."""
    constants = [x for x in ir.ancestors(graph.results) if isinstance(x.op, ir.Constant) and x.size > 1]
    arena = lifetimes_in([[chain] for chain in chains], formats).values()
    return max(
        sum(aligned(x.size * 4) for x in graph.placeholders + graph.results) + aligned(1),
        sum(aligned(formats.bytes_of(x) + 16 * x.shape[-1]) for x in constants),
        sum(lifetime.size for lifetime in arena) + aligned(256 * len(chains)),
    )
