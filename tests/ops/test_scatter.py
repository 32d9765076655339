import numpy as np
import pytest

from gpuc import ir
from gpuc.errors import ModelError
from gpuc.ops.scatter import scatter_elements, scatter_nd
from tests.harness import noise

COMBINE = {None: lambda _, new: new, "add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}

pytestmark = [pytest.mark.parametrize("reduction", COMBINE)]


def meaning(function, data, indices, updates, known, *arguments):
    feeds = {"data": data, "indices": indices, "updates": updates}
    x, i, u = (ir.placeholder(name, array.shape, array.dtype) for name, array in feeds.items())
    return ir.evaluate([function(x, ir.constant(indices) if known else i, u, *arguments)], feeds)[0]


@pytest.mark.parametrize("known", [False, True])
def test_scatter_nd_with_repeated_and_negative_indices(known, reduction):
    data, indices, updates = noise(3, 4, 5), noise(2, 7, 2, dtype=np.int64) % 6 - 3, noise(2, 7, 5)
    want = data.copy()
    for i in np.ndindex(2, 7):
        want[*indices[i]] = COMBINE[reduction](want[*indices[i]], updates[i])
    np.testing.assert_allclose(meaning(scatter_nd, data, indices, updates, known, reduction), want, atol=1e-6)


@pytest.mark.parametrize("known", [False, True])
def test_scatter_elements_with_indices_smaller_than_the_data(known, reduction):
    data, indices, updates = noise(3, 4, 5), noise(2, 7, 3, dtype=np.int64) % 8 - 4, noise(2, 7, 3)
    want = data.copy()
    for i in np.ndindex(indices.shape):
        place = i[0], indices[i], i[2]
        want[place] = COMBINE[reduction](want[place], updates[i])
    np.testing.assert_allclose(meaning(scatter_elements, data, indices, updates, known, 1, reduction), want, atol=1e-6)


def test_a_constant_index_out_of_range_is_refused(reduction):
    with pytest.raises(ModelError, match="out of range"):
        meaning(scatter_nd, noise(3), np.array([[3]]), noise(1), True, reduction)
