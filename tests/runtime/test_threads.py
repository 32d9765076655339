"""Sessions among threads, other contexts and other processes, and what they leave behind."""

import asyncio
import gc
import os
import threading
import warnings
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import nullcontext, suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuc
from gpuc import Buffer, DeviceError, GpucError, InputError, Session, Texture
from gpuc.artifact import Guard
from gpuc.runtime import discovery, staging
from tests.cli.conftest import FIXTURES
from tests.runtime import application as app
from tests.runtime.handmade import model, scaler, shader
from tests.runtime.test_long_runs import resident_pages
from tests.runtime.test_session import X


def in_a_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def test_one_thread_loads_another_runs_and_a_third_closes():
    session = in_a_new_thread(Session, scaler(2))
    for _ in range(2):
        assert_array_equal(session.run({"x": X})["y"], 2 * X + 1)
        assert_array_equal(in_a_new_thread(session.run, {"x": -X})["y"], 1 - 2 * X)
    in_a_new_thread(session.close)
    for use in session.run, session.submit, session.enqueue:
        for _ in range(5):  # A refusal gives its lane back.
            with pytest.raises(GpucError, match="this session is closed"):
                use({"x": X})


def test_many_threads_share_sessions():
    def work(n):
        session = sessions[n % 2]
        outputs = session.run({"x": X + n}) if n % 3 else session.submit({"x": X + n}).result()
        return outputs["y"]

    with Session(scaler(0)) as even, Session(scaler(1)) as odd, ThreadPoolExecutor(8) as pool:
        sessions = even, odd
        assert_array_equal(list(pool.map(work, range(600))), [(X + n) * (n % 2) + 1 for n in range(600)])


def test_threads_that_end_give_their_native_contexts_back():
    with Session(scaler(2)) as session:
        in_a_new_thread(session.run, {"x": X})
        before = len(session.context._seats)
        for _ in range(20):
            in_a_new_thread(session.run, {"x": X})
        assert len(session.context._seats) == before


def test_what_one_thread_enqueued_another_sees():
    with Session(scaler(2)) as session, ThreadPoolExecutor(1) as pool:
        session.bind("y", result := Buffer(session.context, 16))
        for n in range(50):
            pool.submit(session.enqueue, {"x": X + n}).result()
            assert_array_equal(result.read().view(np.float32), 2 * (X + n) + 1)


def test_a_foreign_context_stays_current_with_its_state():
    earlier = Session(scaler(3))
    earlier.run({"x": X})
    with app.own_context() as handle:
        name = app.make_buffer(X)
        discovery._probe.cache_clear()
        steps = [
            gpuc.list_devices,
            lambda: earlier.run({"x": X}),
            lambda: earlier.submit({"x": X}).result(),
            lambda: Session(scaler(2)).close(),
            lambda: earlier.run({}),
            lambda: Session(model(shader("nonsense"))),
            earlier.close,
        ]
        for step in steps:
            with suppress(GpucError) if step in steps[4:6] else nullcontext():
                step()
            app.call("glGetIntegerv", 0x90D3, bound := np.zeros(1, np.int32))
            assert (app.current(), bound[0]) == (handle, name)


