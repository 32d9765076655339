"""How a model is put together: its inputs, stored tensors, functions, branches and loops."""

import hashlib

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import gpuc
from gpuc import ModelError, ir
from gpuc.frontend import Request, load_graph
from tests.frontend.onnx.models import Model, subgraph
from tests.harness import assert_close, assert_matches_cpu, noise, run_gpuc, run_reference


def test_inputs_and_outputs_keep_their_names_order_and_types():
    m = Model()
    z, a, _ = (
        m.input(noise(3, dtype=np.int64), name="z:0"),
        m.input(noise(), name="a/é"),
        m.input(noise(2), name="idle"),
    )
    m.check(m.Neg(a), z, m.Less(z, 0), m.Constant(value_ints=[1, 2]), m.Cast(z, to=onnx.TensorProto.INT8))


def test_open_dimensions():
    m = Model()
    y = m.Add(m.input(noise(1, 3, 5), [-1, 3, None]), m.input(noise(1, 3, 1), ["N", "rows", 1]))
    with pytest.raises(ModelError, match=r"--shape x0=1,3,N --dim rows=N"):
        gpuc.compile(m.bytes(y))
    m.check(y, shapes={"x0": (1, 3, 5)}, dims={"rows": 3})


def test_initializers_listed_as_inputs_are_constants():
    m = Model(8)
    model = m.proto(m.Mul(m.input(noise(3)), noise(3, seed=1)))
    model.ir_version = 3
    model.graph.input.insert(0, helper.make_tensor_value_info("c0", onnx.TensorProto.FLOAT, [3]))
    assert_matches_cpu(model.SerializeToString(), m.feeds)


def test_weights_in_constant_nodes_and_sparse_initializers():
    m = Model()
    for name, indices in ("flat", [1, 5]), ("paired", [[0, 2], [1, 0]]):
        values, where = numpy_helper.from_array(noise(2), name), numpy_helper.from_array(np.array(indices), "where")
        m.graph.sparse_initializer.append(helper.make_sparse_tensor(values, where, [2, 3]))
    dense = m.Constant(value=numpy_helper.from_array(noise(2, 3)))
    m.check(m.Sum(m.input(noise(3)), "flat", "paired", dense, m.Constant(value_float=2.5)))


def test_nodes_out_of_order():
    m = Model()
    model = m.proto(m.Exp(m.Neg(m.Abs(m.input(noise(5))))))
    model.graph.node.reverse()
    assert_matches_cpu(model.SerializeToString(), m.feeds)


def test_tensors_name_their_source_nodes():
    m = Model()
    graph, _ = load_graph(m.bytes(m.Mish(m.Abs(m.input(noise(5))))), Request())
    assert {x.origin for x in ir.ancestors(graph.results) if x.inputs} == {("Abs Abs0_0",), ("Mish Mish1_0",)}


def test_local_functions_with_attributes_defaults_and_absent_inputs():
    inner = """<domain: "local", opset_import: ["": 18]>
        Inner <slope: float = 0.3> (x, low) => (y, z) { z = LeakyRelu <alpha: float = @slope> (x) y = Clip(z, low) }"""
    outer = """<domain: "local", opset_import: ["": 18, "local": 1]>
        Outer <gain> (x) => (y) { t, u = local.Inner <slope: float = @gain> (x) y = Celu <alpha: float = @gain> (t) }"""
    m = Model()
    x = m.input(noise(3, 5))
    outputs = [m.Outer(x, gain=0.7, domain="local"), *m.Inner(x, -0.1, outputs=2, domain="local")]
    m.check(*outputs, functions=[parser.parse_function(inner), parser.parse_function(outer)])


@pytest.mark.parametrize("length", [1, 3])
def test_if_on_a_shape(length):
    m = Model()
    x = m.input(noise(2, length), [2, "length"])
    then = subgraph("then () => (float[?] y) <int64[1] axes = {1}> { y = Squeeze(x0, axes) }")
    otherwise = subgraph("else () => (float[?, ?] y) { t = Neg(x0) y = Mul(t, x0) }")
    y = m.If(m.Equal(m.Gather(m.Shape(x), 1), 1), then_branch=then, else_branch=otherwise)
    m.check(y, dims={"length": length})


