import numpy as np
import pytest

from gpuc import ir
from gpuc.ops.order import arg_extreme, cumulative, top_k
from tests.harness import noise


def meaning(function, array):
    results = function(ir.placeholder("x", array.shape, array.dtype))
    return ir.evaluate(results, {"x": array})


def largest_tensor(results):
    return max(x.size for x in ir.ancestors(results))


@pytest.mark.parametrize("function", ["min", "max"])
def test_arg_extreme_takes_the_first_or_last_of_a_tie(function):
    array = noise(3, 13, 5, dtype=np.int32) % 3
    first, last = meaning(lambda x: [arg_extreme(function, x, 1), arg_extreme(function, x, -2, last=True)], array)
    find = getattr(np, f"arg{function}")
    np.testing.assert_array_equal(first, find(array, 1, keepdims=True))
    np.testing.assert_array_equal(last, 12 - find(array[:, ::-1], 1, keepdims=True))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize(("n", "k"), [(1, 1), (7, 0), (7, 7), (129, 3), (3001, 1), (1500, 40)])
def test_top_k_is_a_stable_sort(n, k, dtype, largest):
    array = noise(2, n, 3, dtype=dtype)
    values, indices = meaning(lambda x: top_k(x, k, 1, largest), array)
    want = np.argsort(array * (-1.0 if largest else 1.0), axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(indices, want)
    np.testing.assert_array_equal(values, np.take_along_axis(array, want, 1))


def test_top_k_never_picks_its_own_padding():
    _, indices = meaning(lambda x: top_k(x, 5, 0), np.full(130, -np.inf, np.float32))
    np.testing.assert_array_equal(indices, range(5))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("n", [1, 32, 33, 1100])
def test_cumulative_sum(n, exclusive, reverse):
    array = noise(2, n, 3, dtype=np.int32)
    (got,) = meaning(lambda x: [cumulative("add", x, 1, exclusive, reverse)], array)
    step = -1 if reverse else 1
    np.testing.assert_array_equal(got, np.cumsum(array[:, ::step], 1)[:, ::step] - array * exclusive)


def test_cumulative_product():
    array = 1 + noise(70) / 10
    np.testing.assert_allclose(meaning(lambda x: [cumulative("mul", x, 0)], array)[0], np.cumprod(array), rtol=1e-5)


def test_long_axes_take_linear_work():
    x = ir.placeholder("x", [50_000], np.float32)
    assert largest_tensor(top_k(x, 5, 0)) < 100 * x.size
    assert largest_tensor([cumulative("add", x, 0)]) < 100 * x.size
