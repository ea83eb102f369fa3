"""Inspect rendered images, and decide which to reject."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from stylegan3_icso.detection.manifest import ManifestRecord
from stylegan3_icso.generation.copy_detection import CopyDetector
from stylegan3_icso.latent_search.evaluator import ProgressCallback
from stylegan3_icso.networks.network import Network

if TYPE_CHECKING:  # it imports torchvision, which unlabeled datasets do not need
    from stylegan3_icso.detection.labeling import LabelingJob


class RejectionReason(Enum):
    COPY = auto()
    LABEL_FAILURE = auto()


@dataclass(frozen=True)
class ImageFilter:
    """Computes the manifest fields that depend on an image's pixels. Without `replace_copies`, copies are marked."""

    network: Network
    copy_detector: CopyDetector | None
    replace_copies: bool
    labeling: "LabelingJob | None"

    def inspect_images(
        self, w: Tensor, images: Tensor, rng: torch.Generator, progress_callback: ProgressCallback
    ) -> list[ManifestRecord]:
        """Return the manifest fields of uint8 `images` [N, C, H, W], which were synthesized from `w`."""
        records: list[ManifestRecord] = [{} for _ in range(len(images))]
        if detector := self.copy_detector:
            real_indices, similarities = detector.match(images)
            for record, real_index, similarity in zip(
                records, real_indices.tolist(), similarities.tolist(), strict=True
            ):
                record["photo_similarity"] = round(similarity, 3)
                record["copy_of"] = detector.names[real_index] if similarity > detector.threshold else None
        if self.labeling:
            labels = self.labeling.label_images(self.network, w, images, rng, progress_callback)
            for record, label_fields in zip(records, labels, strict=True):
                record.update(label_fields or {})
        return records

    def get_rejection_reason(
        self, fields: ManifestRecord, class_index: int, target_class: int
    ) -> RejectionReason | None:
        """Return why an image with the manifest `fields` is rejected, or None. `target_class` is -1 for any class."""
        if self.replace_copies and fields.get("copy_of"):
            return RejectionReason.COPY
        labeling = self.labeling
        if labeling and not ("boxes" in fields and labeling.has_required_boxes(fields, class_index, target_class)):
            return RejectionReason.LABEL_FAILURE
        return None
