"""Images and arrays, as people save them, become the same tensor as a clean one."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from gpuc import InputError
from gpuc.artifact import Quantization, Tensor
from gpuc.cli.inputs.arrays import fit_array
from gpuc.cli.inputs.images import fit_image, open_image
from gpuc.cli.pixels import parse_scaling
from tests.harness import noise

pytestmark = pytest.mark.filterwarnings("error")


def tensor(shape, dtype="float32", quantization=None):
    return Tensor("x", shape, dtype, dtype, 0, quantization)


def read(image, shape, dtype="uint8", quantization=None, scaling=(None, None, None), format="PNG", **saving):
    image.save(file := io.BytesIO(), format, **saving)
    array = fit_image(open_image(file, "image"), tensor(shape, dtype, quantization), parse_scaling(*scaling))
    assert array.dtype == dtype
    return array


def test_an_image_is_turned_upright_in_either_layout():
    pixels = np.arange(5 * 7 * 3, dtype=np.uint8).reshape(5, 7, 3)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = Image.fromarray(np.rot90(pixels))
    assert_array_equal(read(sideways, (-1, 5, 7, 3), exif=exif), pixels[None], strict=True)
    assert_array_equal(read(sideways, (3, 5, 7), exif=exif), pixels.transpose(2, 0, 1), strict=True)


@pytest.mark.parametrize(("mode", "colour"), [("L", 90), ("LA", (90, 255)), ("P", (90,) * 3), ("I;16", 90 << 8)])
@pytest.mark.parametrize("shape", [(1, 6, 5, 3), (1, 1, 6, 5)])
def test_any_mode_and_size_of_image(mode, colour, shape):
    assert_array_equal(read(Image.new(mode, (9, 2), colour), shape), np.full(shape, 90, np.uint8), strict=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"dtype": "int8"}, [-128, -77, 127]),
        ({"dtype": "float32", "scaling": ((-1, 1), None, None)}, [-1, -0.6, 1]),
        ({"dtype": "float32", "scaling": (None, (0.5, 0.1, 0), (0.5,))}, [-1, 0.2, 2]),
        ({"dtype": "float32", "scaling": ((0, 255), (1,), (2,))}, [-0.5, 25, 127]),
        (
            {"dtype": "int8", "scaling": ((-1, 1), None, None), "quantization": Quantization((0.01,), (50,))},
            [-50, -10, 127],
        ),
    ],
)
def test_pixel_scaling(options, expected):
    assert_allclose(read(Image.new("RGB", (2, 2), (0, 51, 255)), (1, 1, 1, 3), **options).ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("mode", "colour", "saving"),
    [
        ("RGBA", (90, 90, 90, 128), {}),
        ("P", (90,) * 3, {"transparency": b"\x80"}),
        ("CMYK", (165, 165, 165, 0), {"format": "TIFF"}),
        ("L", 90, {"format": "JPEG", "progressive": True}),
        ("I", 90 << 8, {"format": "PPM"}),
        ("RGB", (90,) * 3, {"format": "WEBP", "lossless": True}),
    ],
)
def test_other_formats_and_transparency(mode, colour, saving):
    assert_array_equal(read(Image.new(mode, (9, 2), colour), (1, 3, 6, 5), **saving), 90)


def test_pixels_of_no_known_range_are_refused():
    with pytest.raises(InputError, match="32-bit pixels"):
        read(Image.new("F", (2, 2), 0.5), (1, 2, 2, 1), format="TIFF")


X = noise(1, 3, 5, 7)


@pytest.mark.parametrize("batch", [1, -1])
@pytest.mark.parametrize(
    "array",
    [
        X,
        X.astype(float),
        X.astype(">f4"),
        np.asfortranarray(X),
        X[0],
        X[None],
        X.transpose(0, 2, 3, 1),
        X[0].transpose(1, 2, 0),
    ],
)
def test_an_array_in_any_form(array, batch):
    assert_array_equal(fit_array(array, tensor((batch, 3, 5, 7)), None), X[None], strict=True)


def test_nchw_goes_into_an_nhwc_model_and_an_exact_fit_is_never_turned():
    assert_array_equal(fit_array(X, tensor((1, 5, 7, 3)), None)[0], X.transpose(0, 2, 3, 1))
    assert_array_equal(fit_array(cube := noise(3, 3, 3), tensor((1, 3, 3, 3)), None)[0, 0], cube)


def test_samples_are_runs_unless_the_batch_is_dynamic():
    assert fit_array(noise(6, 4), tensor((1, 4)), None).shape == (6, 1, 4)
    assert fit_array(noise(6, 4), tensor((-1, 4)), None).shape == (1, 6, 4)


def test_an_array_of_pixels_is_scaled_as_an_image_is():
    pixels, model = noise(5, 7, 3, dtype=np.uint8), tensor((1, 3, 5, 7))
    scaled = fit_array(pixels, model, parse_scaling(None, (0.1, 0.2, 0.3), (0.5,)))
    assert_allclose(scaled[0, 0], ((pixels / 255 - [0.1, 0.2, 0.3]) / 0.5).transpose(2, 0, 1), atol=1e-6)
    with pytest.raises(InputError, match="--range LO,HI"):
        fit_array(pixels, model, None)


@pytest.mark.parametrize(
    ("array", "model", "message"),
    [
        (noise(7, 5), tensor((1, 5, 7)), r"but is float32 \[7, 5\]"),
        (noise(3, 5, 7), tensor((1, 1, 5, 7)), "must be"),
        (noise(4, 2), tensor((2, 2)), "must be"),
        (noise(0, 2), tensor((1, 2)), "must be"),
        (np.float32([0.5]), tensor((1,), "int64"), "value 0.5"),
        (np.float32([np.nan]), tensor((1,), "int32"), "value nan"),
        (np.int64([2**24 + 1]), tensor((1,)), "value 16777217"),
        (np.int8([-1]), tensor((1,), "uint8"), "value -1"),
        (np.int32([2]), tensor((1,), "bool"), "value 2"),
        (np.complex64([1j]), tensor((1,)), "holds complex64"),
        (np.array(["1"]), tensor((1,)), "holds <U1"),
        (np.float32([0]), tensor((1,), "int8", Quantization((0.5,), (3,))), r"round\(x / 0.5\) \+ 3"),
    ],
)
def test_refused_arrays(array, model, message):
    with pytest.raises(InputError, match=message):
        fit_array(array, model, None)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    arrays.arrays(arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes(), 1),
    st.sampled_from(["bool", "uint8", "int8", "int32", "int64", "float32"]),
)
def test_a_cast_keeps_the_value_or_is_refused(array, dtype):
    if array.dtype.kind == "f" and dtype == "float32":
        array = array.clip(-6e4, 6e4).astype(np.float16).astype(array.dtype)
    with np.errstate(all="ignore"):
        exact = array.astype(dtype).item() == array.item() or (np.isnan(array[0]) and dtype == "float32")
    if exact:
        assert_array_equal(fit_array(array, tensor((1,), dtype), None)[0], array)
    else:
        with pytest.raises(InputError, match="cannot hold"):
            fit_array(array, tensor((1,), dtype), None)
