import numpy as np
import pytest
import torch

from stylegan3_icso.data.detections import Detections
from stylegan3_icso.detection.external_predictor import CallablePredictor
from stylegan3_icso.detection.fcos import FcosDetector, create_untrained_backbone
from stylegan3_icso.detection.multi_view import MultiViewPredictor, add_mirrored_views, fuse_views
from stylegan3_icso.detection.predictor import FcosPredictor
from tests.detection.helpers import CPU, ColorDetector, make_detections, make_rectangle_batch
from tests.simulated_cuda import simulate_cuda

CLASSES = {3: "red", 7: "blue"}


def create_detector(input_resolution):
    return FcosDetector(len(CLASSES), create_untrained_backbone(), input_resolution, torch.float32)


def test_matching_boxes_are_averaged_by_confidence():
    first = make_detections([0, 0, 10, 10, 3, 0.6], [50, 50, 60, 60, 3, 0.9])
    second = make_detections([3, 0, 10, 13, 3, 0.3], [0, 0, 10, 10, 7, 0.3], [0, 0, 10, 9, 3, 0.15])
    fused = fuse_views([first, second, Detections.empty()])
    np.testing.assert_allclose(fused.xyxy[[0, 1, 3]], [[1, 0, 10, 11], [50, 50, 60, 60], [0, 0, 10, 10]])
    np.testing.assert_allclose(fused.confidence[[0, 1, 3]], [0.3, 0.3, 0.1])
    assert fused.class_id.tolist() == [3, 3, 3, 7, 3]


def test_views_without_boxes_give_no_boxes():
    assert len(fuse_views([make_detections(), make_detections()])) == 0


def test_mirrored_views_agree_on_non_square_images():
    batch = make_rectangle_batch(6, (48, 32))
    single = CallablePredictor(ColorDetector(3, 7), CLASSES)
    fused = MultiViewPredictor(single, [single, single]).detect(batch.images)
    for actual, expected in zip(fused, single.detect(batch.images), strict=True):
        assert len(actual) == 1
        np.testing.assert_allclose(actual.xyxy, expected.xyxy)
        np.testing.assert_allclose(actual.confidence, expected.confidence)


@pytest.mark.parametrize(("scale", "expected_resolution"), [(1.25, 192), (0.875, 128)])
def test_scaled_copy_matches_a_detector_of_that_resolution(scale, expected_resolution):
    detector = create_detector(160)
    expected = create_detector(expected_resolution)
    expected.load_state_dict(detector.state_dict())
    images = torch.rand(1, 3, 160, 160)
    torch.testing.assert_close(detector.copy_at_scale(scale)(images), expected(images))
    assert detector(images).class_logits.shape[1] == 40**2 + 20**2 + 10**2 + 5**2


@pytest.mark.parametrize(("input_resolution", "expected_type"), [(128, FcosPredictor), (256, MultiViewPredictor)])
def test_views_are_added_above_the_minimum_resolution(input_resolution, expected_type):
    predictor = add_mirrored_views(FcosPredictor(create_detector(input_resolution), CLASSES, CPU))
    assert type(predictor) is expected_type


def test_views_have_no_device_mismatch_on_cuda():
    images = make_rectangle_batch(1).images
    with simulate_cuda():
        predictor = add_mirrored_views(FcosPredictor(create_detector(160), CLASSES, torch.device("cuda")))
        (detections,) = predictor.detect(images.to("cuda"), min_confidence=0)
    assert len(detections)
