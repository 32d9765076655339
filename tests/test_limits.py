"""Small files that describe enormous work are refused before any of it is done."""

import struct
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import parser

import gpuc
from gpuc.ir import limits
from tests.frontend.onnx.models import Model, subgraph
from tests.frontend.tflite.builder import Builder
from tests.harness import assert_matches_cpu, noise

BOMBS = {}


def bomb(message, **options):
    def register(build):
        BOMBS[build.__name__] = build, message, options

    return register


def onnx_with(make, shape=(1,), **extras):
    m = Model()
    return m.bytes(make(m, m.input(np.zeros(1, np.float32), shape)), **extras)


@bomb(r"Input 'x0' .* limit is 2,147,483,647 elements")
def a_huge_input():
    return onnx_with(lambda m, x: m.Relu(x), [1 << 20, 1 << 20])


@bomb("17 axes, and the limit is 16")
def too_many_axes():
    return onnx_with(lambda m, x: m.Reshape(x, [1] * 17))


@bomb("ConstantOfShape node .* limit is 2,147,483,647 elements")
def a_huge_constant_of_shape():
    return onnx_with(lambda m, x: m.Add(x, m.ConstantOfShape([1 << 31, 1 << 31, 1 << 31])))


@bomb("Tile node .* limit is 2,147,483,647 elements")
def a_huge_tile():
    return onnx_with(lambda m, x: m.Add(x, m.Tile(noise(4, 4), [1 << 20, 1 << 20])))


@bomb("Range node .* passes the limit of 33,554,432")
def a_huge_range():
    return onnx_with(lambda m, x: m.Add(x, m.Range(0.0, 1e9, 1.0)))


@bomb("Range node .* passes the limit of 33,554,432")
def many_large_ranges():
    return onnx_with(lambda m, x: m.Sum(x, *(m.Range(0.0, 4e6, 1.0) for _ in range(1000))))


@bomb("Reshape node .* passes the limit of 33,554,432")
def a_shape_from_a_huge_sum():
    return onnx_with(lambda m, x: m.Reshape(x, m.ReduceMax(m.Tile(np.ones(3, np.int64), [1 << 29]))))


def many_ones(m):
    return m.Expand(np.ones(1, np.int64), [1 << 20])


@bomb("Expand node .* list of 1,048,576 lengths or axes, and takes at most 64")
def a_computed_shape_of_a_million_axes():
    return onnx_with(lambda m, x: m.Expand(x, many_ones(m)))


@bomb("Split node .* list of 1,048,576 lengths or axes, and takes at most 1")
def a_split_with_more_parts_than_outputs():
    return onnx_with(lambda m, x: m.Split(x, many_ones(m)), [1 << 20])


@bomb("SplitToSequence: .* more than 8,192 steps")
def a_sequence_of_a_million_parts():
    return onnx_with(lambda m, x: m.SequenceAt(m.SplitToSequence(x, many_ones(m)), 0), [1 << 20])


@bomb("Det: .* more than 8,192 steps")
def a_huge_determinant():
    return onnx_with(lambda m, x: m.Det(x), [9000, 9000])


@bomb("Concat node .* limit is 2,147,483,647 elements")
def a_constant_that_doubles():
    def make(m, x):
        y = noise(4)
        for _ in range(40):
            y = m.Concat(y, y, axis=0)
        return m.Add(x, y)

    return onnx_with(make)


@bomb("GiB of GPU memory .* limit is 32 GiB")
def too_much_memory():
    m = Model()
    x = m.input(np.zeros(1, np.float32), [1 << 15, 1 << 15])
    return m.bytes(*(m.Add(x, float(n)) for n in range(1, 10)))


@bomb(r"One run would take .* limit is 2e\+13")
def too_much_work():
    return onnx_with(lambda m, x: m.MatMul(x, x), [1 << 15, 1 << 15])


@bomb("too large to batch", dynamic_batch=True)
def a_batch_of_huge_samples():
    return onnx_with(lambda m, x: m.Relu(x), [1, 1 << 29])


@bomb("more than 250,000 nodes")
def too_many_nodes():
    node = onnx.helper.make_node("Relu", ["x0"], ["y"])
    more = onnx.ModelProto(graph=onnx.GraphProto(node=[node] * 1000)).SerializeToString()
    return onnx_with(lambda m, x: m.Relu(x)) + more * 251


@bomb("more than 250,000 nodes")
def functions_that_multiply():
    head = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    bodies = [
        f"F{n} (x) => (y) {{ a = local.F{n + 1}(x) b = local.F{n + 1}(a) y = local.F{n + 1}(b) }}" for n in range(20)
    ]
    functions = [parser.parse_function(head + body) for body in [*bodies, "F20 (x) => (y) { y = Neg(x) }"]]
    return onnx_with(lambda m, x: m.F0(x, domain="local"), functions=functions)


