"""Copy-paste augmentation with real objects (Ghiasi et al. 2021), from boxes instead of masks."""

import math

import numpy as np
import torch
from torch import Tensor

from stylegan3_icso.data.detections import Detections
from stylegan3_icso.detection.batch import DetectionBatch

PASTE_PROBABILITY = 0.5
MAX_OBJECT_FRACTION = 0.5  # of the image's side; a larger object is not pasted
MAX_OCCLUDED_FRACTION = 0.3  # of an existing box's area
FEATHER_FRACTION = 0.15  # the blended margin around an object, as a fraction of its shorter side


class CopyPaste:
    """Pastes objects of `source`. Each class is equally likely, so rare classes gain the most."""

    def __init__(self, source: DetectionBatch, seed: int) -> None:
        self._source = source
        self._rng = np.random.default_rng(seed)
        self._objects_by_class = list(source.find_small_objects(MAX_OBJECT_FRACTION).values())

    def augment_batch(self, batch: DetectionBatch) -> DetectionBatch:
        """Return a copy of `batch` in which about half of the images have one more object."""
        images = batch.images.clone()
        detections = list(batch.detections)
        for index in range(len(batch)):
            if self._objects_by_class and self._rng.random() < PASTE_PROBABILITY:
                detections[index] = self._paste_object(images[index], detections[index])
        return DetectionBatch(images, detections)

    def _paste_object(self, image: Tensor, existing: Detections) -> Detections:
        """Modify `image` [C, H, W] in place, and return its boxes."""
        objects = self._objects_by_class[self._rng.integers(len(self._objects_by_class))]
        image_index, box_index = objects[self._rng.integers(len(objects))]
        box = self._source.detections[image_index][box_index]
        resolution = image.shape[-1]
        margin = math.ceil(FEATHER_FRACTION * box.sizes.min())
        start = (np.floor(box.xyxy[0, :2]).astype(int) - margin).clip(0)
        stop = (np.ceil(box.xyxy[0, 2:]).astype(int) + margin).clip(max=resolution)
        size = stop - start

        # A defect lies on another object, so the patch is centered inside an existing box if there is one.
        region = existing.xyxy[self._rng.integers(len(existing))] if len(existing) else [0, 0, resolution, resolution]
        center = self._rng.uniform(region[:2], region[2:])
        left, top = (center - size / 2).round().astype(int).clip(0, resolution - size)
        width, height = size
        if (existing.translate(-left, -top).clip(width, height).areas > MAX_OCCLUDED_FRACTION * existing.areas).any():
            return existing

        patch = self._source.images[image_index, :, start[1] : stop[1], start[0] : stop[0]]
        target = image[:, top : top + height, left : left + width]
        opacity = torch.outer(_create_ramp(height, margin), _create_ramp(width, margin))
        target.copy_(target.float().lerp(patch.float(), opacity).round())
        return Detections.concatenate([existing, box.translate(left - start[0], top - start[1])])


def _create_ramp(length: int, margin: int) -> Tensor:
    """Return opacities [length] that rise from each end and reach 1 after `margin` pixels."""
    distances = torch.arange(1, length + 1)
    return (torch.minimum(distances, distances.flip(0)) / (margin + 1)).clamp_max(1)
