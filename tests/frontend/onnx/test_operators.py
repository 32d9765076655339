"""What ONNX's node tests miss: old opsets, awkward sizes and combinations of attributes. ONNX Runtime is the judge."""

import numpy as np
import pytest

from tests.frontend.onnx.models import Model, check_node
from tests.harness import assert_close, noise, run_gpuc, run_reference

IMAGE = noise(2, 5, 7, 9)
SMALLEST, LARGEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def check_nodes(x, *nodes, opset=18, **options):
    """Several nodes in one model, which saves compiling each alone. A node is its type, constants and attributes."""
    m = Model(opset)
    name = m.input(x)
    m.check(*(m.node(op_type, name, *constants, **attributes) for op_type, *constants, attributes in nodes), **options)


def test_operands_that_were_attributes():
    check_nodes(
        noise(2, 1, 7, 9),
        ("Slice", {"starts": [1, -5], "ends": [1000, -1], "axes": [2, 3]}),
        ("Pad", {"pads": [0, 0, 1, 2, 0, 1, 0, 3], "value": 1.5}),
        ("Clip", {"min": -0.5}),
        ("Squeeze", {"axes": [1]}),
        ("Squeeze", {}),
        ("Unsqueeze", {"axes": [0, 4]}),
        ("ReduceSum", {"axes": [1, 3], "keepdims": 0}),
        ("Dropout", {"ratio": 0.3}),
        ("Upsample", {"scales": [1.0, 1.0, 2.0, 1.5]}),
        ("Upsample", {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
        opset=7,
    )
    check_node("Split", IMAGE, opset=7, axis=1, split=[2, 3], outputs=2)
    check_node("Split", IMAGE, opset=11, axis=3, outputs=3)
    check_node("TopK", IMAGE, opset=9, axis=2, k=3, outputs=2)


@pytest.mark.parametrize("opset", [7, 11, 13])
def test_softmax_flattens_before_opset_13(opset):
    nodes = [(op, axis) for op in ("Softmax", "LogSoftmax", "Hardmax") for axis in ({}, {"axis": 2}, {"axis": 3})]
    check_nodes(IMAGE, *nodes, opset=opset)


def test_batch_normalization_for_each_element():
    scale, bias, mean, variance = (noise(5, 7, 9, seed=n) for n in range(4))
    check_node("BatchNormalization", IMAGE, scale, bias, mean, abs(variance), opset=7, spatial=0)


def test_slices_clamp_their_ends():
    ends = [(LARGEST, SMALLEST, -1), (-100, SMALLEST, -1), (-1, -100, -2), (2, LARGEST, 3), (5, 2, 1), (100, 3, -1)]
    check_nodes(IMAGE, *(("Slice", [start], [end], [-1], [step], {}) for start, end, step in ends))


def test_pads_that_crop():
    pads = [0, 0, -2, 3, 0, 0, 2, -1]
    check_nodes(IMAGE, *(("Pad", pads, {"mode": mode}) for mode in ("constant", "edge", "reflect")))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_opset_10(mode):
    check_nodes(IMAGE, *(("Resize", [1.0, 1.0, s, 2.0], {"mode": mode}) for s in (0.5, 0.7, 1.0, 1.6)), opset=10)


@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode, transform):
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    sizes = [("Resize", None, None, [1, 3, *size], attributes) for size in [(13, 9), (3, 1), (5, 21)]]
    check_nodes(noise(1, 3, 5, 7), *sizes, ("Resize", None, [1.0, 1.0, 2.0, 0.6], attributes))


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_resize_on_the_boundaries_between_pixels(rounding):
    nodes = [
        ("Resize", None, None, [1, new], {"nearest_mode": rounding, "coordinate_transformation_mode": transform})
        for new, transform in [(46, "asymmetric"), (20, "half_pixel"), (6, "half_pixel"), (27, "align_corners")]
    ]
    check_nodes(noise(1, 14), *nodes)


def test_resize_with_antialiasing():
    nodes = [("Resize", None, None, [2, 5, 3, 4], {"mode": mode, "antialias": 1}) for mode in ("linear", "cubic")]
    check_nodes(IMAGE, *nodes)


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((13, 6, 3, 2), {"strides": [2, 3], "pads": [1, 0, 2, 1]}),
        ((9, 2, 3, 3), {"group": 3, "dilations": [2, 1], "pads": [2, 1, 2, 1]}),
        ((12, 1, 2, 4), {"group": 6, "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 6, 4, 4), {"strides": [3, 2], "auto_pad": "SAME_UPPER"}),
        ((5, 6, 5), {"strides": [2], "auto_pad": "VALID"}),
        ((3, 3, 2, 3, 2), {"group": 1, "pads": [1, 0, 1, 0, 1, 1]}),
    ],
)
def test_conv(shape, attributes):
    x = noise(2, shape[1] * attributes.get("group", 1), *(7, 9, 5)[: len(shape) - 2])
    check_node("Conv", x, noise(*shape), noise(shape[0]), **attributes)


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((6, 5, 3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 0]}),
        ((6, 2, 4, 3), {"group": 3, "strides": [2, 3], "dilations": [1, 2]}),
        ((6, 1, 4, 4), {"group": 6, "strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((6, 3, 3, 4), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ((6, 3, 3, 4), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ((6, 3, 1, 2), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ((6, 3, 3, 3), {"strides": [2, 2], "output_shape": [10, 14]}),
        ((6, 1, 16), {"strides": [8], "pads": [4, 4]}),
    ],
)
def test_conv_transpose(shape, attributes):
    bias = noise(shape[1] * attributes.get("group", 1))
    check_node("ConvTranspose", noise(2, 6, *(5, 7)[: len(shape) - 2]), noise(*shape), bias, **attributes)


