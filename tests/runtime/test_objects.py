"""Buffers, textures, converters and ties."""

import gc
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gpuc
from gpuc import Buffer, GpucError, InputError, TensorObjectConverterBuilder, TensorTie, TensorTieDef, Texture
from gpuc import TensorObjectDef as Def
from gpuc.runtime.objects.definition import DTYPES, KINDS, LAYOUTS
from tests.harness import noise
from tests.runtime import application as app


def test_an_owning_buffer(adopted):
    data = noise(15, dtype=np.uint8)
    with Buffer(adopted, data) as buffer:
        assert_array_equal(app.read_buffer(buffer.name, 15), data)
        buffer.part(4, 3).write(b"abc")
        assert bytes(buffer.read()) == bytes(data[:4]) + b"abc" + bytes(data[7:])
        part = buffer.part(8)
    assert not app.exists("Buffer", buffer.name)
    for closed in buffer, part:
        with pytest.raises(GpucError, match="buffer is closed"):
            closed.read()
    assert [Buffer(adopted, each).size for each in (0, 7, Def((2, 3, 5, 6), "float16", "DHWC4"))] == [0, 7, 480]


def test_a_dropped_buffer_goes_at_the_contexts_next_use_and_not_in_its_finalizer(adopted):
    name = Buffer(adopted, 16).name
    gc.collect()
    assert app.exists("Buffer", name)
    with adopted:
        assert not app.exists("Buffer", name)


def test_what_is_borrowed_is_never_deleted(adopted):
    name, texture = app.make_buffer(np.arange(8, dtype=np.int32)), app.make_texture(noise(2, 3, 4, dtype=np.uint8))
    with Buffer.borrow(adopted, name, size=8, offset=16) as buffer, Texture.borrow(adopted, texture) as image:
        assert_array_equal(buffer.read().view(np.int32), [4, 5])
        assert (image.width, image.height, image.dtype, image.writable) == (3, 2, "uint8", False)
    Buffer.borrow(adopted, name), Texture.borrow(adopted, texture)
    gc.collect()
    with adopted:
        assert app.exists("Buffer", name) and app.exists("Texture", texture)


