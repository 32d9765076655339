import gc
import logging
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, load_delegate
from numpy.testing import assert_allclose, assert_array_equal

import gpuc
from fixtures.download import fetch
from gpuc import Buffer, GpucError, InputError
from gpuc.litert import AsyncDelegate, Delegate, Options, abi, compiling
from tests.checks.test_agreement import tflite_network
from tests.frontend.tflite.builder import RELU, Builder
from tests.harness import assert_close, noise, run_reference
from tests.models.test_published import portrait_for
from tests.runtime import application as app

PLUGIN = Path(__file__).parents[2] / "build/plugin/libgpuc_delegate.so"
UNIT = {"stride_h": 1, "stride_w": 1}


@pytest.fixture
def saved(tmp_path):
    def save(model, name="m.tflite"):
        (path := tmp_path / name).write_bytes(model if isinstance(model, bytes) else model.build())
        return path

    return save


def interpreter_for(path, delegate):
    interpreter = Interpreter(str(path), experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter, feeds):
    for detail in interpreter.get_input_details():
        if feeds[detail["name"]].shape != tuple(detail["shape"]):
            interpreter.resize_tensor_input(detail["index"], feeds[detail["name"]].shape)
            interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], feeds[detail["name"]])
    interpreter.invoke()
    return {detail["name"]: interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()}


def check(path, feeds, steps=0, tolerance=1e-4, **options):
    interpreter = interpreter_for(path, delegate := Delegate(path, **options))
    assert_close(invoke(interpreter, feeds), run_reference(path, feeds), tolerance, steps)
    return interpreter, delegate


def convolutions(m, x, count, seed=0):
    for n in range(count):
        weights = m.op(
            "DEQUANTIZE", noise(4, 3, 3, 4, dtype=np.float16, seed=seed + n) / 6, to=np.float32, shape=(4, 3, 3, 4)
        )
        x = m.op("CONV_2D", x, weights, noise(4), activation=RELU, shape=(1, 5, 5, 4), **UNIT)
    return x


def on_cpu_only(m, x):
    """gpuc has no such operator."""
    return m.op("DILATE", x, [1, 1, 1, 1], 0.0, shape=(1, 5, 5, 4))


def three_runs():
    """Of 1, 3 and 2 convolutions."""
    m = Builder()
    x = convolutions(m, m.input(1, 5, 5, 4, name="x"), 1)
    convolutions(m, on_cpu_only(m, convolutions(m, on_cpu_only(m, x), 3, seed=1)), 2, seed=5)
    return m


@pytest.fixture(autouse=True)
def without_dilate(monkeypatch):
    monkeypatch.delitem(gpuc.frontend.tflite.operators.OPERATORS, "DILATE", raising=False)


@pytest.mark.parametrize("name", ["selfie_segmentation", "face_detection_full_range_sparse", "face_landmark"])
def test_a_published_model_goes_whole(name):
    interpreter, delegate = check(fetch(f"{name}.tflite"), portrait_for(name)[1], tolerance=2e-3)
    (partition,) = delegate.partitions
    assert not delegate.left_on_cpu and partition.nodes == tuple(range(len(partition.nodes)))
    assert partition.inputs == (interpreter.get_input_details()[0]["index"],)


@pytest.mark.parametrize(("most", "sizes"), [(None, [3]), (0, []), (2, [3, 2]), (9, [1, 3, 2])])
def test_the_largest_partitions_are_claimed(saved, caplog, most, sizes):
    m = three_runs()
    with caplog.at_level(logging.INFO, "gpuc"):
        _interpreter, delegate = check(
            saved(m), m.feeds, **{"max_delegated_partitions": most} if most is not None else {}
        )
    assert [partition.operators for partition in delegate.partitions] == [("CONV_2D",) * size for size in sizes]
    assert f"in {len(sizes)} of 3 partitions" in caplog.text
    reasons = list(delegate.left_on_cpu.values())
    assert sum("does not take DILATE" in reason for reason in reasons) == 2
    assert sum("beyond max_delegated_partitions" in reason for reason in reasons) == 6 - sum(sizes)


def test_inputs_are_resized_through_shape_arithmetic_and_across_partitions(saved):
    m = Builder()
    x = convolutions(m, m.input(1, 5, 5, 4, name="x", shapeSignature=[-1, -1, -1, 4]), 2)
    size = m.op(
        "MUL", m.op("SLICE", m.op("SHAPE", x, to=np.int32, out_type=2, shape=[4]), [1], [2], shape=[2]), 2, shape=[2]
    )
    m.op("RESIZE_BILINEAR", on_cpu_only(m, m.op("NEG", x, shape=(1, 5, 5, 4))), size, shape=(1, 10, 10, 4))
    interpreter, delegate = check(path := saved(m), m.feeds, max_delegated_partitions=2)
    assert len(delegate.partitions) == 2
    for shape in (2, 7, 3, 4), (1, 5, 5, 4), (1, 9, 9, 4):
        feeds = {"x": noise(*shape)}
        assert_close(invoke(interpreter, feeds), run_reference(path, feeds, xnnpack=False))


