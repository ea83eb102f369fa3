"""The interface between the labeler and a detection model, and its implementation for the built-in detector."""

from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor

from stylegan3_icso.data.detections import ClassMap, Detections, ImageSize
from stylegan3_icso.detection.box_ops import filter_predictions, get_image_size
from stylegan3_icso.detection.fcos import FcosDetector, FcosOutput
from stylegan3_icso.detection.frozen_fcos import FrozenFcosDetector
from stylegan3_icso.features.extractor import BatchRunner

EVALUATION_CONFIDENCE = 0.05  # the lowest confidence that counts toward average precision
NMS_IOU = 0.5
MAX_NMS_CANDIDATES = 300


class Predictor(Protocol):
    """A detection model. The ids of the boxes that it returns are keys of `classes`."""

    @property
    def classes(self) -> ClassMap: ...

    def detect(self, images: Tensor, min_confidence: float = EVALUATION_CONFIDENCE) -> list[Detections]:
        """Return the boxes of each of the uint8 `images` [N, C, H, W], with confidences."""

    def compute_class_confidences(self, images: Tensor) -> Tensor:
        """Return each class's highest confidence [N, len(classes)] in each of the uint8 `images` [N, C, H, W]."""


class FcosPredictor:
    """Runs a trained `detector` on `device`. Output i of the detector is the i-th entry of `classes`."""

    def __init__(self, detector: FcosDetector | FrozenFcosDetector, classes: ClassMap, device: torch.device) -> None:
        self.detector = detector.requires_grad_(False).eval().to(device)
        self.classes = classes
        self.device = device
        self._runner = BatchRunner(device, detector.input_resolution)

    @torch.no_grad()
    def detect(self, images: Tensor, min_confidence: float = EVALUATION_CONFIDENCE) -> list[Detections]:
        """Return the boxes of each of the uint8 `images` [N, C, H, W], by descending confidence."""
        size = get_image_size(images)
        return [
            filter_predictions(candidates, size, min_confidence, NMS_IOU)
            for output in self._compute_outputs(images)
            for candidates in self._decode_candidates(output, size)
        ]

    @torch.no_grad()
    def compute_class_confidences(self, images: Tensor) -> Tensor:
        """Return each class's highest confidence [N, len(classes)], without host synchronization."""
        return torch.cat([output.compute_confidences().amax(1) for output in self._compute_outputs(images)])

    def _compute_outputs(self, images: Tensor) -> Iterator[FcosOutput]:
        return self._runner.map_batches(self.detector, images)

    def _decode_candidates(self, output: FcosOutput, size: ImageSize) -> list[Detections]:
        all_confidences = output.compute_confidences().flatten(1)  # [N, L * num_classes]
        confidences, indices = all_confidences.topk(min(MAX_NMS_CANDIDATES, all_confidences.shape[1]))
        cell_indices = indices // len(self.classes)
        xyxy = self.detector.grid.decode_boxes(output.distances).gather(1, cell_indices[..., None].expand(-1, -1, 4))
        class_ids = torch.tensor(list(self.classes))[(indices % len(self.classes)).cpu()]
        return [
            Detections.from_arrays(*arrays).scale(*size)
            for arrays in zip(xyxy.cpu().numpy(), class_ids.numpy(), confidences.cpu().numpy(), strict=True)
        ]
