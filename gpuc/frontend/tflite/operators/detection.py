"""Detection heads: decoding boxes, and suppressing those that overlap a better one."""

import numpy as np

from gpuc import ir
from gpuc.errors import ModelError, UnsupportedError
from gpuc.frontend.tflite.operators.base import Operator
from gpuc.frontend.tflite.values import integer, known
from gpuc.ir import Operand, Tensor
from gpuc.ops import math, order
from gpuc.ops.movement import expand_dims, gather, iota, pad, slice_axes, split, squeeze, unstack

_GONE = float(np.finfo(np.float32).min)
"""The score of a box that is out of the running."""
_MOST_STEPS = 1024


def detection_post_process(
    encodings: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    num_classes: int,
    max_detections: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Tensor]:
    """Boxes, classes, scores and their count. The slots past the count hold zeros."""
    if scores.shape[0] != 1 or scores.shape[2] - num_classes not in (0, 1):
        raise ModelError(f"it takes one image's scores for {num_classes} classes, not {list(scores.shape)}")
    boxes = _decode(squeeze(encodings, 0), anchors, (y_scale, x_scale), (h_scale, w_scale))
    scores = slice_axes(squeeze(scores, 0), {1: slice(-num_classes, None)})  # Any background class comes first.

    # Regular suppression treats each class alone. The fast kind lets each box stand for its best class.
    rows = ir.transpose(scores, (1, 0)) if use_regular_nms else expand_dims(ir.reduce("max", scores, [1]), 0)
    steps = min(detections_per_class, max_detections) if use_regular_nms else max_detections
    rows = ir.apply("where", rows >= nms_score_threshold, rows, _GONE)
    best, chosen = (ir.reshape(x, (-1, 1)) for x in _suppress(boxes, rows, steps, nms_iou_threshold))
    if use_regular_nms:
        best, place = order.top_k(best, min(max_detections, best.size), 0)
        chosen, classes, kept = gather(ir.reshape(chosen, (-1,)), place, 0), place / steps, best
    elif max_classes_per_detection == 1:
        classes, kept = order.arg_extreme("max", gather(scores, ir.reshape(chosen, (-1,)), 0), 1), best
    else:
        candidates = gather(scores, ir.reshape(chosen, (-1,)), 0)
        kept, classes = order.top_k(candidates, min(max_classes_per_detection, num_classes), 1)

    found = expand_dims(best > _GONE, -1)

    def slots(x: Tensor) -> Tensor:
        """`x` is `[detection, class, field]`, where the classes may broadcast."""
        spare = 0 if use_regular_nms else max_classes_per_detection - kept.shape[1]
        x = ir.broadcast_to(ir.apply("where", found, ir.cast(x, np.float32), 0), (*kept.shape, x.shape[2]))
        x = ir.reshape(pad(x, [(0, 0), (0, spare), (0, 0)]), (1, -1, x.shape[2]))
        return pad(x, [(0, 0), (0, max_detections * max_classes_per_detection - x.shape[1]), (0, 0)])

    labels, confidences = (ir.reshape(slots(expand_dims(x, -1)), (1, -1)) for x in (classes, kept))
    return [slots(gather(boxes, chosen, 0)), labels, confidences, ir.reduce("add", ir.cast(found, np.float32), [0, 1])]


def _decode(encodings: Tensor, anchors: Tensor, shift: tuple[float, float], growth: tuple[float, float]) -> Tensor:
    """`[box, 4]`: top, left, bottom and right."""

    def pair(x: Tensor, start: int) -> Tensor:
        return ir.view(x, (x.shape[0], 4), lambda box, side: [box, start + side % 2])

    centre = pair(encodings, 0) / np.tile(shift, 2) * pair(anchors, 2) + pair(anchors, 0)
    size = ir.apply("exp", pair(encodings, 2) / np.tile(growth, 2)) * pair(anchors, 2)
    return centre + size * np.array([-0.5, -0.5, 0.5, 0.5])


def _suppress(boxes: Tensor, scores: Tensor, steps: int, most_overlap: Operand) -> tuple[Tensor, Tensor]:
    """For each row of scores, the scores and indices of the best `steps` boxes that overlap no better one too much."""
    if steps > _MOST_STEPS:
        raise UnsupportedError(f"it keeps {steps} boxes, and at most {_MOST_STEPS} are supported")
    best, chosen = [], []
    for _ in range(steps):
        best.append(ir.reduce("max", scores, [1], keepdims=True))
        places = ir.apply("where", ir.apply("equal", scores, best[-1]), iota(scores.shape, 1), 0x7FFFFFFF)
        chosen.append(ir.reduce("min", places, [1], keepdims=True))
        shared, union = _overlap(boxes, gather(boxes, chosen[-1], 0))
        beaten = (shared > union * most_overlap) & (shared > 0) | ir.apply("equal", iota(scores.shape, 1), chosen[-1])
        scores = ir.apply("where", beaten, _GONE, scores)
    return ir.concat(best, 1), ir.concat(chosen, 1)


def _overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The areas of the boxes' intersections and of their unions."""
    first, second = unstack(a, axis=-1), unstack(b, axis=-1)
    height, width = (
        math.relu(ir.apply("min", first[n + 2], second[n + 2]) - ir.apply("max", first[n], second[n])) for n in (0, 1)
    )
    areas = [(bottom - top) * (right - left) for top, left, bottom, right in (first, second)]
    return height * width, areas[0] + areas[1] - height * width


def non_max_suppression(
    boxes: Tensor, scores: Tensor, count: Tensor, most_overlap: Tensor, least_score: Tensor, sigma: Tensor | None = None
) -> list[Tensor]:
    """The chosen indices, padded with zeros; in the version that takes `sigma`, their scores; and their count."""
    if sigma is not None and known(sigma, "soft_nms_sigma").any():
        raise UnsupportedError("soft suppression is not supported. Convert the model with soft_nms_sigma=0")
    corners = split(boxes, [2, 2], 1)
    boxes = ir.concat([ir.apply("min", *corners), ir.apply("max", *corners)], 1)
    rows = expand_dims(ir.apply("where", scores > least_score, scores, _GONE), 0)
    best, chosen = (ir.reshape(x, (-1,)) for x in _suppress(boxes, rows, integer(count, "size"), most_overlap))
    found = best > _GONE
    padded = [ir.apply("where", found, x, 0) for x in ([chosen] if sigma is None else [chosen, best])]
    return [*padded, ir.reduce("add", ir.cast(found, np.int32), [0])]


OPERATORS = {
    "NON_MAX_SUPPRESSION_V4": Operator(non_max_suppression),
    "NON_MAX_SUPPRESSION_V5": Operator(non_max_suppression),
    "TFLite_Detection_PostProcess": Operator(detection_post_process),
}