@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3, 2], "strides": [3, 2], "ceil_mode": 1},
        {"kernel_shape": [3, 3], "strides": [2, 4], "pads": [1, 1, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 2, 0, 1]},
    ],
)
def test_pools(window):
    m = Model(22)
    x = m.input(IMAGE)
    averages = [m.AveragePool(x, count_include_pad=counted, **window) for counted in (0, 1)]
    m.check(*averages, *m.MaxPool(x, outputs=2, **window), m.LpPool(x, **window))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 5, 7), (2, 3, 4, 7)]),
        ("bmchw,bnmc->bmhwn", [(1, 2, 5, 3, 4), (1, 6, 2, 5)]),
        ("...ij, ...jk", [(2, 3, 4, 5), (1, 3, 5, 2)]),
        ("i,j->ji", [(3,), (5,)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,ab->jb", [(3, 3, 5), (2, 4)]),
        ("ba", [(3, 5)]),
        ("ij,ij", [(3, 5), (3, 5)]),
    ],
)
def test_einsum(equation, shapes):
    m = Model()
    y = m.Einsum(*(m.input(noise(*shape, seed=n)) for n, shape in enumerate(shapes)), equation=equation)
    want = np.einsum(equation, *m.feeds.values())
    assert_close(run_gpuc(m.bytes(y), m.feeds), {y: np.asarray(want)})


