import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.frontend.tflite.builder import Builder
from tests.harness import assert_close, noise, run_gpuc, run_reference

BOXES, CLASSES = 61, 3


def head(background=1, quantized=False, **options):
    m, rng = Builder(), np.random.default_rng(0)
    anchors = np.hstack([rng.uniform(0.3, 0.7, (BOXES, 2)), rng.uniform(0.3, 0.5, (BOXES, 2))]).astype(np.float32)
    if quantized:
        encodings = m.input(1, BOXES, 4, dtype=np.uint8, quant=(0.02, 128))
        scores = m.feed(noise(1, BOXES, CLASSES + background, dtype=np.uint8) & 0xF0, quant=(1 / 256, 0))  # With ties.
        anchors = m.constant((anchors * 256).astype(np.uint8), quant=(1 / 256, 0))
    else:
        encodings, scores = m.input(1, BOXES, 4), m.feed(rng.random((1, BOXES, CLASSES + background), np.float32))
    scales = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    limits = {"max_detections": 6, "max_classes_per_detection": 1, "nms_score_threshold": 0.1, "nms_iou_threshold": 0.3}
    custom = flexbuffers.Dumps({"num_classes": CLASSES} | scales | limits | options)
    m.op("TFLite_Detection_PostProcess", encodings, scores, anchors, out=[np.float32] * 4, custom=custom)
    return m


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"background": 0, "quantized": True},
        {"max_classes_per_detection": 2},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "quantized": True, "detections_per_class": 1},
    ],
    ids=str,
)
def test_post_process(options):
    head(**options).check()


@pytest.mark.parametrize("regular", [False, True])
def test_slots_past_the_count_are_zero(regular):
    m = head(use_regular_nms=regular, nms_score_threshold=0.98)
    want = run_reference(m.build(), m.feeds, xnnpack=False)
    *fields, (count,) = want.values()
    assert 0 < count < 6
    assert not any(field[:, int(count) :].any() for field in fields)
    assert_close(run_gpuc(m.build(), m.feeds), want)


def test_non_max_suppression():
    m = Builder()
    operands = m.input(BOXES, 4), m.input(BOXES), 5, 0.2
    m.op("NON_MAX_SUPPRESSION_V4", *operands, 0.0, out=[np.int32, np.int32])
    m.op("NON_MAX_SUPPRESSION_V5", *operands, 1.5, 0.0, out=[np.int32, np.float32, np.int32])
    m.check()
