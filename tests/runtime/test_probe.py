from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuc import GpucError, InputError, Session
from gpuc.artifact import Range, Space, State
from gpuc.runtime import Probe, timers
from tests.runtime.handmade import model, scaler, shader

X = np.array([1, 2, 3, 4], np.float32)


def floats(probe, space, offset=0):
    return probe.read(Range(space, offset, 16)).view(np.float32)


@pytest.fixture(params=["clock", "queries"])
def both_timers(request, monkeypatch):
    if request.param == "queries":
        monkeypatch.setattr(timers, "has_timer", lambda device: True)


def test_programs_run_one_at_a_time_and_every_buffer_is_read_and_written():
    with Probe(scaler(3)) as probe:
        probe.feed({"x": X})
        assert_array_equal(floats(probe, Space.INPUTS), X)
        probe.run(0)
        assert_array_equal(floats(probe, Space.ARENA), 3 * X)
        probe.write(Range(Space.ARENA, 4, 4), np.float32([9]).view(np.uint8))
        probe.run(1)
        assert_array_equal(floats(probe, Space.OUTPUTS), [4, 10, 10, 13])
        probe.write(Range(Space.CONSTANTS, 0, 4), np.float32([5]))
        probe.run(0)
        assert_array_equal(floats(probe, Space.ARENA), 5 * X)
        assert probe.read(Range(Space.ARENA, 256, 0)).size == 0


def test_feeding_zeroes_the_state():
    with Probe(model(states=(State(16, 32, 16),))) as probe:
        probe.write(Range(Space.INPUTS, 16, 16), X)
        probe.feed({"x": X})
        assert not floats(probe, Space.INPUTS, 16).any()


def test_a_dynamic_batch():
    with Probe(scaler(2, dynamic_batch=True)) as probe:
        for batch in 1, 3, 2, 5:
            probe.feed({"x": X * np.arange(1, batch + 1, dtype=np.float32)[:, None]})
            probe.time([0, 1])
            assert_array_equal(floats(probe, Space.OUTPUTS, 256 * (batch - 1)), 2 * batch * X + 1)
        with pytest.raises(InputError, match="not 0"):
            probe.feed({"x": np.zeros((0, 4), np.float32)})


def test_timing_issues_each_pass_and_warms_a_program_once(both_timers):
    with Probe(model(shader("y[i] += 1.0;"), shader("y[i] += 100.0;"))) as probe:
        probe.write(Range(Space.OUTPUTS, 0, 16), 0 * X)
        assert probe.time([0], repeats=3) >= 0 and floats(probe, Space.OUTPUTS)[0] == 4
        assert probe.time([0], repeats=3) >= 0 and floats(probe, Space.OUTPUTS)[0] == 7
        assert len(probe.time_each(runs=2)) == 2 and floats(probe, Space.OUTPUTS)[0] == 7 + 303 + 1  # One lead.


def test_a_model_with_no_programs(both_timers):
    with Probe(model()) as probe:
        probe.feed({"x": X})
        assert probe.time_each() == [] and min(probe.time_transfers()) > 0


def test_which_drivers_have_a_timer():
    with Probe(model(), "software") as probe:
        gpu = replace(probe.device, software=False)
        bare = replace(gpu, limits=replace(gpu.limits, extensions=()))
        devices = probe.device, gpu, bare, replace(bare, version="4.5")
        assert [timers.has_timer(device) for device in devices] == [False, True, False, True]


def test_a_probe_and_a_session_take_turns():
    with Session(scaler(2)) as session, Probe(scaler(3)) as probe:
        probe.feed({"x": X})
        for _ in range(2):
            assert_array_equal(session.run({"x": X})["y"], 2 * X + 1)
            probe.time([0, 1])
            assert_array_equal(floats(probe, Space.OUTPUTS), 3 * X + 1)


def test_refusals():
    with Probe(scaler(2)) as probe:
        with pytest.raises(InputError, match="'x' is missing"):
            probe.feed({})
        with pytest.raises(InputError, match="outside the buffer, which has 256"):
            probe.read(Range(Space.ARENA, 250, 16))
        with pytest.raises(InputError, match="has 4 bytes, and the array has 16"):
            probe.write(Range(Space.ARENA, 0, 4), X)
    with pytest.raises(GpucError, match="probe is closed"):
        probe.run(0)
