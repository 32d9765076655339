from pathlib import Path

import numpy as np

import gpuc
from tests.harness import assert_close, noise, run_reference

MODEL = Path(__file__).parents[2] / "fixtures" / "colours.onnx"


def resident_pages():
    return int(Path("/proc/self/statm").read_text().split()[1])


def test_two_inputs_in_turn_never_give_a_stale_frame_and_memory_stays_flat():
    source = MODEL.read_bytes()
    frames = [
        {"image": noise(1, 3, 8, 12, seed=seed) + np.eye(3, dtype=np.float32)[seed, :, None, None]} for seed in (0, 1)
    ]
    with gpuc.Session(gpuc.compile(source)) as session:
        first = [session.run(frame) for frame in frames]
        for outputs, frame in zip(first, frames, strict=True):
            assert_close(outputs, run_reference(source, frame))
        assert not np.allclose(first[0]["scores"], first[1]["scores"])
        for n in range(10_000):
            if n == 1000:
                before = resident_pages()
            assert np.array_equal(session.run(frames[n % 2])["scores"], first[n % 2]["scores"])
        assert resident_pages() - before < 256
