"""Every operator that gpuc compiles. The importer, its error and the docs' table all read this."""

import operator
from collections.abc import Mapping
from functools import partial

import numpy as np

from gpuc import ir
from gpuc.errors import UnsupportedError
from gpuc.frontend.onnx.operands import UNDECIDED, Operator, in_float32
from gpuc.frontend.onnx.operators import (
    control,
    fused,
    indexing,
    linear,
    normalization,
    packing,
    pointwise,
    quantized,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    shapes,
    signal,
    windows,
)
from gpuc.frontend.onnx.operators.pointwise import row, variadic
from gpuc.frontend.onnx.operators.quantized import either_layout, qlinear
from gpuc.frontend.onnx.operators.reductions import combining, reduction, softmax_versions
from gpuc.ops import math, movement

# An operator whose meaning changed maps each opset where it did to a function.
OPERATORS: dict[str, Operator | Mapping[int, Operator]] = {
    # Pointwise.
    "Abs": row("abs"),
    "Acos": row("acos"),
    "Acosh": row("acosh"),
    "Add": row("add"),
    "And": row("and"),
    "Asin": row("asin"),
    "Asinh": row("asinh"),
    "Atan": row("atan"),
    "Atanh": row("atanh"),
    "BitCast": pointwise.bit_cast,
    "BitShift": pointwise.bit_shift,
    "BitwiseAnd": row("and"),
    "BitwiseNot": operator.invert,
    "BitwiseOr": row("or"),
    "BitwiseXor": row("xor"),
    "Cast": pointwise.cast,
    "CastLike": pointwise.cast_like,
    "Ceil": row("ceil"),
    "Clip": pointwise.clip,
    "Cos": row("cos"),
    "Cosh": row("cosh"),
    "Div": row("div"),
    "Dropout": pointwise.dropout,
    "Equal": row("equal"),
    "Erf": row("erf"),
    "Exp": row("exp"),
    "Expm1": pointwise.expm1,
    "Floor": row("floor"),
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Identity": lambda x: x,
    "IsInf": pointwise.is_inf,
    "IsNaN": row("isnan"),
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Log": row("log"),
    "Log1p": pointwise.log1p,
    "Max": variadic("max"),
    "Mean": pointwise.mean,
    "Min": variadic("min"),
    "Mod": pointwise.mod,
    "Mul": row("mul"),
    "Neg": row("neg"),
    "Not": operator.invert,
    "Or": row("or"),
    "Pow": pointwise.power,
    "Reciprocal": lambda x: 1 / x,
    "Round": row("round"),
    "Sign": row("sign"),
    "Sin": row("sin"),
    "Sinh": row("sinh"),
    "Sqrt": row("sqrt"),
    "Sub": row("sub"),
    "Sum": variadic("add"),
    "Tan": row("tan"),
    "Where": row("where"),
    "Xor": row("xor"),
    # Activations.
    "Elu": in_float32(math.elu),
    "Gelu": pointwise.gelu,
    "HardSigmoid": pointwise.hard_sigmoid,
    "HardSwish": in_float32(math.hard_swish),
    "Hardmax": softmax_versions(reductions.hardmax),
    "LeakyRelu": pointwise.leaky_relu,
    "LogSoftmax": softmax_versions(math.log_softmax),
    "PRelu": math.leaky_relu,
    "Relu": math.relu,
    "Selu": pointwise.selu,
    "Sigmoid": row("sigmoid"),
    "Softmax": softmax_versions(math.softmax),
    "Softplus": pointwise.softplus,
    "Softsign": pointwise.softsign,
    "Swish": pointwise.swish,
    "Tanh": row("tanh"),
    "ThresholdedRelu": pointwise.thresholded_relu,
    # Shapes.
    "Concat": shapes.concat,
    "Constant": shapes.constant,
    "ConstantOfShape": shapes.constant_of_shape,
    "DepthToSpace": shapes.in_blocks_of_pixels(movement.depth_to_space),
    "Expand": shapes.expand,
    "EyeLike": shapes.eye_like,
    "Flatten": shapes.flatten,
    "Pad": shapes.pad,
    "Range": shapes.arange,
    "Reshape": shapes.reshape,
    "Shape": shapes.shape,
    "Size": shapes.size,
    "Slice": shapes.strided_slice,
    "SpaceToDepth": shapes.in_blocks_of_pixels(movement.space_to_depth),
    "Split": shapes.split,
    "Squeeze": shapes.squeeze,
    "Tile": shapes.tile,
    "Transpose": shapes.transpose,
    "Unsqueeze": shapes.unsqueeze,
    # Indexing.
    "Gather": indexing.gather,
    "GatherElements": indexing.gather_elements,
    "GatherND": movement.gather_nd,
    "OneHot": indexing.one_hot,
    "ReverseSequence": indexing.reverse_sequence,
    "Scatter": indexing.scatter_elements,
    "ScatterElements": indexing.scatter_elements,
    "ScatterND": indexing.scatter_nd,
    "TensorScatter": indexing.tensor_scatter,
    "Trilu": indexing.trilu,
    # Reductions and order.
    "ArgMax": reductions.arg_extreme("max"),
    "ArgMin": reductions.arg_extreme("min"),
    "CumProd": reductions.cumulative("mul"),
    "CumSum": reductions.cumulative("add"),
    "LogCumSumExp": reductions.log_cum_sum_exp,
    "ReduceL1": reduction(reductions.l1),
    "ReduceL2": reduction(reductions.l2),
    "ReduceLogSum": reduction(reductions.log_sum),
    "ReduceLogSumExp": reduction(reductions.log_sum_exp),
    "ReduceMax": reduction(combining("max")),
    "ReduceMean": reduction(reductions.mean),
    "ReduceMin": reduction(combining("min")),
    "ReduceProd": reduction(combining("mul")),
    "ReduceSum": reduction(combining("add")),
    "ReduceSumSquare": reduction(reductions.sum_square),
    "TopK": reductions.top_k,
    # Normalisation.
    "BatchNormalization": normalization.batch_normalization,
    "GroupNormalization": normalization.group_normalization,
    "InstanceNormalization": normalization.instance_normalization,
    "LRN": normalization.lrn,
    "LayerNormalization": normalization.layer_normalization,
    "LpNormalization": normalization.lp_normalization,
    "RMSNormalization": normalization.rms_normalization,
    # Windows and sampling.
    "AveragePool": windows.average_pool,
    "Col2Im": windows.col2im,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "DeformConv": sampling.deform_conv,
    "GlobalAveragePool": windows.global_average_pool,
    "GlobalLpPool": windows.global_lp_pool,
    "GlobalMaxPool": windows.global_max_pool,
    "GridSample": sampling.grid_sample,
    "LpPool": windows.lp_pool,
    "MaxPool": windows.max_pool,
    "MaxUnpool": windows.max_unpool,
    "Resize": {10: resize.upsample, 11: resize.resize},
    "RoiAlign": {
        10: partial(sampling.roi_align, coordinate_transformation_mode="output_half_pixel"),
        16: sampling.roi_align,
    },
    "Upsample": resize.upsample,
    # Linear algebra, signals and recurrences.
    "DFT": {17: signal.dft_17, 20: signal.dft},
    "Det": linear.det,
    "Einsum": linear.einsum,
    "GRU": recurrent.gru,
    "Gemm": linear.gemm,
    "LSTM": recurrent.lstm,
    "MatMul": math.matmul,
    "MelWeightMatrix": signal.mel_weight_matrix,
    "RNN": recurrent.rnn,
    "STFT": signal.stft,
    # What constants must decide: control flow, selections, sequences and optionals.
    "Compress": indexing.compress,
    "ConcatFromSequence": sequences.concat_from_sequence,
    "If": control.branch,
    "Loop": control.loop,
    "NonZero": indexing.non_zero,
    "Optional": lambda x=None, *, type=None: x,
    "OptionalGetElement": sequences.optional_get_element,
    "OptionalHasElement": lambda x=None: ir.constant(x is not None),
    "Scan": {9: control.scan},
    "SequenceAt": sequences.sequence_at,
    "SequenceConstruct": lambda *inputs: list(inputs),
    "SequenceEmpty": lambda *, dtype=None: [],
    "SequenceErase": sequences.sequence_erase,
    "SequenceInsert": sequences.sequence_insert,
    "SequenceLength": lambda sequence: ir.constant(len(sequence), np.int64),
    "SplitToSequence": sequences.split_to_sequence,
    # Quantization.
    "ConvInteger": quantized.conv_integer,
    "DequantizeLinear": quantized.dequantize_linear,
    "DynamicQuantizeLinear": quantized.dynamic_quantize_linear,
    "MatMulInteger": quantized.matmul_integer,
    "Pack": packing.pack,
    "QLinearConv": quantized.qlinear_conv,
    "QLinearMatMul": quantized.qlinear_matmul,
    "QuantizeLinear": quantized.quantize_linear,
    "Unpack": packing.unpack,
    # Experimental before opset 10, and still in models converted then.
    "Affine": pointwise.affine,
    "Crop": shapes.crop,
    "DynamicSlice": shapes.strided_slice,
    "ImageScaler": pointwise.image_scaler,
    "ScaledTanh": pointwise.scaled_tanh,
    # What ONNX Runtime's quantizer writes.
    "com.microsoft.DequantizeLinear": quantized.dequantize_linear,
    "com.microsoft.DynamicQuantizeLSTM": quantized.dynamic_quantize_lstm,
    "com.microsoft.DynamicQuantizeMatMul": quantized.dynamic_quantize_matmul,
    "com.microsoft.MatMulIntegerToFloat": quantized.matmul_integer_to_float,
    "com.microsoft.MatMulNBits": quantized.matmul_n_bits,
    "com.microsoft.QGemm": quantized.qgemm,
    "com.microsoft.QLinearAdd": qlinear(row("add"), operands=2),
    "com.microsoft.QLinearAveragePool": qlinear(either_layout(windows.average_pool)),
    "com.microsoft.QLinearConcat": quantized.qlinear_concat,
    "com.microsoft.QLinearGlobalAveragePool": qlinear(either_layout(windows.global_average_pool)),
    "com.microsoft.QLinearLeakyRelu": qlinear(pointwise.leaky_relu),
    "com.microsoft.QLinearMul": qlinear(row("mul"), operands=2),
    "com.microsoft.QLinearSigmoid": qlinear(row("sigmoid")),
    "com.microsoft.QLinearSoftmax": qlinear(quantized.softmax_of_opset),
    "com.microsoft.QLinearWhere": quantized.qlinear_where,
    "com.microsoft.QuantizeLinear": quantized.quantize_linear,
    # What ONNX Runtime's optimiser writes.
    "SimplifiedLayerNormalization": normalization.rms_normalization,
    "com.microsoft.Attention": fused.attention,
    "com.microsoft.BiasGelu": fused.bias_gelu,
    "com.microsoft.EmbedLayerNormalization": fused.embed_layer_normalization,
    "com.microsoft.FastGelu": fused.fast_gelu,
    "com.microsoft.FusedMatMul": fused.fused_matmul,
    "com.microsoft.Gelu": pointwise.gelu,
    "com.microsoft.QuickGelu": fused.quick_gelu,
    "com.microsoft.SkipLayerNormalization": fused.skip_layer_normalization,
}