def test_refused_objects(adopted):
    name = app.make_buffer(np.zeros(32, np.uint8))
    borrowed = Buffer.borrow(adopted, name)
    for message, attempt in {
        "bytes 16 to 48 are outside": lambda: Buffer.borrow(adopted, name, 32, 16),
        "999 is not a buffer": lambda: Buffer.borrow(adopted, 999),
        "999 is not a 2-D texture": lambda: Texture.borrow(adopted, 999),
        "made from a number of bytes": lambda: Buffer(adopted, -1),
        "has 32 bytes, and the data has 40": lambda: borrowed.write(bytes(40)),
        "not 0x3": lambda: Texture(adopted, 0, 3),
        "no layout 'NHWC'": lambda: Def((1, 2, 3, 4), layout="NHWC"),
        r"\(batch, height, width, channels\)": lambda: Def((2, 3)),
        "was deleted": lambda: (app.delete("Buffers", name), borrowed.read()),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()


def laid_out(values, definition):
    """BHWC numbers as a definition's array, by the documented rules."""
    if "int" in definition.dtype:
        values = np.clip(np.rint(values), np.iinfo(definition.dtype).min, np.iinfo(definition.dtype).max)
    with np.errstate(over="ignore"):
        values = values.astype(definition.dtype)
    if definition.layout == "DHWC4":
        values = np.pad(values, [(0, 0)] * 3 + [(0, -values.shape[3] % 4)])
        return values.reshape(*values.shape[:3], -1, 4).transpose(0, 3, 1, 2, 4)
    return values.transpose(0, 3, 1, 2) if definition.layout == "BCHW" else values


def holding(context, array, definition):
    if definition.kind == "cpu":
        return array.copy()
    if definition.kind == "buffer":
        return Buffer(context, array)
    texture, (width, height) = Texture(context, *definition.texture_size, definition.dtype), definition.texture_size
    texels = np.full((height, width, 4), 77, definition.dtype)
    texels[..., : array.shape[-1]] = array.reshape(height, width, -1)
    kind = {"uint8": 0x1401, "float16": 0x140B, "float32": 0x1406}[definition.dtype]
    app.call("glTexSubImage2D", app.TEXTURE_2D, 0, 0, 0, width, height, app.RGBA, kind, texels)
    return texture


def content(tensor, definition):
    if definition.kind == "texture":
        texels = app.read_texture(tensor.name, *definition.texture_size, definition.dtype)
        return texels[..., : definition.shape[-1]].reshape(definition.shape)
    data = tensor if definition.kind == "cpu" else app.read_buffer(tensor.name, definition.nbytes, definition.dtype)
    return data.reshape(definition.shape)


def check_conversion(context, source, result, values, **affine):
    plain = Def(source.dimensions, source.dtype)
    given = holding(context, laid_out(values, source), source)
    made = holding(context, np.full(result.shape, 9, result.dtype), result)
    with TensorObjectConverterBuilder(context).make_converter(source, result, **affine) as converter:
        converter.convert(given, made)
    numbers = laid_out(values, plain).astype(np.float64) * affine.get("scale", 1) + affine.get("offset", 0)
    assert_array_equal(content(made, result), laid_out(numbers, result), f"{source} to {result}", strict=True)


FORMS = list(product(["float32", "float16", "uint8"], LAYOUTS, KINDS))


@pytest.mark.parametrize("form", FORMS, ids="-".join)
def test_every_pair_converts_or_says_that_it_cannot(adopted, form):
    builder = TensorObjectConverterBuilder(adopted)
    for dimensions, other in product([(2, 3, 5, 3), (1, 3, 1, 5)], FORMS):
        source, result = Def(dimensions, *form), Def(dimensions, *other)
        textures = [each for each in (source, result) if each.kind == "texture"]
        possible = all(t.layout == "DHWC4" or (t.layout == "BHWC" and dimensions[3] <= 4) for t in textures)
        assert builder.is_supported(source, result) == possible
        if possible:
            check_conversion(adopted, source, result, noise(*dimensions) * 120 + 100)
        else:
            with pytest.raises(InputError, match="a texture holds DHWC4, or BHWC"):
                builder.make_converter(source, result)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    st.tuples(*[st.integers(1, 9)] * 4),
    *[st.tuples(st.sampled_from(DTYPES), st.sampled_from(LAYOUTS), st.sampled_from(KINDS[:2]))] * 2,
    st.booleans(),
)
def test_any_size_and_type(dimensions, source, result, affine):
    values = np.rint(noise(*dimensions) * 3000) / 4
    numbers = {"scale": 2.0 ** (np.arange(dimensions[3]) % 3), "offset": -3} if affine else {}
    with app.own_context():
        check_conversion(gpuc.adopt_context(), Def(dimensions, *source), Def(dimensions, *result), values, **numbers)


def test_halves_round_to_nearest_and_large_integers_stay_exact(adopted):
    edges = np.float32([65504, 65519, 65520, -1e30, 1 + 2**-11, 1 + 3 * 2**-11, 2**-24, 3 * 2**-25, 2**-26, 0.1])
    check_conversion(adopted, Def((1, 1, 1, 10)), Def((1, 1, 1, 10), "float16"), edges.reshape(1, 1, 1, 10))
    large = np.float64([2**31 - 1, -(2**31), 2**24 + 1, 7]).reshape(1, 2, 1, 2)
    check_conversion(adopted, Def((1, 2, 1, 2), "int32"), Def((1, 2, 1, 2), "int32", "BCHW"), large)


def test_more_words_than_a_row_of_the_grid(adopted):
    dimensions = 1, 1200, 1200, 3
    check_conversion(adopted, Def(dimensions, "uint8"), Def(dimensions, layout="BCHW"), noise(*dimensions) * 99)


def test_bytes_around_the_output_stay(adopted):
    offset, definition = adopted.device.offset_alignment, Def((2, 1, 1, 5), "uint8", kind="buffer", stride=12)
    name = app.make_buffer(np.full(offset + 24, 200, np.uint8))
    converter = TensorObjectConverterBuilder(adopted).make_converter(Def((2, 1, 1, 5)), definition)
    converter.convert(np.arange(10, dtype=np.float32).reshape(2, 5), Buffer.borrow(adopted, name, 17, offset))
    want = [200] * offset + [0, 1, 2, 3, 4] + [200] * 7 + [5, 6, 7, 8, 9] + [200] * 7
    assert app.read_buffer(name, offset + 24).tolist() == want


