import numpy as np
import pytest

from tests.frontend.tflite.builder import Builder
from tests.harness import noise

TYPES = np.float32, np.int32, np.int8


@pytest.mark.parametrize("dtype", TYPES)
def test_rearranging(dtype):
    m = Builder()
    x, y = m.input(1, 5, 1, 3, dtype=dtype), m.input(1, 5, 1, 3, dtype=dtype)
    m.op("RESHAPE", x, [3, -1])
    m.op("RESHAPE", x, new_shape=[-1, 5])
    m.op("SQUEEZE", x)
    m.op("SQUEEZE", x, squeeze_dims=[-2])
    m.op("EXPAND_DIMS", x, -1)
    m.op("TRANSPOSE", x, [3, 2, 0, 1])
    m.op("TILE", x, [2, 1, 3, 2])
    m.op("BROADCAST_TO", x, [2, 1, 5, 7, 3], version=2)
    m.op("REVERSE_V2", x, [1])
    m.op("CONCATENATION", x, y, noise(1, 5, 1, 7, dtype=dtype), axis=-1)
    m.op("PACK", x, y, x, values_count=3, axis=2)
    m.op("UNPACK", x, num=3, axis=-1, out=[dtype] * 3)
    m.op("SPLIT", 3, x, num_splits=3, out=[dtype] * 3)
    m.op("SPLIT_V", x, [1, -1, 2], 1, num_splits=3, out=[dtype] * 3)
    m.check()


def test_slices():
    m = Builder()
    x = m.input(3, 5, 7, 13)
    m.op("SLICE", x, [1, 0, 2, 3], [2, -1, 3, -1])
    m.op("SLICE", x, m.feed(np.array([1, 0, 2, 3], np.int32)), [2, 5, 3, 6])
    m.op("STRIDED_SLICE", x, [0, -1, 1, 2], [3, -99, 99, -2], [2, -1, 3, 1])
    m.op("STRIDED_SLICE", x, [2, 3, 3, 3], [0, 1, 1, 9], [1, -2, 1, 1], begin_mask=0b0010, end_mask=0b0101)
    m.op("STRIDED_SLICE", x, [-1, 2, 0, 4], [0, 3, 7, 5], [1, 1, 1, 1], shrink_axis_mask=0b1001)
    m.op("STRIDED_SLICE", x, [1, 0, 2], [3, 0, 9], [1, 1, 2], ellipsis_mask=0b010)
    m.op("STRIDED_SLICE", x, [0, 0, 5], [0, 0, 6], [1, 1, 1], ellipsis_mask=1, new_axis_mask=0b010, shrink_axis_mask=4)
    m.op("STRIDED_SLICE", x, [1, 1], [2, 4], [1, 1])
    m.op("STRIDED_SLICE", x, [1, 1, 2, 3], [1, 2, 3, 4], [1, 1, 1, 1], offset=True)
    m.op("STRIDED_SLICE", x, [0, 3, 0, 0], [3, 3, 7, 13], [1, 1, 1, 1])
    m.check()


def test_padding():
    m = Builder()
    x, pads = m.input(2, 5, 7, 3), [[1, 0], [2, 1], [0, 3], [1, 2]]
    m.op("PAD", x, pads)
    m.op("PADV2", x, pads, [-2.5])
    m.op("PADV2", x, pads, m.input(1))
    m.op("MIRROR_PAD", x, pads, mode=0)
    m.op("MIRROR_PAD", x, pads, mode=1)
    m.op("DILATE", x, [1, 2, 3, 1], 0.5)
    m.op(
        "STABLEHLO_PAD",
        x,
        1.5,
        edge_padding_low=[0, 1, 2, 0],
        edge_padding_high=[1, 0, -1, 0],
        interior_padding=[0, 2, 0, 1],
    )
    m.check()


