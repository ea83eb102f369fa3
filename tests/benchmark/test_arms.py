import pytest
import torch
from scipy.stats import ttest_rel

from stylegan3_icso.benchmark.arms import COPY_PASTE_ARM, REAL_ARM, build_arms
from stylegan3_icso.benchmark.copy_paste import CopyPaste
from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.metrics.statistics import summarize_paired_differences
from tests.detection.helpers import find_mask_extent, make_rectangle_batch


@pytest.mark.parametrize(
    ("mix_name", "progress", "expected_count"), [("quarter", 0.99, 4), ("pretrain", 0.39, 16), ("pretrain", 0.41, 0)]
)
def test_synthetic_images_replace_part_of_the_real_arms_batch(mix_name, progress, expected_count):
    real = make_rectangle_batch(8, class_ids=(0, 0))
    arms = build_arms(real, {"other": make_rectangle_batch(4, class_ids=(1, 1))}, [mix_name])
    real_batch, batch = (arms[name](5)(16, progress) for name in (REAL_ARM, f"real + other ({mix_name})"))
    assert len(batch.images) == len(batch) == 16
    assert sum(int(detections.class_id[0]) for detections in batch.detections) == expected_count
    assert torch.equal(batch.images[: 16 - expected_count], real_batch.images[: 16 - expected_count])


def test_pasted_object_lies_in_its_box():
    background = make_rectangle_batch(40, (64, 64))
    background = DetectionBatch(background.images * 0 + 100, [boxes[:0] for boxes in background.detections])
    batch = CopyPaste(make_rectangle_batch(6, (64, 64)), 0).augment_batch(background)
    assert 10 < sum(map(len, batch.detections)) < 30
    assert (background.images == 100).all()
    for image, detections in zip(batch.images, batch.detections, strict=True):
        if not detections:
            assert (image == 100).all()
            continue
        channel = {3: 0, 7: 2}[int(detections.class_id[0])]
        assert detections.xyxy[0].tolist() == find_mask_extent(image[channel] > 150)


def test_rare_class_is_oversampled_by_the_square_root_of_its_rarity():
    real = DetectionBatch.concatenate(
        [make_rectangle_batch(16, class_ids=(0, 0)), make_rectangle_batch(1, class_ids=(1, 1))]
    )
    assert real.compute_oversampling_weights().tolist() == [1] * 16 + [4]
    batch = build_arms(real, {}, [])[COPY_PASTE_ARM](0)(500, 0)
    assert sum(detections.class_id[0] for detections in batch.detections) == pytest.approx(100, abs=25)


@pytest.mark.parametrize("offset", [0.1, 0.4, 0.5, 2, -2])
def test_paired_verdict_matches_scipy(offset):
    baseline = [10, 20, 30]
    values = [value + offset + noise for value, noise in zip(baseline, (-0.2, 0, 0.2), strict=True)]
    is_significant = ttest_rel(values, baseline).pvalue < 0.05
    expected = ("better" if offset > 0 else "worse") if is_significant else "within noise"
    assert summarize_paired_differences(values, baseline)["verdict"] == expected
