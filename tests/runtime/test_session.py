from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuc
from gpuc import DeviceError, GpucError, InputError, Session, ir
from gpuc.artifact import Access, Guard, Limits, Object, Parameter, ProgramInfo, Range, Space, State
from gpuc.runtime import describe_device, discovery, staging
from tests.graphs import compile_ir, graph_of
from tests.harness import noise
from tests.runtime.handmade import model, scaler, shader, tensor

X = np.array([1, 2, 3, 4], np.float32)


@pytest.fixture(autouse=True, params=["persistent maps", "copies"])
def both_transfers(request, monkeypatch):
    if request.param == "copies":
        monkeypatch.setattr(staging, "buffer_storage_function", lambda device: None)


def run(compiled, **feeds):
    with Session(compiled) as opened:
        return opened.run(feeds)


def test_results_are_fresh_and_the_callers_own():
    with Session(scaler(3)) as opened:
        results = [opened.run({"x": X + step})["y"] for step in range(50)]
    for step, y in enumerate(results):
        assert y.flags.owndata and y.flags.writeable
        assert_array_equal(y, (X + step) * 3 + 1, strict=True)


def test_a_strided_input():
    assert_array_equal(run(scaler(2), x=np.arange(8, dtype=np.float32)[::-2])["y"], [15, 11, 7, 3])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, r"input 'x' is missing. The model takes 'x' \(float32 \[4\]\)"),
        ({"x": X, "z": X}, "there is no input 'z'. The model takes 'x'"),
        ({"x": X[:3]}, r"must be float32 \[4\], but is float32 \[3\]"),
        ({"x": X[None]}, r"but is float32 \[1, 4\]"),
        ({"x": X.astype(float)}, r"but is float64 \[4\]"),
        ({"x": [[1], [2, 3]]}, "'x' is not an array"),
        (X, "must be a dict from names to arrays, not ndarray"),
    ],
)
def test_wrong_inputs_are_refused(feeds, message):
    with Session(scaler(1)) as opened, pytest.raises(InputError, match=message):
        opened.run(feeds)


def test_int64_is_narrowed_and_never_wrapped():
    wide = {"dtype": "int64", "storage": "int32"}
    copy = model(shader("y[i] = x[i];", "int"), inputs=(tensor("x", **wide),), outputs=(tensor("y", **wide),))
    x = np.array([-(2**31), -1, 0, 2**31 - 1])
    assert_array_equal(run(copy, x=x)["y"], x, strict=True)
    for outside, value in (x + 1, 2**31), (x - 1, -(2**31) - 1):
        with pytest.raises(InputError, match=f"holds {value}, but"):
            run(copy, x=outside)


@pytest.mark.parametrize(("dtype", "values"), [("int8", [-128, -1, 0, 127]), ("bool", [True, False, False, True])])
def test_bytes_go_in_packed_and_come_out_widened(dtype, values):
    unpack = shader("y[i] = bitfieldExtract(x[0], 8 * i, 8);", "int")
    copy = model(unpack, inputs=(tensor("x", dtype=dtype),), outputs=(tensor("y", dtype=dtype, storage="int32"),))
    assert_array_equal(run(copy, x=np.array(values, dtype))["y"], np.array(values, dtype), strict=True)


def test_scalars_and_empty_tensors():
    compiled = model(
        shader("y[i] = x[4] * 2.0;"),
        inputs=(tensor("none", (2, 0)), tensor("x", (), offset=16)),
        outputs=(tensor("y", ()), tensor("none", (0, 3), "int64", "int32", offset=256)),
    )
    outputs = run(compiled, none=np.zeros((2, 0), np.float32), x=np.float32(4))
    assert_array_equal(outputs["y"], np.array(8, np.float32), strict=True)
    assert_array_equal(outputs["none"], np.zeros((0, 3), np.int64), strict=True)


def test_no_inputs_no_programs_and_no_bytes():
    nothing = model(weights=[], inputs=(), outputs=(tensor("y", (0,)),), arena_size=0, inputs_size=0, outputs_size=0)
    assert run(nothing)["y"].shape == (0,)
    objects = [
        Object(Access.READ, 2, "float", Range(Space.INPUTS, 0, 0)),
        Object(Access.WRITE, 3, "float", Range(Space.OUTPUTS, 0, 16)),
    ]
    counter = model((shader("y[i] = float(i);"), {"objects": objects}), inputs=(), inputs_size=0)
    assert_array_equal(run(counter)["y"], [0, 1, 2, 3])


def test_objects_are_windows():
    def through(offset):
        return [
            Object(Access.READ_WRITE, 0, "float", Range(Space.ARENA, offset, 16)),
            Object(Access.READ, 2, "float", Range(Space.INPUTS, 0, 16)),
            Object(Access.READ_WRITE, 3, "float", Range(Space.OUTPUTS, 0, 16)),
        ]

    far = 130 << 20  # Past the largest storage block of most devices.
    compiled = model(
        (shader("arena[i] = x[i];"), {"objects": through(far)}),
        (shader("arena[i] = -1.0;"), {"objects": through(0)}),
        (shader("y[i] = arena[i];"), {"objects": through(far)}),
        arena_size=far + 256,
    )
    assert_array_equal(run(compiled, x=X)["y"], X)