@pytest.mark.parametrize("channels", [1, 5])
def test_blocks(channels):
    m = Builder()
    m.op("DEPTH_TO_SPACE", m.input(2, 3, 5, channels * 9), block_size=3)
    m.op("SPACE_TO_DEPTH", m.input(2, 6, 10, channels), block_size=2)
    m.op("SPACE_TO_BATCH_ND", m.input(2, 5, 7, channels), [2, 3], [[1, 0], [1, 1]])
    m.op("SPACE_TO_BATCH_ND", m.input(1, 7, channels), [4], [[2, 3]])
    m.op("BATCH_TO_SPACE_ND", m.input(12, 3, 3, channels), [2, 3], [[1, 0], [1, 2]])
    m.op("BATCH_TO_SPACE_ND", m.input(4, 3, channels), [4], [[0, 3]])
    m.check()


def test_shapes():
    m = Builder()
    x = m.input(3, 1, 5)
    shape = m.op("SHAPE", x, to=np.int32, out_type=2)
    m.op("SHAPE", x, to=np.int64, out_type=4)
    m.op("FILL", m.op("BROADCAST_ARGS", shape, [7, 1]), m.input(), to=np.float32)
    m.op("RANGE", 20, m.op("RANK", x, to=np.int32), -3)
    m.op("RANGE", 0.5, 2.0, 0.4)
    m.check()


def indices(m, extent, *shape, dtype=np.int32):
    return m.feed(noise(*shape, dtype=dtype) % extent)


@pytest.mark.parametrize("dtype", TYPES)
def test_gathers(dtype):
    m = Builder()
    x = m.input(3, 5, 13, dtype=dtype)
    m.op("GATHER", x, indices(m, 5, 2, 3), axis=1)
    m.op("GATHER", x, indices(m, 13, 7, dtype=np.int64), axis=-1)
    m.op("GATHER", x, indices(m, 13, 3, 2), axis=2, batch_dims=1)
    m.op("GATHER", x, indices(m, 5, 3, 2), axis=1, batch_dims=-1)
    m.op("GATHER", x, 2)
    m.op("GATHER", x, [4, 0, 3], axis=1)
    m.op("GATHER_ND", x, indices(m, 3, 7, 2))
    m.op("GATHER_ND", x, indices(m, 3, 2, 2, 3))
    m.check()


def test_other_lookups():
    m = Builder()
    x = m.input(3, 5, 13)
    m.op("EMBEDDING_LOOKUP", indices(m, 3, 7), x, like=x)
    for axis in 0, 1, -1:
        m.op("ONE_HOT", m.feed(np.array([[0, -1, 4], [5, 2, 2]], np.int32)), 5, 2.5, -1.0, axis=axis, like=x)
    m.op("REVERSE_SEQUENCE", x, indices(m, 5, 3), seq_dim=1, batch_dim=0)
    slices = {"offset_dims": [1, 2], "collapsed_slice_dims": [1], "slice_sizes": [3, 1, 4], "index_vector_dim": 1}
    m.op(
        "STABLEHLO_GATHER",
        x,
        m.feed(np.array([[1, 2], [11, 4]], np.int32)),
        start_index_map=[2, 1],
        shape=(2, 3, 4),
        **slices,
    )
    m.check()


def test_scatters():
    m = Builder()
    x = m.input(7, 3, 5)
    m.op("SCATTER_ND", indices(m, 4, 7, 1), x, [6, 3, 5], like=x)
    m.op("SPARSE_TO_DENSE", m.feed(np.array([[0, 1], [2, 4]], np.int32)), [3, 5], m.input(2), -1.0, like=x)
    for start in [2, 0, 1], [9, 1, -3]:
        m.op("DYNAMIC_UPDATE_SLICE", x, m.input(2, 3, 3), m.feed(np.array(start, np.int32)))
    m.op("SEGMENT_SUM", x, [0, 0, 1, 1, 1, 2, 3])
    for name in "SUM", "PROD", "MAX", "MIN":
        m.op(f"UNSORTED_SEGMENT_{name}", x, m.feed(np.array([2, 0, -1, 2, 1, 0, 2], np.int32)), 3)
    m.op("MATRIX_DIAG", x)
    m.op("MATRIX_SET_DIAG", x, m.input(7, 3))
    m.op("MATRIX_SET_DIAG", m.input(5, 3), m.input(3))
    m.check()
