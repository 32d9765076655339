import numpy as np
import pytest

from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend import Request, load_graph
from tests.frontend.tflite.builder import Builder
from tests.harness import noise, run_gpuc


def function(m, name, *constants):
    body = m.subgraph()
    body.op(name, body.input(3, 5), *constants, shape=(3, 5))
    return body.index


def test_a_composite_runs_its_decomposition():
    m = Builder()
    inner, outer = function(m, "TANH"), m.subgraph()
    options = {"shape": (3, 5), "composite_attributes": [0, 0, 36, 1]}
    outer.op(
        "STABLEHLO_COMPOSITE",
        outer.op("MUL", outer.input(3, 5), 3.0, shape=(3, 5)),
        decomposition_subgraph_index=inner,
        **options,
    )
    x = m.input(3, 5)
    for _ in range(2):
        x = m.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=outer.index, **options)
    for graph in m.graph, outer.graph:
        for node in graph.operators:
            if node.builtinOptions2:
                node.builtinOptions2.name = "test.layer"
    m.check()


def test_branches():
    m = Builder()
    x, branches = m.input(3, 5), {"then_subgraph_index": function(m, "TANH"), "else_subgraph_index": function(m, "NEG")}
    for value in True, False:
        m.op("IF", m.feed(np.array([value])), x, like=x, **branches)
        m.op("IF", np.array(value), x, like=x, **branches)
    m.check()


def loop(turns):
    m = Builder()
    test, body = m.subgraph(), m.subgraph()
    counter, limit, _ = test.input(dtype=np.int32), test.input(dtype=np.int32), test.input(3, 5)
    test.op("LESS", counter, limit, to=bool)
    counter, limit, x = body.input(dtype=np.int32), body.input(dtype=np.int32), body.input(3, 5)
    stepped = body.op("TANH", body.op("ADD", x, body.op("GATHER", noise(4, 5), counter, to=np.float32)))
    body.output(body.op("ADD", counter, 1), limit, stepped)
    subgraphs = {"cond_subgraph_index": test.index, "body_subgraph_index": body.index}
    m.output(m.op("WHILE", 0, turns(m), m.input(3, 5), out=[np.int32, np.int32, np.float32], **subgraphs)[2])
    return m


def test_a_loop_of_fixed_length_is_unrolled():
    loop(lambda m: 4).check()


def test_a_loop_of_no_steps():
    loop(lambda m: 0).check()


def test_a_loop_that_a_growing_shape_ends():
    m = Builder()
    test, body = m.subgraph(), m.subgraph()
    test.op("LESS", test.op("SHAPE", test.input(3), to=np.int32, out_type=2), 20, to=bool)
    x = body.input(3)
    body.op("CONCATENATION", x, body.op("NEG", x))
    m.op("WHILE", m.input(3), cond_subgraph_index=test.index, body_subgraph_index=body.index)
    m.check()


def test_a_loop_that_a_variable_ends():
    def handle(graph):
        return graph.op("VAR_HANDLE", shared_name="count", container="")

    m = Builder()
    test, body = m.subgraph(), m.subgraph()
    test.input(3)
    test.op("LESS", test.op("READ_VARIABLE", handle(test)), 5.0, to=bool)
    count = body.op("ADD", body.op("READ_VARIABLE", variable := handle(body)), 1.0)
    body.op("ASSIGN_VARIABLE", variable, count, out=[])
    body.op("ADD", body.input(3), count)
    m.op("ASSIGN_VARIABLE", handle(m), 0.0, out=[])
    m.op("WHILE", m.input(3), cond_subgraph_index=test.index, body_subgraph_index=body.index)
    (x,) = m.feeds.values()
    (y,) = run_gpuc(m.build(), m.feeds).values()
    np.testing.assert_allclose(y, x + 1 + 2 + 3 + 4 + 5, rtol=1e-6)


def test_a_data_dependent_loop_is_refused():
    with pytest.raises(UnsupportedError, match=r"WHILE .*number of turns.*data-dependent"):
        load_graph(loop(lambda m: m.input(dtype=np.int32)).build(), Request())


def test_endless_recursion_is_refused():
    m = Builder()
    m.op("STABLEHLO_COMPOSITE", m.input(3), decomposition_subgraph_index=0)
    with pytest.raises(ModelError, match="more than 24 deep"):
        load_graph(m.build(), Request())
