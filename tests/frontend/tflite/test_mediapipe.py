"""LiteRT lacks most of these, so they are compared with their definitions. tests/models compares with MediaPipe."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.frontend.tflite.builder import Builder
from tests.harness import assert_close, assert_matches_cpu, noise, run_gpuc

SAME, VALID = 1, 2


def int32s(*values):
    return np.array(values, "<i4").tobytes()


def assert_gives(m, *expected):
    got = run_gpuc(m.build(), m.feeds)
    assert_close(got, {name: np.asarray(x, np.float32) for name, x in zip(got, expected, strict=True)})


@pytest.mark.parametrize(("size", "padding", "height", "width"), [(2, SAME, 8, 12), (3, VALID, 9, 13)])
def test_transposed_convolution(size, padding, height, width):
    m = Builder()
    operands = m.input(1, 4, 6, 5), noise(3, size, size, 5), noise(3)
    m.op("Convolution2DTransposeBias", *operands, shape=(1, height, width, 3), custom=int32s(padding, 2, 2))
    assert_matches_cpu(m.build(), m.feeds)


def test_pooling_with_indices_and_unpooling():
    m, x = Builder(), np.round(noise(2, 4, 9, 5))
    options = int32s(SAME, 3, 2, 3, 2, 0, 0, 0, 0, 0)
    pooled, indices = m.op("MaxPoolingWithArgmax2D", m.feed(x), out=[np.float32] * 2, custom=options)
    m.output(pooled, indices, m.op("MaxUnpooling2D", pooled, indices, custom=options))

    peaks, places, restored = np.zeros((2, 2, 3, 5)), np.zeros((2, 2, 3, 5)), np.zeros(x.shape)
    for n, row, column, c in np.ndindex(peaks.shape):
        window = np.s_[n, 2 * row : 2 * row + 2, 3 * column : 3 * column + 3, c]
        first = x[window].argmax()
        peaks[n, row, column, c] = restored[window].flat[first] = x[window].max()
        places[n, row, column, c] = first + 0.1
    assert_gives(m, peaks, places, restored)


def tents(image, x, y):
    """Bilinear interpolation as a sum over every pixel."""
    down, across = (
        np.maximum(1 - abs(at[..., None] - np.arange(n)), 0) for at, n in zip((y, x), image.shape, strict=False)
    )
    return np.einsum("...h,...w,hwc->...c", down, across, image)


def test_resampler():
    m, images, positions = Builder(), noise(2, 5, 7, 3), noise(2, 3, 9, 2) * 3 + 2
    m.op("Resampler", m.feed(images), m.feed(positions), custom=b"")
    assert_gives(m, [tents(image, at[..., 0], at[..., 1]) for image, at in zip(images, positions, strict=True)])


def test_cropping_around_landmarks():
    """The landmarks are the corners of a 6 by 2 box, which is turned by 0.5 about (3, 4)."""
    turn = np.array([[np.cos(0.5), -np.sin(0.5)], [np.sin(0.5), np.cos(0.5)]])
    corners = np.array([[-3, -1], [3, -1], [3, 1], [-3, 1], [40, 40]]) @ turn.T + (3, 4)
    landmarks, image, points = np.float32(np.pad(corners, [(0, 0), (0, 1)])[None]), noise(1, 9, 7, 5), noise(1, 13, 3)
    size = {"output_height": 5, "output_width": 3}
    box = {"subset_idxs": [0, 1, 2, 3], "left_rotation_idx": 1, "right_rotation_idx": 2, "scale_x": 1.5, "scale_y": 2.0}

    m = Builder()
    custom = flexbuffers.Dumps(size | box | {"target_rotation_radians": np.pi / 2})
    matrix = m.op("Landmarks2TransformMatrix", m.feed(landmarks), version=2, custom=custom)
    crop = m.op("TransformTensorBilinear", m.feed(image), matrix, version=2, custom=flexbuffers.Dumps(size))
    m.output(matrix, crop, m.op("TransformLandmarks", m.feed(points), matrix, version=2, custom=b""))

    want = np.eye(4)
    want[:2, :2] = turn * (6 * 1.5 / 3, 2 * 2 / 5)
    want[:2, 3] = (3, 4) - want[:2, :2] @ (3 / 2, 5 / 2)
    x, y = np.moveaxis((np.dstack(np.meshgrid(range(3), range(5))) + 0.5) @ want[:2, :2].T + want[:2, 3] - 0.5, -1, 0)
    inside = (x >= 0) & (x <= 6) & (y >= 0) & (y <= 8)
    assert 0 < inside.sum() < inside.size
    assert_gives(m, [want], [tents(image[0], x, y) * inside[..., None]], points @ want[:3, :3].T + want[:3, 3])