def test_what_follows_a_data_dependent_shape_stays_on_the_cpu(saved):
    m = Builder()
    places = m.op("WHERE", m.op("GREATER", m.input(9), 0.0, to=bool, shape=[9]), to=np.int64, shape=(1, 1))
    m.op("CAST", places, to=np.float32, shape=(1, 1))
    _interpreter, delegate = check(saved(m), m.feeds, max_delegated_partitions=9)
    assert [partition.operators for partition in delegate.partitions] == [("GREATER",)]


def two_inputs():
    m = Builder()
    x, y = m.input(1, 4, name="x", shapeSignature=[-1, 4]), m.input(1, 4, name="y")
    m.op("ADD", x, y, shape=(1, 4))
    return m


def address(interpreter, index):
    return interpreter.tensor(index)().ctypes.data


def test_an_input_that_moved_into_the_sessions_memory_behaves_as_the_interpreters_own(saved):
    interpreter = interpreter_for(path := saved(two_inputs()), delegate := Delegate(path))
    a, b, c = (noise(1, 4, seed=n) for n in range(3))
    own = address(interpreter, 1)
    interpreter.set_tensor(0, a)
    interpreter.set_tensor(1, b)
    for x in a, c:  # The second input is set only once.
        interpreter.tensor(0)()[...] = x
        interpreter.invoke()
        interpreter.allocate_tensors()
        assert_array_equal([interpreter.get_tensor(n) for n in range(3)], [x, b, x + b])
    assert address(interpreter, 1) != own

    for rows in 3000, 1, 2:
        feeds = {"x": noise(rows, 4), "y": c}
        assert_array_equal(*invoke(interpreter, feeds).values(), feeds["x"] + c)

    view = interpreter.tensor(1)()
    delegate.close()
    gc.collect()
    assert_array_equal([view, interpreter.get_tensor(1)], [c, c])
    assert address(interpreter, 1) != view.ctypes.data


def test_no_input_moves_where_the_cpu_has_nodes(saved):
    m = three_runs()
    interpreter = interpreter_for(path := saved(m), Delegate(path, max_delegated_partitions=9))
    own = address(interpreter, 0)
    invoke(interpreter, m.feeds)
    assert address(interpreter, 0) == own


def test_after_a_fork_inputs_can_be_set_and_invoking_is_an_error(saved, python):
    script = """if True:
        import os, sys, numpy as np, gpuc
        from ai_edge_litert.interpreter import Interpreter
        interpreter = Interpreter(sys.argv[1], experimental_delegates=[gpuc.litert.Delegate(sys.argv[1])])
        interpreter.allocate_tensors()
        for index in 0, 1:
            interpreter.set_tensor(index, np.ones((1, 4), np.float32))
        interpreter.invoke()
        if not os.fork():
            interpreter.set_tensor(0, np.zeros((1, 4), np.float32))
            try:
                interpreter.invoke()
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        status = os.wait()[1]
        interpreter.invoke()
        print(status, interpreter.get_tensor(2))
    """
    printed = python("-c", script, saved(two_inputs())).stdout
    assert "does not survive a fork" in printed and printed.endswith("0 [[2. 2. 2. 2.]]\n")


def test_variables_stay_the_interpreters(saved):
    m = Builder()
    m.op("RNN", m.input(1, 5), noise(6, 5), noise(6, 6) / 3, noise(6), m.variable(1, 6), activation=RELU, shape=(1, 6))
    ours, theirs = interpreter_for(path := saved(m), delegate := Delegate(path)), Interpreter(str(path))
    theirs.allocate_tensors()
    for step in range(5):
        assert_close(invoke(ours, m.feeds), invoke(theirs, m.feeds))
        if step == 2:
            ours.reset_all_variables(), theirs.reset_all_variables()
    assert len(delegate.partitions) == 1


def test_signatures_and_calls(saved):
    m = Builder()
    other, called = m.subgraph(), m.subgraph()
    called.op("MUL", called.input(3), noise(3), shape=[3])
    m.op("IF", m.input(1, dtype=bool), x := m.input(3), like=x, then_subgraph_index=2, else_subgraph_index=2, shape=[3])
    other.op("EXP", other.input(5), shape=[5])
    m.signature("first"), other.signature("second")
    _interpreter, delegate = check(saved(m), m.feeds)
    assert [(each.subgraph, each.operators) for each in delegate.partitions] == [(0, ("IF",)), (1, ("EXP",))]