@pytest.mark.parametrize("mapped", [True, False])
def test_submitted_runs_keep_their_own_inputs_and_outputs(mapped, monkeypatch):
    if not mapped:
        monkeypatch.setattr(staging, "buffer_storage_function", lambda device: None)
    with Session(scaler(2, dynamic_batch=True)) as session:
        x, futures = np.empty((9, 4), np.float32), []
        for n in range(40):
            x[:] = n
            futures.append(session.submit({"x": x[: n // 4]}))
        assert all(isinstance(future, Future) for future in futures)
        for n, future in reversed(list(enumerate(futures))):
            assert_array_equal(future.result()["y"], np.full((n // 4, 4), 2 * n + 1))


def test_futures_finish_with_nobody_asking():
    async def awaited():
        return await asyncio.wrap_future(session.submit({"x": X}))

    with Session(scaler(2)) as session:
        assert len(list(as_completed([session.submit({"x": X}) for _ in range(5)], timeout=60))) == 5
        assert_array_equal(asyncio.run(awaited())["y"], 2 * X + 1)
        chained, again = [], threading.Event()
        session.submit({"x": X}).add_done_callback(lambda f: (chained.append(session.submit({"x": -X})), again.set()))
        assert again.wait(60)
        assert_array_equal(chained[0].result(60)["y"], 1 - 2 * X)
        last = session.submit({"x": X})
    assert last.done()


def test_a_guard_fails_only_its_own_future():
    guarded = model(shader("y[i] = x[i]; y[i + 4] = float(x[i] < 0.0);"), guards=(Guard(16, "negative"),))
    with Session(guarded) as session:
        good, bad, later = (session.submit({"x": x}) for x in (X, -X, 2 * X))
        assert_array_equal([good.result()["y"], later.result()["y"]], [X, 2 * X])
        assert isinstance(bad.exception(), InputError)


def test_a_forked_child_is_refused_and_may_close():
    with Session(scaler(2)) as session, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        buffer = Buffer(session.context, 16)
        session.submit({"x": X})
        if not (child := os.fork()):
            try:
                for use in (
                    lambda: session.run({"x": X}),
                    lambda: session.submit({"x": X}),
                    buffer.read,
                    gpuc.open_context,
                ):
                    with pytest.raises(DeviceError, match="does not survive a fork"):
                        use()
                session.close(), buffer.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0


@pytest.fixture
def live_objects(monkeypatch):
    """Counts the buffers, textures, samplers, programs, shaders and syncs that exist."""
    context, syncs = gpuc.open_context(), set()
    make, delete = context.gl.FenceSync, context.gl.DeleteSync
    monkeypatch.setattr(context.gl, "FenceSync", lambda *a: (syncs.add(sync := make(*a)), sync)[1])
    monkeypatch.setattr(context.gl, "DeleteSync", lambda sync: (syncs.discard(sync), delete(sync)))

    def count():
        gc.collect()
        with context as gl:
            names = range(1, 2 * max(app.generate("Buffers"), newest := gl.CreateProgram()) + 1000)
            gl.DeleteProgram(newest)
            kinds = "Buffer", "Texture", "Sampler", "Program", "Shader"
            return [sum(app.exists(kind, name) for name in names) for kind in kinds], len(syncs)

    return count


def use_every_way(session, frame, result, image):
    session.bind("image", None), session.bind("scores", None)
    session.run({"image": image}), session.submit({"image": image}).result()
    session.bind("image", frame, scale=1 / 255), session.bind("scores", result)
    session.enqueue().wait()
    session.enqueue()


@pytest.mark.parametrize("target", ["portable", "host"])
def test_runs_and_cycles_leave_memory_and_objects_flat(live_objects, target):
    compiled, image = gpuc.compile(FIXTURES / "colours.onnx", target=target), np.ones((1, 3, 8, 12), np.float32)

    def cycle(n, rounds=1):
        session = Session(compiled)
        frame, result = Texture(session.context, 20, 20), Buffer(session.context, 12)
        for _ in range(rounds):
            use_every_way(session, frame, result, image)
        if n % 2:  # Half are only dropped.
            session.close(), frame.close(), result.close()
        with pytest.raises(DeviceError):
            Session(model(shader(""), shader("nonsense")))

    for n in range(30):
        cycle(n, rounds=10)
    with Session(compiled) as session:  # The thread that finishes futures gets a native context, once.
        session.submit({"image": image}).result(timeout=60)
    (objects, syncs), pages = live_objects(), resident_pages()
    for n in range(200):
        cycle(n)
    cycle(1, rounds=2500)  # Of four runs each.
    after, later_syncs = live_objects()
    # A native context that is idle holds on to its last program, and to its last fence.
    idle = len(gpuc.open_context()._seats)
    assert after[:3] == objects[:3] and np.all(np.subtract([*after[3:], later_syncs], [*objects[3:], syncs]) <= idle)
    assert resident_pages() - pages < 2048
