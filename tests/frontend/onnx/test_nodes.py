"""ONNX's own node tests, through the `onnx.backend` adapter."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from gpuc import GpucError, onnx_backend
from gpuc.frontend.onnx import supported_operators
from gpuc.passes.narrowing import TYPES
from tests.frontend.onnx.models import OLD_ONNX

# Each test that matches must be refused, and every other must pass.
REFUSED = {
    "shapes that depend on the data": "compress_.*|nonmaxsuppression_.*|nonzero_.*|unique_.*",
    "branches and loops that depend on the data": "if|loop11",
    "random numbers": "bernoulli.*|training_dropout.*",
    "training": "batchnorm_.*_training_mode|adagrad.*|adam.*|(nesterov_)?momentum.*",
    "not for a GPU": "ai_onnx_ml_.*|image_decoder_.*|tfidfvectorizer_.*",
    "not written": "dequantizepacked_.*|flexattention.*|scan_sum",
    "ONNX Runtime gives another answer": "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}
# Some older onnx packages expect other answers of these than 1.24 does.
CORRECTED = (
    "l2normalization_axis_0|maxunpool_export_with_output_shape|qlinearmatmul_.D_int8_.*"
    "|resize_downsample_scales_.*_align_corners"
)


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def has_gpu_types(case):
    inputs, outputs = case.data_sets[0]
    return all(isinstance(v, np.ndarray | np.generic) and v.dtype.name in TYPES for v in arrays([*inputs, *outputs]))


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    # An expanded test is an operator's function body, which the test that it comes from already reaches.
    CASES = [case for case in collect_testcases(None) if "_expanded" not in case.name and has_gpu_types(case)]


def is_refused(case):
    return any(re.fullmatch(f"test_({pattern})", case.name) for pattern in REFUSED.values())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    if OLD_ONNX and re.fullmatch(f"test_({CORRECTED})", case.name):
        pytest.skip("a later onnx corrected the expected answer")
    inputs, expected = map(arrays, case.data_sets[0])
    if is_refused(case):
        with pytest.raises(GpucError, match="gpuc cannot compile"):
            onnx_backend.run_model(case.model, inputs)
        return
    for got, want in zip(onnx_backend.run_model(case.model, inputs), expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            # ONNX's absolute tolerance is below the rounding of a sum's terms, so allow for that of the largest value.
            rounding = 2e-3 if want.dtype == np.float16 else 1e-5
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=1))
            np.testing.assert_allclose(got, want, case.rtol, max(case.atol, rounding * largest))
        else:
            np.testing.assert_array_equal(got, want)


def test_the_selection_is_broad():
    passing = [case for case in CASES if not is_refused(case)]
    assert len(passing) >= (950 if OLD_ONNX else 1150)
    assert {node.op_type for case in passing for node in case.model.graph.node} <= set(supported_operators())