@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [
        ("RNN", 1, {"direction": "reverse", "activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"direction": "bidirectional", "linear_before_reset": 1}),
        ("GRU", 3, {"clip": 0.7}),
        ("LSTM", 4, {"direction": "bidirectional", "clip": 1.5}),
        (
            "LSTM",
            4,
            {
                "input_forget": 1,
                "activations": ["HardSigmoid", "Softsign", "Tanh"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
    ],
)
def test_recurrences_on_sequences_of_different_lengths(op_type, gates, attributes):
    m, directions = Model(), 1 + (attributes.get("direction") == "bidirectional")
    weights = noise(directions, gates * 5, 7) / 2, noise(directions, gates * 5, 5) / 2, noise(directions, gates * 10)
    states = [m.input(noise(directions, 3, 5, seed=n)) for n in range(1 + (op_type == "LSTM"))]
    peepholes = [noise(directions, 15)] if op_type == "LSTM" else []
    inputs = m.input(noise(4, 3, 7)), *weights, m.input(np.int32([4, 0, 1])), *states, *peepholes
    m.check(*m.node(op_type, *inputs, hidden_size=5, outputs=1 + len(states), **attributes))


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_beyond_the_image(mode, padding_mode):
    m = Model(16)
    x, grid = m.input(IMAGE), m.input(noise(2, 6, 5, 2) * 1.5)
    m.check(*(m.GridSample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=n) for n in (0, 1)))


@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize(("opset", "mode"), [(10, "avg"), (16, "avg"), (16, "max")])
def test_roi_align_on_regions_beyond_the_image(opset, mode, sampling_ratio):
    m = Model(opset)
    rois = np.float32([[1, 2, 13, 9], [-90, -61, 120, 77], [3, 3, 3.5, 3.2], [10, 5, 40, 31]])
    inputs = m.input(IMAGE), m.input(rois), m.input(np.array([1, 0, 0, 1]))
    m.check(
        m.RoiAlign(
            *inputs, mode=mode, output_height=2, output_width=3, sampling_ratio=sampling_ratio, spatial_scale=0.5
        )
    )


def test_fourier_transforms():
    check_nodes(noise(2, 45, 1), ("STFT", 7, noise(12), {}), ("DFT", 64, {"onesided": 1}), ("DFT", 13, {}), opset=17)
    check_nodes(noise(2, 6, 5, 2), ("DFT", None, 1, {"inverse": 1}), ("DFT", {}), opset=20)


def test_normalizations_of_values_far_from_zero():
    channels = noise(6), noise(6, seed=1)
    check_nodes(
        noise(2, 6, 7, 9) + 50,
        ("InstanceNormalization", *channels, {}),
        ("LayerNormalization", noise(7, 9), {"axis": 2}),
        ("LRN", {"size": 3, "alpha": 0.01}),
        ("LpNormalization", {"axis": 1}),
    )
    check_node("GroupNormalization", noise(2, 6, 7), *channels, opset=21, num_groups=3)


def test_float16_means_of_more_elements_than_float16_can_count():
    m, x = Model(), (noise(1, 2, 300, 300) + 3).astype(np.float16)
    y = m.ReduceMean(m.input(x), [2, 3])
    assert_close(run_gpuc(m.bytes(y), m.feeds), {y: x.mean((2, 3), keepdims=True)}, tolerance=1e-3)


def test_float16_operators_add_no_rounding_of_their_own():
    def layers(m, x):
        x = m.LeakyRelu(m.HardSwish(m.Resize(x, None, [1.0, 1.0, 1.5, 1.5], mode="linear")), alpha=0.3)
        return m.Cast(m.Sub(x, m.GlobalAveragePool(m.HardSigmoid(x))), to=1)

    half, single = Model(), Model()
    got = half.bytes(layers(half, half.input(IMAGE.astype(np.float16))))
    want = single.bytes(layers(single, single.input(IMAGE.astype(np.float16).astype(np.float32))))
    assert_close(run_gpuc(got, half.feeds), run_reference(want, single.feeds), tolerance=1e-5)


def test_long_axes_are_sorted_and_summed():
    m = Model()
    x = m.input(noise(2, 3001))
    m.check(*m.TopK(x, [40], outputs=2), m.CumSum(x, 1, reverse=1, exclusive=1), m.ArgMin(x, axis=1))


def test_scatters_with_constant_indices():
    m = Model()
    x, updates = m.input(noise(4, 5, 3)), m.input(noise(3, 3))
    rows = m.ScatterND(x, [[0, 1], [3, -1], [0, 1]], updates, reduction="add")
    m.check(rows, m.ScatterElements(x, [[[0, 3, 1], [2, 2, 0], [1, 0, 3]]], m.Unsqueeze(updates, [0])))


def test_det_pivots():
    x = noise(3, 5, 5)
    x[0, 0, 0], x[1, :, 2] = 0, 0
    check_node("Det", x)


def test_operators_that_onnx_runtime_fuses():
    m, fused = Model(), {"domain": "com.microsoft"}
    x, bias = m.input(noise(2, 3, 8)), noise(8)
    normal, _, _, total = m.SkipLayerNormalization(x, m.Neg(m.Abs(x)), bias + 1, bias, -bias, outputs=4, **fused)
    outputs = [m.Gelu(x, **fused), m.BiasGelu(x, bias, **fused), m.FastGelu(x, bias, **fused), m.QuickGelu(x, **fused)]
    product = m.FusedMatMul(x, x, alpha=0.5, transB=1, transBatchA=1, transBatchB=1, **fused)
    m.check(*outputs, normal, total, product, m.SimplifiedLayerNormalization(x, bias))


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_the_attention_that_onnx_runtime_fuses(unidirectional):
    m, fused = Model(), {"domain": "com.microsoft"}
    ids, mask = m.input(abs(noise(2, 5, dtype=np.int32)) % 7), m.input(np.int32([[1, 1, 1, 0, 0], [1] * 5]))
    tables = noise(7, 6), noise(9, 6), noise(2, 6)
    x, lengths = m.EmbedLayerNormalization(ids, mask, *tables, noise(6), noise(6, seed=1), mask, outputs=2, **fused)
    fused |= {"num_heads": 2, "unidirectional": unidirectional}
    by_length = m.Attention(x, noise(6, 18), noise(18), lengths, **fused)
    by_flags = m.Attention(
        x, noise(6, 14), noise(14), mask, None, noise(2, 2, 5, 5), qkv_hidden_sizes=[4, 4, 6], **fused
    )
    m.check(by_length, by_flags, lengths)


def test_operators_that_were_experimental():
    check_nodes(
        IMAGE,
        ("Affine", {"alpha": 2.0, "beta": 3.0}),
        ("Crop", {"border": [1, 2, 3, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [3, 4]}),
        ("DynamicSlice", [1], [3], [2], {}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0, 5.0]}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        opset=8,
    )


def test_selections_that_constants_decide():
    m = Model(9)
    x = m.input(IMAGE)
    chosen = m.Compress(x, [True, False, True], axis=2), m.Compress(x, [False, True, True, False, True])
    m.check(*chosen, m.NonZero(m.ConstantOfShape(m.Shape(x))), m.NonZero(noise(3, 4, dtype=bool)))


def test_shapes_are_computed_while_compiling():
    m = Model()
    x = m.input(noise(2, 6, 5), ["batch", "length", 5])
    length = m.Gather(m.Shape(x), 1)
    positions = m.Cast(m.Range(0, length, 1), to=1)
    shape = m.Concat(m.Unsqueeze(m.Div(length, 2), [0]), [-1], axis=0)
    mask = m.Trilu(m.ConstantOfShape(m.Expand(length, [2])), upper=0)
    model = m.bytes(m.Reshape(m.Add(x, m.Unsqueeze(positions, [1])), shape), mask)
    assert_close(run_gpuc(model, m.feeds, dims={"batch": 2, "length": 6}), run_reference(model, m.feeds))