def shared_shader_model():
    source = shader(
        "y[i + offsets[0]] = x[i] * scale.y + float(mask.z);",
        declarations="uniform int offsets[3]; uniform vec2 scale; uniform uvec3 mask; uniform int unused;",
    )
    fixed = [
        Parameter("scale", "vec2", (0, 2)),
        Parameter("mask", "uvec3", (0, 0, 5)),
        Parameter("unused", "int", (1,)),
    ]
    programs = [
        (
            source,
            {"parameters": [Parameter("offsets", "int", (at, 7, 7)), *fixed], "info": ProgramInfo(barrier=barrier)},
        )
        for at, barrier in [(0, True), (4, False), (8, True)]
    ]
    return model(*programs, outputs=(tensor("y", (3, 4)),))


def test_programs_share_a_shader_and_differ_in_uniforms():
    with Session(shared_shader_model()) as opened:
        for x in X, -X:
            assert_array_equal(opened.run({"x": x})["y"], [x * 2 + 5] * 3)


def test_a_repeated_run_makes_no_needless_call(monkeypatch):
    functions, made = Session(scaler(1)).context.gl, []

    def log(name):
        function = getattr(functions, name)
        monkeypatch.setattr(functions, name, lambda *arguments: (made.append(name), function(*arguments))[1])

    uniform, dispatch, barrier = "Uniform1iv", "DispatchCompute", "MemoryBarrier"
    for name in "CreateProgram", "UseProgram", "BindBufferRange", "Uniform2fv", uniform, dispatch, barrier:
        log(name)
    with Session(shared_shader_model()) as opened:
        assert made.count("CreateProgram") == 1
        opened.run({"x": X})
        made.clear()
        opened.run({"x": X})
        assert made == [uniform, dispatch, uniform, dispatch, uniform, barrier, dispatch, barrier]


def accumulator(**options):
    """y is the sum of every x so far. A negative x trips the guard."""
    body = "y[i] = y[i + 8] = x[i] + x[i + 4]; y[i + 16] = float(x[i] < 0.0);"
    guards = tuple(Guard(64 + 4 * lane, f"x[{lane}] is negative") for lane in range(4))
    return model(shader(body), states=(State(16, 32, 16),), guards=guards, **options)


def test_state_is_kept_until_reset_and_a_tripped_guard_leaves_it_alone():
    with Session(accumulator()) as opened:
        assert_array_equal([opened.run({"x": X})["y"] for _ in range(2)], [X, 2 * X])
        with pytest.raises(InputError, match=r"x\[2\] is negative"):
            opened.run({"x": X * np.float32([1, 1, -1, 1])})
        assert_array_equal(opened.run({"x": X})["y"], 3 * X)
        opened.reset()
        assert_array_equal(opened.run({"x": X})["y"], X)


@pytest.fixture(params=[{}, {"workgroup_count": (65535, 65535, 3)}, {"storage_block_bytes": 600}], ids=str)
def limits(request, monkeypatch):
    """The real device, and the same one claiming limits that cut a batch into chunks."""
    context = discovery.open_context()
    device = replace(context.device, limits=replace(context.device.limits, **request.param))
    monkeypatch.setattr(context, "device", device)
    return device.limits


def test_any_batch_size(limits):
    with Session(scaler(2, dynamic_batch=True, requires=limits)) as opened:
        assert opened.inputs[0].shape == opened.outputs[0].shape == (-1, 4)
        for batch in 1, 7, 0, 2, 7, 100, *range(20):
            x = np.random.default_rng(batch).integers(9, size=(batch, 4)).astype(np.float32)
            assert_array_equal(opened.run({"x": x})["y"], x * 2 + 1, strict=True)


def test_a_batch_beyond_the_z_axis():
    x = np.arange(4 * 70_000, dtype=np.float32).reshape(-1, 4)
    assert_array_equal(run(scaler(2, dynamic_batch=True), x=x)["y"], x * 2 + 1)


def test_each_sample_has_its_own_state_and_guards(limits):
    x = np.arange(20, dtype=np.float32).reshape(5, 4)
    with Session(accumulator(dynamic_batch=True, requires=limits)) as opened:
        opened.run({"x": x})
        with pytest.raises(InputError, match="negative"):
            opened.run({"x": 18 - x})
        assert_array_equal(opened.run({"x": x})["y"], 2 * x)
        with pytest.raises(InputError, match="state for a batch of 5, not 2"):
            opened.run({"x": x[:2]})


def test_inputs_must_agree_on_the_batch():
    compiled = model(dynamic_batch=True, inputs=(tensor("a", (1, 4)), tensor("b", (1, 4), offset=16)))
    with pytest.raises(InputError, match=r"'b' must be float32 \[2, 4\], but is float32 \[1, 4\]"):
        run(compiled, a=np.stack([X, X]), b=X[None])


