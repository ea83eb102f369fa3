"""Mosaics of four windows around small objects. A step then sees several times as many defects, at the same cost."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from stylegan3_icso.data.crops import CropWindow, crop_detections
from stylegan3_icso.data.detections import Detections
from stylegan3_icso.detection.batch import DetectionBatch

MOSAIC_PROBABILITY = 0.65
MAX_OBJECT_FRACTION = 0.45  # of the image's side


class Mosaic:
    """Builds mosaics from `source`, at its scale. The classes of mostly small objects are equally likely."""

    def __init__(self, source: DetectionBatch, seed: int) -> None:
        self._source = source
        self._rng = np.random.default_rng(seed)
        self._window_size = source.images.shape[-1] // 2
        box_counts = Counter(class_id for boxes in source.detections for class_id in boxes.class_id.tolist())
        self._objects_by_class = [
            objects
            for class_id, objects in source.find_small_objects(MAX_OBJECT_FRACTION).items()
            if 2 * len(objects) >= box_counts[class_id]
        ]

    def augment_batch(self, batch: DetectionBatch) -> DetectionBatch:
        """Return a copy of `batch` in which mosaics replace some images."""
        images = batch.images.clone()
        detections = list(batch.detections)
        for index in range(len(batch)):
            if self._objects_by_class and self._rng.random() < MOSAIC_PROBABILITY:
                detections[index] = self._fill_image(images[index])
        return DetectionBatch(images, detections)

    def _fill_image(self, image: Tensor) -> Detections:
        """Overwrite `image` [C, H, W], and return its boxes."""
        size = self._window_size
        parts = []
        for left, top in itertools.product((0, size), repeat=2):
            pixels, detections = self._reorient(*self._sample_window())
            image[:, top : top + size, left : left + size] = pixels
            parts.append(detections.translate(left, top))
        return Detections.concatenate(parts)

    def _sample_window(self) -> tuple[Tensor, Detections]:
        """Return the pixels [C, size, size] and the boxes of a random window that contains a small object."""
        objects = self._objects_by_class[self._rng.integers(len(self._objects_by_class))]
        image_index, box_index = objects[self._rng.integers(len(objects))]
        detections = self._source.detections[image_index]
        size = self._window_size
        xyxy = detections.xyxy[box_index]
        left, top = self._rng.uniform(xyxy[2:] - size, xyxy[:2]).round().clip(0, size).astype(int).tolist()
        pixels = self._source.images[image_index, :, top : top + size, left : left + size]
        return pixels, crop_detections(detections, CropWindow(left, top, size), size)[0]

    def _reorient(self, pixels: Tensor, detections: Detections) -> tuple[Tensor, Detections]:
        """Rotate a window counterclockwise by a random multiple of 90 degrees."""
        for _ in range(self._rng.integers(4)):
            pixels = torch.rot90(pixels, dims=(1, 2))
            left, top, right, bottom = detections.xyxy.T
            size = self._window_size
            detections = replace(detections, xyxy=np.stack([top, size - right, bottom, size - left], axis=1))
        return pixels, detections
