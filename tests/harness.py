"""Runs a model through gpuc and through its CPU reference, and compares the two."""

import numpy as np

import gpuc
from gpuc.reference import Reference


def run_gpuc(model, feeds, **options):
    with gpuc.Session(gpuc.compile(model, **options)) as session:
        return session.run(feeds)


def run_reference(model, feeds, xnnpack=True):
    """LiteRT's or ONNX Runtime's outputs, by name."""
    return Reference(model, xnnpack=xnnpack).run(feeds)


def assert_close(got, want, tolerance=1e-4, steps=0):
    """Floats agree within `tolerance` of each output's largest value (or of 1), and integers within `steps`."""
    assert list(got) == list(want)
    for name, expected in want.items():
        assert (got[name].shape, got[name].dtype) == (expected.shape, expected.dtype), name
        wide = expected.astype(np.float64)
        slack = tolerance * np.abs(wide[np.isfinite(wide)]).max(initial=1) if expected.dtype.kind == "f" else steps
        np.testing.assert_allclose(got[name].astype(np.float64), wide, rtol=0, atol=slack, err_msg=name)


def assert_matches_cpu(model, feeds, tolerance=1e-4, steps=0, **options):
    assert_close(run_gpuc(model, feeds, **options), run_reference(model, feeds), tolerance, steps)


def noise(*shape, dtype=np.float32, seed=0):
    """Seeded data: normal floats, or integers over the whole range of 8-bit types and up to 100 for wider ones."""
    rng, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize == 1 else (-100, 100)
    return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype)
