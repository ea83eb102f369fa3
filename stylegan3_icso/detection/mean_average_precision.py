"""COCO average precision, and the confidence thresholds that maximize F1.

This calls pycocotools directly. `torchmetrics.detection` wraps the same evaluator, but always runs it for four area
ranges, which doubles the time.
"""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from stylegan3_icso.data.detections import ClassMap, Detections
from stylegan3_icso.detection.box_ops import MAX_DETECTIONS, get_confidences

THRESHOLD_RANGE = (0.25, 0.6)
SIZE_NAMES = ("small", "medium", "large")


@dataclass(frozen=True)
class DetectionScores:
    """Average precision in percent, over the classes that have a ground-truth box. Field names are stored keys."""

    map50: float
    map50_95: float
    ap50: dict[str, float]  # by class name
    map50_by_size: dict[str, float] = field(default_factory=dict)  # for the ranges that have a ground-truth box


def compute_average_precision(
    predictions: Sequence[Detections],
    ground_truth: Sequence[Detections],
    classes: ClassMap,
    size_scale: float | None = None,
) -> DetectionScores:
    """Score the `predictions` of each image. `ground_truth` must have at least one box.

    With `size_scale`, COCO's size ranges are scored too, on the boxes' sides multiplied by it.
    """
    precision, _ = _compute_precision_curves(predictions, ground_truth, classes, size_scale)
    average_precision, *by_size = 100 * np.moveaxis(precision.mean(axis=1), -1, 0)  # each [IoU threshold, class]
    ap50_by_size = {name: values[0, values[0] >= 0] for name, values in zip(SIZE_NAMES, by_size, strict=False)}
    has_ground_truth = average_precision[0] >= 0
    names = list(classes.values())
    return DetectionScores(
        map50=float(average_precision[0, has_ground_truth].mean()),
        map50_95=float(average_precision[:, has_ground_truth].mean()),
        ap50={names[index]: float(average_precision[0, index]) for index in np.flatnonzero(has_ground_truth)},
        map50_by_size={name: float(values.mean()) for name, values in ap50_by_size.items() if len(values)},
    )


def compute_f1_thresholds(
    predictions: Sequence[Detections], ground_truth: Sequence[Detections], classes: ClassMap
) -> dict[str, float]:
    """Return, by class name, the confidence with the highest F1 at IoU 0.5, clamped to `THRESHOLD_RANGE`."""
    precision, confidence = _compute_precision_curves(predictions, ground_truth, classes)
    precision50 = precision[0, ..., 0].clip(0)  # [recall, class]
    recall = np.linspace(0, 1, len(precision50))[:, None]
    f1 = 2 * precision50 * recall / (precision50 + recall + 1e-9)
    best_confidence = confidence[0, f1.argmax(axis=0), np.arange(len(classes)), 0]
    thresholds = np.where(f1.max(axis=0) > 0, best_confidence, 1).clip(*THRESHOLD_RANGE)
    return dict(zip(classes.values(), thresholds.round(3).tolist(), strict=True))


def _compute_precision_curves(
    predictions: Sequence[Detections],
    ground_truth: Sequence[Detections],
    classes: ClassMap,
    size_scale: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return precision and confidence [IoU threshold, recall, class, size range]; -1 without ground truth."""
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = COCOeval(_build_coco_index(ground_truth, classes), _build_coco_index(predictions, classes), "bbox")
        all_sizes, *size_ranges = evaluator.params.areaRng
        scaled_ranges = (np.array(size_ranges) / size_scale**2).tolist() if size_scale else []
        evaluator.params.areaRng = [all_sizes, *scaled_ranges]
        evaluator.params.maxDets = [MAX_DETECTIONS]
        evaluator.evaluate()
        evaluator.accumulate()
    return evaluator.eval["precision"][..., 0], evaluator.eval["scores"][..., 0]


def _build_coco_index(detections_by_image: Sequence[Detections], classes: ClassMap) -> COCO:
    annotations: list[dict[str, object]] = []
    for image_id, detections in enumerate(detections_by_image):
        xywh = np.hstack([detections.xyxy[:, :2], detections.sizes]).tolist()
        confidences = get_confidences(detections).tolist()
        for bbox, class_id, confidence in zip(xywh, detections.class_id.tolist(), confidences, strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": class_id,
                    "score": confidence,
                    "bbox": bbox,
                    "area": bbox[2] * bbox[3],
                    "iscrowd": 0,
                }
            )
    index = COCO()
    index.dataset = {
        "images": [{"id": image_id} for image_id in range(len(detections_by_image))],
        "categories": [{"id": class_id} for class_id in classes],
        "annotations": annotations,
    }
    index.createIndex()
    return index
