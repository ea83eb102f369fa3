import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from stylegan3_icso.data.detections import Detections
from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.detection.mosaic import Mosaic
from tests.detection.helpers import find_mask_extent, make_rectangle_batch


def make_background_batch(count, resolution):
    return DetectionBatch(
        torch.zeros(count, 3, resolution, resolution, dtype=torch.uint8), [Detections.empty()] * count
    )


@given(st.integers(0, 999), st.sampled_from([32, 64]))
def test_each_quadrant_has_one_whole_object_in_its_box(seed, resolution):
    source = make_rectangle_batch(8, (resolution, resolution), seed=seed)
    background = make_background_batch(4, resolution)
    batch = Mosaic(source, seed).augment_batch(background)
    assert not background.images.any()
    half = resolution // 2
    for image, detections in zip(batch.images, batch.detections, strict=True):
        assert len(detections) == (4 if image.any() else 0)
        for xyxy, class_id in zip(detections.xyxy, detections.class_id, strict=True):
            left, top = (xyxy[:2] // half * half).astype(int)
            mask = image[{3: 0, 7: 2}[class_id], top : top + half, left : left + half] == 255
            assert (xyxy - [left, top, left, top]).tolist() == find_mask_extent(mask)
            assert any(sorted(xyxy[2:] - xyxy[:2]) == sorted(boxes.sizes[0]) for boxes in source.detections)


def test_small_classes_are_equally_likely_and_a_mostly_large_class_is_not_sampled():
    small_box = [4, 4, 10, 10]
    large_box = [0, 0, 30, 30]
    rows = [(small_box, 0)] * 9 + [(small_box, 1), (small_box, 2), (large_box, 2), (large_box, 2)]
    detections = [Detections.from_arrays(box, [class_id]) for box, class_id in rows]
    source = DetectionBatch(make_background_batch(len(rows), 32).images, detections)
    batch = Mosaic(source, 0).augment_batch(make_background_batch(100, 32))
    counts = np.bincount(Detections.concatenate(batch.detections).class_id, minlength=3)
    assert 0.4 < counts[1] / counts.sum() < 0.6
    assert counts[2] == 0


def test_batch_is_unchanged_without_small_objects():
    source = DetectionBatch(make_rectangle_batch(4).images, [Detections.from_arrays([0, 0, 30, 30], [0])] * 4)
    batch = Mosaic(source, 0).augment_batch(source)
    assert torch.equal(batch.images, source.images)
    assert batch.detections == source.detections