def test_quantized_models_follow_their_flag(saved):
    feeds = {"": noise(1, 12, 12, 8, dtype=np.int8)}
    for flags, partitions in (1, 1), (0, 0):
        _interpreter, delegate = check(saved(tflite_network()), feeds, experimental_flags=flags)
        assert len(delegate.partitions) == partitions


def test_a_context_is_checked_as_for_a_session(saved):
    m = Builder()
    m.op("NEG", m.input(3))
    for make in partial(Delegate, saved(m)), partial(gpuc.Session, gpuc.compile(m.build())):
        with pytest.raises(TypeError, match="give only one of the two"):
            make(device="software", context=gpuc.open_context())
        with pytest.raises(TypeError, match=r"expected gpuc\.open_context.*not str"):
            make(context="software")


@pytest.mark.parametrize(
    ("options", "precision", "tune"),
    [
        ({}, "fp32", False),
        ({"inference_priority1": 2, "inference_preference": 1}, "fp16", True),
        ({"inference_priority1": "2", "is_precision_loss_allowed": "0"}, "fp32", False),
        ({"is_precision_loss_allowed": True, "inference_preference": 2}, "fp16", False),
    ],
)
def test_the_options_reach_the_compiler(saved, monkeypatch, options, precision, tune):
    asked, compile_lowered = [], compiling.compile_lowered

    def spy(graph, target, settings, origin, tuned, device):
        asked.append((settings.precision, tuned))
        return compile_lowered(graph, target, settings, origin, False, device)

    monkeypatch.setattr(compiling, "compile_lowered", spy)
    m = three_runs()
    check(saved(m), m.feeds, tolerance=1e-2, **options)
    assert asked == [(precision, tune)]


def test_refused_options_and_versions(saved, monkeypatch):
    path = saved(three_runs())
    assert tuple(vars(Options()).values()) == (-1, 0, 1, 0, 0, 1, 1, None, None)
    for options, message in [
        ({"speed": 1}, "no option 'speed'"),
        ({"inference_preference": "fast"}, "from 0 to 2, not 'fast'"),
        ({"experimental_flags": 2}, "OpenCL"),
        ({"experimental_flags": 8}, "serialization_dir"),
    ]:
        with pytest.raises(GpucError, match=message):
            Delegate(path, **options)
    with pytest.raises(GpucError, match=r"not a \.tflite model"):
        Delegate(__file__)
    monkeypatch.setattr(sys.modules["ai_edge_litert"], "__version__", "9.0.0")
    with pytest.raises(GpucError, match=r"not 9\.0\.0"):
        Delegate(path)


def test_the_structures_have_litert_s_sizes():
    kinds = abi.Delegate, abi.Registration, abi.DelegateParams, abi.Tensor
    assert [abi.ctypes.sizeof(kind) for kind in kinds] == [56, 88, 32, 112]


def changed_weight(m):
    m.model.buffers[-1].data = m.model.buffers[-1].data ^ 1


def changed_operator(m):
    m.model.operatorCodes[-1].builtinCode = m.model.operatorCodes[-1].deprecatedBuiltinCode = 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed_weight, "the weights of tensor"),
        (changed_operator, "node 13 differs"),
        (lambda m: m.graph.operators.pop(), "different numbers"),
    ],
)
def test_another_models_path_is_refused(saved, change, message):
    other = three_runs()
    change(other)
    with pytest.raises((RuntimeError, ValueError), match=f"other.tflite is not the interpreter's model: .*{message}"):
        interpreter_for(saved(three_runs()), Delegate(saved(other, "other.tflite")))


def test_compiled_partitions_are_kept_by_content(saved, tmp_path, monkeypatch):
    compiled, compile_lowered = [], compiling.compile_lowered
    monkeypatch.setattr(compiling, "compile_lowered", lambda *a: (compiled.append(1), compile_lowered(*a))[1])
    options, m = {"serialization_dir": tmp_path / "kept", "model_token": "../same token"}, three_runs()
    for expected in 1, 1:
        check(saved(m), m.feeds, **options)
        assert len(compiled) == expected
    (entry,) = (tmp_path / "kept").glob("*/*")
    entry.write_bytes(entry.read_bytes()[:100] + b"damage" + entry.read_bytes()[106:])
    check(saved(m), m.feeds, **options)
    m.model.buffers[6].data = m.model.buffers[6].data ^ 1
    check(saved(m), m.feeds, **options)
    assert len(compiled) == 3