def test_sessions_take_turns_and_close_in_any_order():
    sessions = {factor: Session(scaler(factor)) for factor in range(4)}
    for closing in 1, 3, 0, 2:
        for factor, opened in [*sessions.items()] * 2:
            for _ in range(2):
                assert_array_equal(opened.run({"x": X})["y"], X * factor + 1)
        sessions.pop(closing).close()
    opened.close()
    with pytest.raises(GpucError, match="closed"):
        opened.run({"x": X})


def test_requirements_beyond_the_device_are_refused():
    offered = describe_device().limits
    requires = Limits(shared_bytes=1 << 30, workgroup_size=(1, 1, 9999), extensions=("GL_NONE_such",))
    with pytest.raises(GpucError) as refusal:
        Session(model(requires=requires))
    assert f"shared_bytes: needs {1 << 30}, has {offered.shared_bytes}" in str(refusal.value)
    refusal.match(r"workgroup_size\.z: needs 9999.*GL_NONE_such: missing.*gpuc compile MODEL --target host")


def test_a_rejected_shader_is_shown():
    broken = shader("y[i] = nonsense;"), {"info": ProgramInfo(source_ops=("Conv", "Relu"))}
    with pytest.raises(DeviceError, match=r"(?s)source ops: Conv, Relu.*nonsense.*\n +10 \| y\[i\] = nonsense;"):
        Session(model(broken))


def test_a_gl_error_is_raised_and_spares_other_sessions():
    wrong = shader("y[i] = a;", declarations="uniform float a;"), {"parameters": [Parameter("a", "int", (1,))]}
    with Session(model(wrong)) as opened:
        for start in [opened.run, opened.submit] * 2:
            with pytest.raises(DeviceError, match="while running the model, the driver reported GL_INVALID_OPERATION"):
                start({"x": X})
    assert_array_equal(run(scaler(2), x=X)["y"], X * 2 + 1)


@pytest.mark.parametrize("buffer", ["arena_size", "inputs_size", "outputs_size"])
def test_out_of_memory(buffer, monkeypatch):
    monkeypatch.setattr("gpuc.artifact.bounds.MAX_MEMORY", 1 << 47)
    with pytest.raises(DeviceError, match="out of memory"):
        Session(model(**{buffer: 1 << 46}), "software")  # NVIDIA's driver allocates only at the first use.


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(1, 301, 223, 3), (700_001,), (1, 1, 2, 300_000)])
def test_a_large_input_goes_up_in_pieces_in_any_memory_order(shape, threads, monkeypatch):
    monkeypatch.setattr("gpuc.runtime.host_ties._THREADS", threads)
    monkeypatch.setattr("gpuc.runtime.host_ties._THREADED_BYTES", 1000)
    graph = graph_of(-ir.placeholder("x", shape, np.float32))
    with gpuc.Session(compile_ir(graph)) as session:
        for x in noise(*shape), np.asfortranarray(noise(*shape, seed=1)):
            assert np.array_equal(session.run({"x": x})["y0"], -x)


def test_a_large_input_goes_up_after_the_main_thread_has_ended(python):
    program = """
import threading, numpy, gpuc, gpuc.runtime.host_ties
from tests.graphs import compile_ir, graph_of, ir
gpuc.runtime.host_ties._THREADS = 2
model, x = compile_ir(graph_of(-ir.placeholder("x", (1 << 20,), numpy.float32))), numpy.ones(1 << 20, numpy.float32)
def serve():
    with gpuc.Session(model) as session:
        while threading.main_thread().is_alive():
            session.run({"x": x})
        print(int(session.run({"x": x})["y0"].sum()))
threading.Thread(target=serve).start()
"""
    assert python("-c", program).stdout == "-1048576\n"


@pytest.mark.parametrize(("length", "offset"), [(100_000, 1 << 18), (1, 1 << 19)])
def test_an_input_need_not_start_its_buffer_or_fill_it(length, offset):
    whole = [Object(Access.READ_WRITE, space.value, "float", Range(space, 0, 256)) for space in Space]
    whole[Space.INPUTS] = Object(Access.READ, Space.INPUTS.value, "float", Range(Space.INPUTS, 0, 1 << 20))
    last = (shader(f"y[i] = x[{offset // 4 + length - 1} + int(gl_WorkGroupID.y)];"), {"objects": whole})
    compiled = model(last, inputs=(tensor("x", (length,), offset=offset),), inputs_size=1 << 20)
    assert_array_equal(run(compiled, x=np.arange(length, dtype=np.float32) + 1)["y"], [length] * 4)


def test_staged_inputs_are_fed_in_place_and_outlive_the_session():
    x, ids = ir.placeholder("x", (3, 100_000), np.float32), ir.placeholder("ids", (2,), np.int64)
    with gpuc.Session(compile_ir(graph_of(-x, -ids))) as session:
        ((name, staged),) = session.staged_inputs().items()
        for seed in range(2):
            staged[...] = values = noise(3, 100_000, seed=seed)
            assert np.array_equal(session.run({name: staged, "ids": np.arange(2)})["y0"], -values)
    assert np.array_equal(staged, values)