@pytest.mark.parametrize(("channels", "size"), [(4, (40, 23)), (3, (19, 31)), (4, (13, 9))])
def test_a_frame_is_resized_and_normalised_on_the_gpu(adopted, monkeypatch, channels, size):
    pixels = noise(9, 13, channels, dtype=np.uint8)
    frame = Texture.borrow(adopted, app.make_texture(pixels))
    planes = [Image.fromarray(np.float32(pixels[..., c])).resize(size, Image.Resampling.BILINEAR) for c in range(3)]
    mean, std = np.float32([120, 110, 100]), np.float32([50, 60, 70])
    for wanted, affine, want in [
        (3, (1 / std, -mean / std), (np.stack(planes, -1) - mean) / std),
        (1, (1 / 255, 0), np.stack(planes, -1) @ [[0.299], [0.587], [0.114]] / 255),
    ]:
        definition = Def((1, size[1], size[0], wanted), kind="buffer")
        converter = TensorObjectConverterBuilder(adopted).make_converter(frame.definition, definition, *affine)
        result = Buffer(adopted, definition)
        with monkeypatch.context() as patch:
            calls = app.spy(patch, adopted.gl, *app.WAITS_AND_READS, "BufferData", "BufferSubData")
            converter.convert(frame, result)
        assert not calls
        assert_allclose(content(result, definition)[0], want, atol=1e-4)


def test_what_is_not_supported(adopted):
    supported, side = TensorObjectConverterBuilder(adopted).is_supported, adopted.device.texture_size + 1
    frame = Def((1, 8, 8, 4), "uint8", kind="texture")
    assert supported(frame, Def((1, 4, 4, 3)))
    for source, result in [
        (frame, Def((1, 4, 4, 2))),
        (frame, Def((2, 4, 4, 3))),
        (Def((1, 8, 8, 3)), Def((1, 4, 4, 3))),
        (Def((1, 8, 8, 4), "int8", kind="texture"), Def((1, 8, 8, 4))),
        (Def((1, 1, 1, 1), "float64"),) * 2,
        (Def((0, 1, 1, 1)),) * 2,
        (Def((1, 1, side, 4), kind="texture"),) * 2,
        (Def((1, 1 << 15, 1 << 15, 1), kind="buffer"),) * 2,
    ]:
        assert not supported(source, result)


def test_objects_must_fit_their_definitions(adopted):
    builder, dimensions = TensorObjectConverterBuilder(adopted), (1, 2, 3, 4)
    buffers = builder.make_converter(*[Def(dimensions, kind="buffer")] * 2)
    textures = builder.make_converter(Def(dimensions), Def(dimensions, "uint8", kind="texture"))
    big, array = Buffer(adopted, 1024), np.zeros(dimensions, np.float32)
    mutable = Texture.borrow(adopted, app.make_texture(np.zeros((2, 3, 4), np.uint8)))
    for message, (converter, *objects) in {
        "has 95 bytes": (buffers, Buffer(adopted, 95), big),
        "starts at byte 2": (buffers, big.part(2), Buffer(adopted, 96)),
        "must not overlap": (buffers, big, big.part(256)),
        "class Buffer, not ndarray": (buffers, array, big),
        "another context": (buffers, Buffer(gpuc.open_context(), 96), big),
        "the array is float64": (textures, np.zeros(dimensions), Texture(adopted, 3, 2)),
        "the texture is 2x3": (textures, array, Texture(adopted, 2, 3)),
        "glTexStorage2D": (textures, array, mutable),
    }.items():
        with pytest.raises(InputError, match=message):
            converter.convert(*objects)


def test_a_tie(adopted, monkeypatch):
    builder, values = TensorObjectConverterBuilder(adopted), noise(1, 2, 3, 5)
    internal = Def(values.shape, layout="DHWC4", kind="buffer")
    engine = Buffer(adopted, internal)
    inward = TensorTie(TensorTieDef("x", "read", internal, Def(values.shape)), engine, builder)
    inward.set_external_object(values)
    inward.copy_from_external_object()
    outward = TensorTie(TensorTieDef("x", "write", internal, Def(values.shape, layout="BCHW")), engine, builder)
    outward.copy_to_external_object()
    assert_array_equal(outward.get_external_object(), values.transpose(0, 3, 1, 2))
    with pytest.raises(InputError, match="only writes 'x'"):
        outward.copy_from_external_object()

    direct = TensorTie(TensorTieDef("x", "read", internal, internal), engine, builder)
    calls = app.spy(monkeypatch, adopted.gl, "DispatchCompute")
    direct.copy_from_external_object()
    assert direct.get_external_object() is engine and not calls
