"""Test-time augmentation: detect in scaled and mirrored views of an image, and fuse their boxes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from stylegan3_icso.data.detections import Detections, ImageSize
from stylegan3_icso.detection import fcos
from stylegan3_icso.detection.box_ops import (
    compute_same_class_iou,
    filter_predictions,
    get_confidences,
    get_image_size,
)
from stylegan3_icso.detection.predictor import EVALUATION_CONFIDENCE, NMS_IOU, FcosPredictor, Predictor

MIRRORED_VIEW_SCALES = (1.25, 0.875)  # of the detector's input resolution
MIN_MATCH_IOU = 0.5


class MultiViewPredictor:
    """Runs `primary` on each image, and each of `mirrored` on its mirror image."""

    def __init__(self, primary: Predictor, mirrored: Sequence[Predictor]) -> None:
        self.classes = primary.classes
        self.primary = primary
        self._mirrored = mirrored

    def detect(self, images: Tensor, min_confidence: float = EVALUATION_CONFIDENCE) -> list[Detections]:
        """Return the fused boxes of each of the uint8 `images` [N, C, H, W], by descending confidence."""
        size = get_image_size(images)
        mirrored_images = images.flip(-1)
        views = [self.primary.detect(images)]
        for predictor in self._mirrored:
            views.append([_mirror_boxes(detections, size) for detections in predictor.detect(mirrored_images)])
        return [
            filter_predictions(fuse_views(image_views), size, min_confidence, NMS_IOU)
            for image_views in zip(*views, strict=True)
        ]

    def compute_class_confidences(self, images: Tensor) -> Tensor:
        """Return those of the primary view alone, because a search calls this for every candidate."""
        return self.primary.compute_class_confidences(images)


def add_mirrored_views(predictor: FcosPredictor) -> Predictor:
    """Return the labeler's predictor. At the minimum input resolution, it is `predictor` itself."""
    detector = predictor.detector
    if not isinstance(detector, fcos.FcosDetector) or detector.input_resolution <= fcos.MIN_INPUT_RESOLUTION:
        return predictor
    mirrored = [
        FcosPredictor(detector.copy_at_scale(scale), predictor.classes, predictor.device)
        for scale in MIRRORED_VIEW_SCALES
    ]
    return MultiViewPredictor(predictor, mirrored)


def fuse_views(views: Sequence[Detections]) -> Detections:
    """Replace each box by the confidence-weighted mean of its most confident match in each view, its own included.

    Its confidence is the mean over `views`, where a view without a match counts as 0.
    """
    boxes = Detections.concatenate(views)
    confidence_sum = np.zeros(len(boxes))
    weighted_xyxy = np.zeros_like(boxes.xyxy)
    for view in filter(len, views):
        match_confidences = (compute_same_class_iou(boxes, view) > MIN_MATCH_IOU) * get_confidences(view)
        confidence = match_confidences.max(axis=1)
        confidence_sum += confidence
        weighted_xyxy += confidence[:, None] * view.xyxy[match_confidences.argmax(axis=1)]
    return Detections(weighted_xyxy / confidence_sum[:, None], boxes.class_id, confidence_sum / len(views))


def _mirror_boxes(detections: Detections, size: ImageSize) -> Detections:
    width, _ = size
    left, top, right, bottom = detections.xyxy.T
    return replace(detections, xyxy=np.stack([width - right, top, width - left, bottom], axis=1))
