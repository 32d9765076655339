"""A session on the caller's context, buffers and textures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuc
from gpuc import Buffer, DeviceError, GpucError, InputError, Session, TensorObjectDef, Texture
from tests.cli.conftest import FIXTURES
from tests.frontend.onnx.models import Model
from tests.frontend.tflite.builder import Builder
from tests.harness import assert_close, noise, run_reference
from tests.runtime import application as app
from tests.runtime.handmade import scaler
from tests.runtime.test_session import X, accumulator


def floats(buffer):
    return buffer.read().view(np.float32)


def two_in_two_out():
    m = Model()
    a, b = m.input(noise(1, 4, 6, 6), name="a"), m.input(noise(1, 4, 6, 6, seed=1), name="b")
    hidden = m.Relu(m.Conv(m.Add(a, b), noise(8, 4, 3, 3)))
    return m.bytes(m.Conv(hidden, noise(5, 8, 3, 3)), m.Conv(hidden, noise(3, 8, 2, 2))), m.feeds


@pytest.mark.parametrize("target", ["portable", "host", "mali"])
def test_buffers_in_the_models_own_layout_are_used_in_place(adopted, monkeypatch, target):
    source, feeds = two_in_two_out()
    want, model, start = run_reference(source, feeds), gpuc.compile(source, target=target), 256
    with Session(model, context=adopted) as session:
        names = {
            name: app.make_buffer(np.r_[np.full(64, 7, np.float32), x.ravel(), np.float32([7])])
            for name, x in (feeds | want).items()
        }
        for name, array in (feeds | want).items():
            session.bind(name, buffer := Buffer.borrow(adopted, names[name], array.nbytes, start))
            if name in want:
                buffer.write(0 * array)
        with monkeypatch.context() as patch:
            calls = app.spy(patch, adopted.gl, *app.WAITS_AND_READS, "CopyBufferSubData", "DispatchCompute")
            fence = session.enqueue()
        assert [name for name, *_ in calls] == ["DispatchCompute"] * len(model.programs)
        assert fence.wait() and fence.done()
    for name, array in want.items():
        whole = app.read_buffer(names[name], start + array.nbytes + 4, np.float32)
        assert_allclose(whole[64:-1], array.ravel(), atol=1e-4)
        assert set(whole[:64]) == {whole[-1]} == {7}


def test_bound_and_unbound_tensors_mix_and_bindings_change():
    source, feeds = two_in_two_out()
    with Session(gpuc.compile(source)) as session:
        first, second = (tensor.name for tensor in session.outputs)
        result = Buffer(session.context, 3 * 9 * 4)
        session.bind(second, result)
        for a in feeds["a"], -feeds["a"], feeds["a"]:
            want = run_reference(source, feeds | {"a": a})
            session.bind("a", Buffer(session.context, a))
            for got in session.run({"b": feeds["b"]}), session.submit({"b": feeds["b"]}).result():
                assert_close(got, {first: want[first]})
            assert_allclose(floats(result), want[second].ravel(), atol=1e-4)
        with pytest.raises(InputError, match="'a' is bound"):
            session.run(feeds)
        session.bind("a", None), session.bind(second, None)
        assert_close(session.run(feeds), want)


def test_other_layouts_and_types_are_converted():
    m = Model()
    source = m.bytes(y := m.Conv(m.input(x := np.float32(np.float16(noise(1, 5, 4, 6)))), noise(7, 5, 1, 1)))
    with Session(gpuc.compile(source)) as session:
        halves = Buffer(session.context, np.float16(x.transpose(0, 2, 3, 1)))
        session.bind("x0", halves, TensorObjectDef((1, 4, 6, 5), "float16", "BHWC", "buffer"))
        slices = TensorObjectDef((1, 4, 6, 7), layout="DHWC4", kind="buffer")
        session.bind(y, result := Buffer(session.context, slices), slices)
        session.enqueue()
    got = floats(result).reshape(2, 4, 6, 4).transpose(0, 3, 1, 2).reshape(8, 4, 6)
    assert_allclose(got[:7], run_reference(source, m.feeds)[y][0], atol=1e-4)


@pytest.mark.parametrize("name", ["colours.onnx", "colours.tflite"])
def test_a_camera_frame_feeds_a_model_of_either_layout(adopted, name):
    with Session(gpuc.compile(FIXTURES / name), context=adopted) as session:
        for channel in range(3):
            pixels = np.zeros((48, 64, 4), np.uint8)
            pixels[..., channel], pixels[..., 3] = 51, 255
            session.bind("image", Texture.borrow(adopted, app.make_texture(pixels)), scale=1 / 255)
            logits = 9 * 0.2 * np.eye(3)[channel]
            assert_allclose(session.run()["scores"][0], np.exp(logits) / np.exp(logits).sum(), atol=1e-5)


def test_an_output_becomes_a_texture(adopted):
    m = Model()
    source = m.bytes(y := m.Sigmoid(m.input(noise(1, 1, 5, 7))))
    with Session(gpuc.compile(source), context=adopted) as session:
        name = app.make_texture(np.zeros((5, 7, 4), np.uint8), immutable=True)
        session.bind(y, Texture.borrow(adopted, name), scale=255)
        session.enqueue(m.feeds)
    pixels = app.read_texture(name, 7, 5)
    assert_allclose(pixels[..., 0], 255 * run_reference(source, m.feeds)[y][0, 0], atol=0.51)
    assert (pixels[..., 1:] == [0, 0, 255]).all()


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -3), (np.uint8, 120)])
def test_a_quantized_tensor_is_bound_as_floats_as_itself_or_as_pixels(dtype, zero):
    m = Builder()
    x = m.input(1, 3, 5, 3, dtype=dtype, quant=(0.05, zero), name="x")
    m.op("ADD", x, x, quant=(0.08, zero), shape=(1, 3, 5, 3))
    ((y, want),) = run_reference(m.build(), m.feeds).items()
    stored, real = m.feeds["x"], (m.feeds["x"].astype(np.float32) - zero) * np.float32(0.05)
    with Session(gpuc.compile(m.build())) as session:
        context = session.context
        frame, pixels = Texture(context, 5, 3), (stored.astype(int) - np.iinfo(dtype).min).astype(np.uint8)
        ends = (TensorObjectDef(pixels.shape, "uint8", kind=kind) for kind in ("cpu", "texture"))
        gpuc.TensorObjectConverterBuilder(context).make_converter(*ends).convert(pixels, frame)
        for binding in (Buffer(context, real), "float32"), (Buffer(context, stored),), (frame,):
            session.bind("x", *binding)
            assert_array_equal(session.run()[y], want)
        session.bind(y, result := Buffer(context, 45 * 4), "float32")
        session.run()
        assert_allclose(floats(result), (want.ravel().astype(float) - zero) * 0.08, atol=1e-5)
        session.bind(y, result := Buffer(context, 45))
        session.run()
        assert_array_equal(result.read().view(dtype), want.ravel())


def test_one_sessions_output_is_anothers_input(monkeypatch):
    with Session(scaler(2)) as first, Session(scaler(3)) as second:
        between, result = Buffer(first.context, 16), Buffer(first.context, 16)
        first.bind("y", between), second.bind("x", between), second.bind("y", result)
        with monkeypatch.context() as patch:
            calls = app.spy(patch, first.context.gl, "Finish", "ClientWaitSync")
            for n in range(20):
                first.enqueue({"x": X + n}), second.enqueue()
        assert not calls
        assert_array_equal(floats(result), ((X + 19) * 2 + 1) * 3 + 1)


def test_an_output_may_feed_the_next_run():
    m = Model()
    source = m.bytes(y := m.MatMul(m.input(x := noise(40, 40)), turn := np.eye(40, dtype=np.float32)[::-1] * 2))
    with Session(gpuc.compile(source)) as session:
        session.bind("x0", both := Buffer(session.context, x)), session.bind(y, both)
        for _ in range(3):
            session.enqueue()
        assert_array_equal(floats(both), (x @ turn @ turn @ turn).ravel())


@pytest.mark.parametrize("length", [5, 64])
def test_a_dynamic_batch_is_as_large_as_its_bound_input(length):
    m = Model()
    source = m.bytes(y := m.Neg(m.input(noise(1, length), ["batch", length])))
    with Session(gpuc.compile(source, dynamic_batch=True)) as session:
        session.bind(y, result := Buffer(session.context, 7 * length * 4))
        for batch in 3, 1, 7:
            session.bind("x0", Buffer(session.context, x := noise(batch, length)))
            session.enqueue()
            assert_array_equal(floats(result)[: x.size], -x.ravel())
        session.bind("x0", Buffer(session.context, noise(8, length)))
        with pytest.raises(InputError, match="the buffer has"):
            session.enqueue()


def test_state_goes_on_between_runs_of_every_kind_and_a_fence_reports_a_guard():
    with Session(accumulator()) as session:
        session.bind("y", total := Buffer(session.context, 16))
        for n, step in enumerate([session.enqueue, session.enqueue, session.run, session.enqueue, session.submit], 1):
            step({"x": X})
            assert_array_equal(floats(total), n * X)
        session.reset()
        good, bad, later = (session.enqueue({"x": x}) for x in (X, -X, X))
        assert good.wait() and later.wait()
        with pytest.raises(InputError, match="is negative"):
            bad.wait()
        assert_array_equal(floats(total), X)


def test_state_on_the_gpu_outlasts_what_is_refused():
    with Session(accumulator(dynamic_batch=True)) as session:
        session.bind("y", total := Buffer(session.context, 48))
        session.enqueue({"x": X[None]})
        session.bind("x", Buffer(session.context, np.stack([X] * 3)))
        with pytest.raises(InputError, match="state for a batch of 1, not 3"):
            session.enqueue()
        session.bind("x", None)
        with pytest.raises(InputError, match="is negative"):
            session.run({"x": -X[None]})
        session.enqueue({"x": X[None]})
        assert_array_equal(floats(total)[:4], 2 * X)


def test_refused_bindings(adopted):
    source, feeds = two_in_two_out()
    with Session(gpuc.compile(source), context=adopted) as session:
        first, second = (tensor.name for tensor in session.outputs)
        big = Buffer(adopted, 4096)
        with pytest.raises(InputError, match="bind an output first"):
            session.enqueue(feeds)
        session.bind(first, big)
        for message, arguments in {
            "no input or output 'c'": ("c", big),
            "cannot bind 'a': the buffer has 575 bytes": ("a", big.part(0, 575)),
            "starts at byte 2, and this device needs a multiple of": ("a", big.part(2)),
            "another context": ("a", Buffer(gpuc.open_context(), 4096)),
            "not ndarray": ("a", feeds["a"]),
            "does not have the dimensions": ("a", big, TensorObjectDef((1, 6, 6, 3), kind="buffer")),
            "Give scale=1/255": ("a", Texture(adopted, 6, 6)),
            "the texture is 9x9": (second, Texture(adopted, 9, 9, "float32")),
            "overlaps what": (second, big.part(256)),
        }.items():
            with pytest.raises(InputError, match=message):
                session.bind(*arguments)
        session.enqueue(feeds)
        big.close()
        with pytest.raises(GpucError, match="buffer is closed"):
            session.enqueue(feeds)


def test_the_applications_state_and_errors_do_not_matter(adopted):
    with Session(scaler(2), context=adopted) as session:
        for _ in range(2):
            assert_array_equal(session.run({"x": X})["y"], 2 * X + 1)
            app.call("glUseProgram", 0)
            for binding in range(4):
                app.call("glBindBufferBase", app.STORAGE, binding, app.make_buffer(np.zeros(64)))
            app.call("glEnable", 0xBAD)


def test_an_adopted_context_must_be_current():
    Session(scaler(2)).run({"x": X})
    with pytest.raises(DeviceError, match="no context is current"):
        gpuc.adopt_context()
    with app.own_context():
        session = Session(scaler(2), context=gpuc.adopt_context())
    with app.own_context(), app.own_context():
        pass
    with pytest.raises(GpucError, match="not current in this thread"):
        session.run({"x": X})
    session.close()