def test_buffers_on_the_callers_context(saved, monkeypatch):
    path, stored = saved(tflite_network()), noise(1, 12, 12, 8, dtype=np.int8)
    (want,) = run_reference(path, {"": stored}).values()
    with app.own_context():
        context = gpuc.adopt_context()
        interpreter = interpreter_for(path, delegate := Delegate(path, context=context))
        x, y = (details[0]["index"] for details in (interpreter.get_input_details(), interpreter.get_output_details()))
        delegate.bind_buffer(x, Buffer.borrow(context, app.make_buffer((stored.astype(np.float32) - 3) / 100)))
        interpreter.invoke()
        assert_array_equal(interpreter.get_tensor(y), want)
        with pytest.raises(RuntimeError, match=f"bind a buffer to tensor {y}"):
            delegate.enqueue(interpreter)
        delegate.bind_buffer(y, result := Buffer(context, 4 * want.size))
        delegate.enqueue(interpreter)
        with monkeypatch.context() as patch:
            calls = app.spy(patch, context.gl, *app.WAITS_AND_READS)
            fence = delegate.enqueue(interpreter)
        assert not calls and fence.wait()
        assert_allclose(result.read().view(np.float32), (want.ravel() + 128.0) / 100, atol=1e-5)
        delegate.bind_buffer(y, Buffer(context, 16))
        with pytest.raises(RuntimeError, match="the buffer has 16 bytes"):
            interpreter.invoke()
        delegate.close()


def test_a_tensor_that_the_cpu_uses_takes_no_buffer(saved):
    path = saved(three_runs())
    interpreter = interpreter_for(path, delegate := Delegate(path))
    buffer = Buffer(delegate.context, 400)
    for index, message in (0, "because the CPU uses it"), (2, "not an input or output"):
        with pytest.raises(InputError, match=message):
            delegate.bind_buffer(index, buffer)
    with pytest.raises(GpucError, match="CPU would have to wait"):
        delegate.enqueue(interpreter)
    (early := Delegate(path)).bind_buffer(0, buffer)
    with pytest.raises((RuntimeError, ValueError), match="because the CPU uses it"):
        interpreter_for(path, early)


def test_the_asynchronous_form(saved):
    path, frames = saved(three_runs()), [noise(1, 5, 5, 4, seed=n) for n in range(6)]
    with AsyncDelegate(path) as delegate:
        interpreter = interpreter_for(path, delegate)
        futures = [delegate.invoke(interpreter, {0: frame}) for frame in frames]
        assert isinstance(delegate.invoke(interpreter, {0: noise(3)}).exception(), ValueError)
    for future, frame in zip(futures, frames, strict=True):
        assert_allclose(*future.result().values(), *run_reference(path, {"x": frame}).values(), atol=1e-4)
    with pytest.raises(GpucError, match="closed"):
        delegate.invoke(interpreter)
    with pytest.raises(RuntimeError, match="the delegate is closed"):
        interpreter.invoke()


def test_a_partition_goes_with_its_interpreter_even_at_exit(saved, python):
    m = three_runs()
    interpreter, delegate = check(path := saved(m), m.feeds)
    del interpreter
    gc.collect()
    assert delegate.partitions == []
    program = """
import sys
from tests.litert.test_delegate import *
plugin = load_delegate(str(PLUGIN), {"model_path": sys.argv[1]})
sys.kept = check(Path(sys.argv[1]), three_runs().feeds), interpreter_for(sys.argv[1], plugin)
"""
    result = python("-c", program, path)
    assert result.returncode == 0 and "Error" not in result.stderr and "Exception" not in result.stderr


def test_the_plugin(saved):
    assert PLUGIN.exists(), "Run `make plugin`"
    m = three_runs()
    plugin = load_delegate(str(PLUGIN), {"model_path": (path := saved(m)), "max_delegated_partitions": 2})
    interpreter = interpreter_for(path, plugin)
    assert_close(invoke(interpreter, m.feeds), run_reference(path, m.feeds))
    (delegate,) = gpuc.litert.plugin._delegates.values()
    assert len(delegate.partitions) == 2
    del interpreter, plugin
    assert not gpuc.litert.plugin._delegates

    whole = saved(m := two_inputs(), "whole.tflite")
    interpreter = interpreter_for(whole, load_delegate(str(PLUGIN), {"model_path": whole}))
    own = address(interpreter, 0)
    assert_close(invoke(interpreter, m.feeds), run_reference(whole, m.feeds))
    assert address(interpreter, 0) == own  # A host in C may have kept it.
    for options, message in ({}, "model_path is missing"), ({"model_path": path, "speed": 1}, "no option 'speed'"):
        with pytest.raises(ValueError, match=message):
            load_delegate(str(PLUGIN), options)
