"""Wild indices stay within their tensors, and a failing driver never passes for a run."""

import numpy as np
import pytest

import gpuc
from gpuc import DeviceError, Session
from tests.frontend.onnx.models import Model
from tests.harness import noise
from tests.runtime.handmade import scaler

WILD = np.int32([5, -6, 64, 1000, -1000, 1 << 20, 1 << 29, -(1 << 29), (1 << 31) - 1, -(1 << 31), 858993460, 107374183])
PLACES = np.float32([3, -3, 1e4, -1e9, 4e9, 1e30, -1e38, np.inf, -np.inf, np.nan, 2**31, 2**32])

LOOKUPS = {
    "Gather": lambda m, x: m.Gather(x, m.input(WILD), axis=2),
    "Gather columns": lambda m, x: m.Gather(x, m.input(WILD), axis=3),
    "GatherElements": lambda m, x: m.GatherElements(x, m.input(WILD.reshape(1, 1, 3, 4)), axis=2),
    "GatherND": lambda m, x: m.GatherND(x, m.input(WILD.reshape(3, 4).astype(np.int64))),
    "ScatterND": lambda m, x: m.ScatterND(x, m.input(WILD.reshape(3, 4).astype(np.int64)), np.ones(3, np.float32)),
    "GridSample": lambda m, x: m.GridSample(x, m.input(PLACES.reshape(1, 2, 3, 2)), mode="nearest"),
}


@pytest.mark.parametrize("target", ["portable", "host"])
@pytest.mark.parametrize("space", ["inputs", "constants", "arena"])
@pytest.mark.parametrize("lookup", LOOKUPS)
def test_an_index_out_of_range_touches_no_other_tensor(lookup, space, target):
    """The table holds numbers from 1 to 2, and its neighbours on both sides hold 1000 or more."""

    def tensor(low):
        values = np.random.default_rng(low).uniform(low, 2 * low, (1, 1, 5, 20)).astype(np.float32)
        if space == "arena":
            return m.MaxPool(m.input(values), kernel_shape=[3, 3], pads=[1] * 4)
        return m.input(values) if space == "inputs" else m.Identity(values)

    m = Model(20)
    before, table, after = tensor(1000), tensor(1), tensor(2000)
    rows = m.input(np.int32([4, 0]))
    outputs = m.Gather(before, rows, axis=2), LOOKUPS[lookup](m, table), m.Gather(after, rows, axis=2)
    with Session(gpuc.compile(m.bytes(*outputs), target=target)) as session:
        first, found, last = session.run(m.feeds).values()
    assert set(found[(found < 1) | (found > 2)]) <= {0}
    assert first.min() >= 1000 and last.min() >= 2000


def test_an_index_out_of_range_stays_within_its_sample():
    m = Model()
    x, picks = m.input(noise(1, 5), ["batch", 5]), m.input(WILD[None], ["batch", 12])
    samples = np.repeat(np.float32([[1], [2], [3]]), 5, axis=1)
    with Session(gpuc.compile(m.bytes(m.GatherElements(x, picks, axis=1)), dynamic_batch=True)) as session:
        (found,) = session.run({x: samples, picks: np.tile(WILD, (3, 1))}).values()
    assert (found == samples[:, :1]).all()


def test_a_reset_gpu_raises_from_then_on_and_a_new_session_works(monkeypatch):
    """A reset GPU drops its work without an error, and the mapped outputs keep the last run's values."""
    x = np.arange(4, dtype=np.float32)
    with Session(scaler(2)) as session, Session(scaler(3)) as neighbour:
        with session.context as gl:
            assert gl.integer(0x8256) == 0x8252, "the context must be one that tells of resets"
        session.run({"x": x})
        statuses = iter([0x8253])  # It reports a reset only until that is complete.
        monkeypatch.setattr(gl, "reset_status", lambda: next(statuses, 0))
        for each in session, session, neighbour:
            with pytest.raises(DeviceError, match="context was lost"):
                each.run({"x": x + 1})
    with Session(scaler(2)) as session:
        assert np.array_equal(session.run({"x": x})["y"], 2 * x + 1)