def nested_branches(depth):
    def field(number, data):  # Python's protobuf refuses to copy a message so deep.
        return (
            bytes([number << 3 | 2])
            + bytes([len(data) & 127 | 128, len(data) >> 7 & 127 | 128, len(data) >> 14])
            + data
        )

    graph = b""
    for _ in range(depth):
        branch = onnx.AttributeProto(name="then_branch", type="GRAPH").SerializeToString() + field(6, graph)
        graph = field(1, onnx.helper.make_node("If", ["x0"], ["y"]).SerializeToString() + field(5, branch))
    return onnx_with(lambda m, x: m.Relu(x)) + field(7, graph)


@bomb("more than 24 deep")
def deep_branches():
    return nested_branches(25)


@bomb("more than 24 deep")
def branches_deeper_than_protobuf_reads():
    return nested_branches(1000)


@bomb("more than 8,192 steps")
def a_long_loop():
    body = subgraph("body (i, go, a) => (again, b) { again = Constant<value = bool {1}>() b = Neg(a) }")
    return onnx_with(lambda m, x: m.Loop(np.int64(10**12), True, x, body=body))


@bomb("more than 250,000 nodes")
def loops_that_multiply():
    inner = "inner (j, on, c) => (on, d) { d = Neg(c) }"
    body = subgraph(
        f"body (i, go, a) => (go, b) {{ n = Constant<value_int = 8000>() b = Loop<body = {inner}>(n, , a) }}"
    )
    return onnx_with(lambda m, x: m.Loop(np.int64(8000), None, x, body=body))


@bomb("Input 't0' .* limit is 2,147,483,647 elements")
def a_huge_tflite_input():
    m = Builder()
    m.op("RELU", m.feed(noise(1), shape=(1 << 16, 1 << 16)))
    return m.build()


@bomb("FILL .* limit is 2,147,483,647 elements")
def a_huge_fill():
    m = Builder()
    m.op("ADD", m.input(1), m.op("FILL", [1 << 30, 1 << 30], 1.0))
    return m.build()


@bomb("PAD .* list of 2,097,152 lengths or axes, and takes at most 64")
def a_million_paddings():
    m = Builder()
    m.op("PAD", m.input(1), m.op("FILL", [1 << 20, 2], 1, to=np.int32))
    return m.build()


@bomb("SPLIT_V .* list of 1,048,576 lengths or axes, and takes at most 1")
def a_tflite_split_with_more_parts_than_outputs():
    m = Builder()
    m.op("SPLIT_V", m.feed(noise(1), shape=(1 << 20,)), m.op("FILL", [1 << 20], 1, to=np.int32), 0)
    return m.build()


@bomb("AVERAGE_POOL_2D .* passes the limit")
def a_table_for_a_huge_pool():
    m = Builder()
    x = m.feed(noise(1), shape=(1, 1 << 15, 1 << 15, 1))
    m.op("AVERAGE_POOL_2D", x, filter_height=3, filter_width=3, stride_h=1, stride_w=1)
    return m.build()


@bomb("UNPACK .* more than 8,192 steps")
def a_huge_unpack():
    m = Builder()
    m.op("UNPACK", m.feed(noise(1), shape=(1 << 30,)))
    return m.build()


@bomb("more than 250,000 nodes")
def subgraphs_that_multiply():
    graphs = [m := Builder(), *(m.subgraph() for _ in range(20))]
    for graph in graphs:
        x = graph.input(1)
        for _ in range(3):
            last = graph is graphs[-1]
            x = (
                graph.op("NEG", x)
                if last
                else graph.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=graph.index + 1)
            )
    return m.build()


@bomb("more than 250,000 nodes")
def a_long_list_of_one_operator():
    import tflite

    m = Builder()
    m.op("RELU", m.input(1))
    data = bytearray(m.build() + bytes(1 << 21))
    table = tflite.Model.GetRootAs(data).Subgraphs(0)._tab
    struct.pack_into("<I", data, table.Vector(table.Offset(10)) - 4, 300_000)
    return bytes(data)


@pytest.mark.parametrize("name", BOMBS)
def test_a_model_past_a_limit_is_refused_with_little_work(name):
    build, message, options = BOMBS[name]
    data = build()
    tracemalloc.start()
    try:
        with pytest.raises(gpuc.ModelError, match=message):
            gpuc.compile(data, **options)
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()


def test_what_is_too_much_to_fold_is_left_to_the_gpu(monkeypatch):
    monkeypatch.setattr(limits, "_ELEMENTS_PER_BYTE", 0)
    monkeypatch.setattr(limits, "_ELEMENTS", 0)
    m = Model()
    weights = m.Reshape(m.Tile(m.Exp(noise(30, 20)), [2, 1]), [40, 30])
    model = m.bytes(m.Gather(m.MatMul(m.input(noise(3, 40)), weights), m.Abs(noise(300, dtype=np.int64) % 3)))
    assert_matches_cpu(model, m.feeds)