def test_loops_that_constants_decide_are_unrolled():
    body = subgraph("""body (int64 i, bool go, float[3] total) => (bool again, float[3] next, float[3] row)
        <int64 last = {2}> { row = Gather(x0, i) next = Add(total, row) again = Less(i, last) }""")
    m = Model()
    m.input(noise(5, 3))
    m.check(*m.Loop(5, True, m.input(noise(3)), body=body, outputs=2))


LOOPS = {
    "a counter that is carried": "m = Add(n, two) b = Neg(a) again = Less(m, nine)",
    "a value from the step before": "m = Add(i, i) b = Neg(a) again = Less(n, nine)",
    "a shape that grows": "m = Identity(n) b = Concat<axis = 0>(a, a) size = Size(b) again = Less(size, many)",
    "a shape that changes late": """m = Identity(n) left = Sub(nine, i) end = Unsqueeze(left, zeros)
        c = Slice(a, zeros, end) b = Neg(c) size = Size(b) again = Less(two, size)""",
    "a branch": """b = Neg(a) late = Less(two, i) m = If(late) <
        then_branch = t () => (int64 p) { p = Mul(n, n) }, else_branch = e () => (int64 q) { q = Add(n, i) }>
        again = Less(m, many)""",
    "an inner loop": """b = Neg(a) m = Loop(many, go, n) <
        body = inner (int64 j, bool on, int64 c) => (bool more, int64 d) { d = Add(c, j) more = Less(j, i) }>
        again = Less(m, many)""",
    "the trip count": "m = Add(n, i) b = Neg(a) again = Identity(go)",
}


@pytest.mark.parametrize("ended_by", LOOPS)
def test_a_loop_takes_as_many_steps_as_on_the_cpu(ended_by):
    body = subgraph(f"""body (int64 i, bool go, int64 n, float[?] a) => (bool again, int64 m, float[?] b, int64 step)
        <int64 two = {{2}}, int64 nine = {{9}}, int64 many = {{50}}, int64[1] zeros = {{0}}>
        {{ {LOOPS[ended_by]} step = Identity(i) }}""")
    m = Model()
    m.check(*m.Loop(21, True, 1, m.input(noise(5)), body=body, outputs=3))


@pytest.mark.parametrize(("trips", "going"), [(0, True), (-1, True), (3, False), (1, True)])
def test_a_loop_that_ends_before_the_data_could_end_it(trips, going):
    body = subgraph("body (int64 i, bool go, float a) => (bool again, float b) { b = Neg(a) again = Less(a, b) }")
    m = Model()
    m.check(m.Loop(trips, going, m.input(noise()), body=body))


@pytest.mark.parametrize(("trips", "going"), [(0, None), (0, True), (3, False)])
def test_a_loop_of_no_steps_scans_empty_tensors(trips, going):
    body = subgraph("""body (int64 i, bool go, float[2, 3] a) => (bool again, float[2, 3] b, float[2, 3] c, int64 n)
        { again = Identity(go) b = Neg(a) c = Abs(a) n = Identity(i) }""")
    m = Model()
    last, scanned, steps = m.Loop(trips, going, m.input(noise(2, 3)), body=body, outputs=3)
    m.check(last, scanned, steps, m.Concat(scanned, m.input(noise(1, 2, 3)), axis=0))


def test_a_loop_names_all_that_it_lacks():
    body = subgraph("body (i, go, a) => (again, b) { again = Steer(i) b = Turn(a) }")
    m = Model()
    with pytest.raises(gpuc.UnsupportedError, match=r"(?s)Steer: gpuc has no.*Turn: gpuc has no"):
        gpuc.compile(m.bytes(m.Loop(5, True, m.input(noise(3)), body=body)))


