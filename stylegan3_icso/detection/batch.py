"""Images with their ground-truth boxes, in memory."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stylegan3_icso.data.detections import Detections


@dataclass(frozen=True)
class DetectionBatch:
    """uint8 `images` [N, C, H, W] and the `detections` of each. An image without boxes is background."""

    images: Tensor
    detections: list[Detections]

    def __len__(self) -> int:
        return len(self.detections)

    @classmethod
    def concatenate(cls, batches: Sequence["DetectionBatch"]) -> "DetectionBatch":
        """Join `batches` in order."""
        images = torch.cat([batch.images for batch in batches])
        return cls(images, [detections for batch in batches for detections in batch.detections])

    @property
    def class_ids(self) -> set[int]:
        """The ids of the classes that have at least one box."""
        return {class_id for detections in self.detections for class_id in detections.class_id.tolist()}

    def compute_digest(self) -> str:
        """Return the SHA-256 of the pixels and boxes."""
        digest = hashlib.sha256(self.images.contiguous().numpy().data)
        for detections in self.detections:
            digest.update(repr((detections.xyxy.tolist(), detections.class_id.tolist())).encode())
        return digest.hexdigest()

    def select(self, indices: Sequence[int]) -> "DetectionBatch":
        """Return the images at `indices`."""
        return DetectionBatch(self.images[list(indices)], [self.detections[index] for index in indices])

    def sample(self, count: int, rng: torch.Generator, weights: Tensor | None = None) -> "DetectionBatch":
        """Return `count` images, sampled with replacement, uniformly or in proportion to `weights` [N]."""
        if weights is None or count == 0:
            return self.select(torch.randint(len(self), [count], generator=rng).tolist())
        return self.select(torch.multinomial(weights, count, replacement=True, generator=rng).tolist())

    def compute_oversampling_weights(self) -> Tensor:
        """Return the repeat factor [N] of each image's rarest class, against the most frequent (Gupta et al. 2019)."""
        class_ids = [set(detections.class_id.tolist()) for detections in self.detections]
        image_counts = Counter(class_id for ids in class_ids for class_id in ids)
        max_count = max(image_counts.values(), default=1)
        rarest_counts = [min((image_counts[class_id] for class_id in ids), default=max_count) for ids in class_ids]
        return (max_count / torch.tensor(rarest_counts)).sqrt()

    def find_small_objects(self, max_fraction: float) -> dict[int, list[tuple[int, int]]]:
        """Map each class id to the (image index, box index) of its boxes within `max_fraction` of the side."""
        max_size = max_fraction * self.images.shape[-1]
        objects_by_class: dict[int, list[tuple[int, int]]] = {}
        for image_index, detections in enumerate(self.detections):
            for box_index in np.flatnonzero(detections.sizes.max(axis=1, initial=0) <= max_size).tolist():
                objects_by_class.setdefault(int(detections.class_id[box_index]), []).append((image_index, box_index))
        return objects_by_class

    def subsample(self, max_count: int) -> "DetectionBatch":
        """Return at most `max_count` evenly spaced images."""
        if len(self) <= max_count:
            return self
        return self.select([index * len(self) // max_count for index in range(max_count)])