FUNCTIONS = frozenset(
    {
        "AffineGrid",
        "Attention",
        "BlackmanWindow",
        "CausalConvWithState",
        "Celu",
        "CenterCropPad",
        "GeGLU",
        "GroupedMatMul",
        "HammingWindow",
        "HannWindow",
        "LinearAttention",
        "MeanVarianceNormalization",
        "Mish",
        "NegativeLogLikelihoodLoss",
        "RotaryEmbedding",
        "Shrink",
        "SoftmaxCrossEntropyLoss",
        "SwiGLU",
    }
)
"""The operators that are compiled through ONNX's own bodies for them."""

REFUSED = {
    **dict.fromkeys(["NonMaxSuppression", "Unique"], "its shape depends on the data"),
    **dict.fromkeys(["Compress", "If", "Loop", "NonZero"], UNDECIDED),
    **dict.fromkeys(
        ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"],
        "it draws random numbers",
    ),
}
"""Why some operators cannot be compiled, always or unless constants decide them."""


def find(name: str, opset: int) -> Operator:
    entry = OPERATORS[name]
    if not isinstance(entry, Mapping):
        return entry
    if opset < min(entry):
        raise UnsupportedError(f"gpuc has it only from opset {min(entry)}")
    return entry[max(since for since in entry if since <= opset)]


def is_supported(name: str) -> bool:
    return name in OPERATORS or name in FUNCTIONS


def supported_operators() -> list[str]:
    """Those outside ONNX's own domain have theirs as a prefix."""
    return sorted({*OPERATORS, *FUNCTIONS})