def test_the_steps_of_a_loop_share_its_weights():
    body = subgraph("body (i, go, a) => (go, b) <float[3] w = {1, 2, 3}> { b = Mul(a, w) }")
    m = Model()
    graph, _ = load_graph(m.bytes(m.Loop(5, None, m.input(noise(3)), body=body)), Request())
    first, *others = [x.op.array for x in ir.ancestors(graph.results) if isinstance(x.op, ir.Constant)]
    assert len(others) == 4
    assert all(array is first for array in others)


def test_scan_in_both_directions():
    body = subgraph("body (float[2] a, float[2] b) => (float[2] c, float[2] d) { c = Sub(b, a) d = Abs(c) }")
    axes = {
        "scan_input_axes": [1],
        "scan_input_directions": [1],
        "scan_output_axes": [-1],
        "scan_output_directions": [1],
    }
    m = Model()
    m.check(*m.Scan(m.input(noise(2)), m.input(noise(2, 5)), body=body, num_scan_inputs=1, outputs=2, **axes))


def test_sequences_inside_a_model():
    m = Model()
    x = m.input(noise(3, 7))
    rows, pairs = m.SplitToSequence(x, keepdims=0), m.SplitToSequence(x, 2, axis=1)
    edited = m.SequenceErase(m.SequenceInsert(rows, m.Neg(m.SequenceAt(rows, -1)), 1), 0)
    built = m.ConcatFromSequence(m.SequenceInsert(m.SequenceEmpty(), x), axis=0)
    twice = m.ConcatFromSequence(m.SequenceConstruct(x, built), axis=1)
    m.check(m.ConcatFromSequence(edited, axis=1, new_axis=1), m.SequenceAt(pairs, 3), m.SequenceLength(pairs), twice)


class TestExternalData:
    @pytest.fixture
    def path(self, tmp_path):
        m = Model()
        weights = m.Constant(value=numpy_helper.from_array(noise(5, 7)))
        model = m.proto(m.Add(m.MatMul(m.input(noise(3, 5)), weights), noise(7)))
        self.feeds, self.want = m.feeds, run_reference(model.SerializeToString(), m.feeds)
        path = tmp_path / "a földer" / "m.onnx"
        path.parent.mkdir()
        onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0, convert_attribute=True)
        return path

    def test_is_read_and_recorded(self, path):
        with gpuc.Session(gpuc.compile(path)) as session:
            assert_close(session.run(self.feeds), self.want)
        _, origin = load_graph(path.read_bytes(), Request(), path)
        assert origin.external_files == (("w.bin", hashlib.sha256(path.with_name("w.bin").read_bytes()).hexdigest()),)

    def test_needs_a_path(self, path):
        with pytest.raises(ModelError, match=r"'w\.bin'.*path instead of its bytes"):
            run_gpuc(path.read_bytes(), self.feeds)

    def test_missing(self, path):
        path.with_name("w.bin").unlink()
        with pytest.raises(ModelError, match=r"'w\.bin' is missing"):
            gpuc.compile(path)

    def test_cut_short(self, path):
        path.with_name("w.bin").write_bytes(b"1234")
        with pytest.raises(ModelError, match="ends past the 4 bytes"):
            gpuc.compile(path)

    def test_linked_into_a_store_as_a_model_hub_does(self, path):
        want = gpuc.compile(path).to_bytes()
        (store := path.parent.with_name("blobs")).mkdir()
        for n, file in enumerate([path, path.with_name("w.bin")]):
            file.symlink_to(file.rename(store / str(n)))
        assert gpuc.compile(path).to_bytes() == want

    @pytest.mark.parametrize("way", ["parent", "absolute", "link"])
    def test_outside_the_folder(self, path, way):
        outside = path.with_name("w.bin").rename(path.parent.with_name("w.bin"))
        path.with_name("w.bin").symlink_to(outside)
        model = onnx.load(path, load_external_data=False)
        location = {"parent": "../w.bin", "absolute": str(outside), "link": "w.bin"}[way]
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ModelError, match="outside the model's folder"):
            gpuc.compile(path)
