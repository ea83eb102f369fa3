import numpy as np
import pytest
import torch

import stylegan3_icso as icso
from stylegan3_icso.detection.external_predictor import CallablePredictor
from stylegan3_icso.detection.pseudo_labeler import Labeler
from stylegan3_icso.detection.quotas import ANY_CLASS
from stylegan3_icso.detection.stored_labeler import StoredLabeler
from stylegan3_icso.networks.network import to_uint8
from stylegan3_icso.utils.seeding import create_rng
from tests.detection.helpers import CPU, ColorDetector, make_detections, make_rectangle_batch
from tests.simulated_cuda import simulate_cuda

# The output of the first release for `demo_images`: xyxy, class id and confidence.
RELEASED_BOXES = [
    [[0.0, 16.35, 61.81, 47.39, 0, 0.7487]],
    [[20.78, 7.6, 63.63, 57.42, 0, 0.6674]],
    [[7.84, 25.59, 46.32, 64.0, 0, 0.8169]],
    [[13.43, 9.56, 34.98, 60.08, 0, 0.7049]],
    [[21.33, 32.98, 50.67, 64.0, 0, 0.7009], [24.44, 31.16, 46.05, 59.6, 1, 0.3496]],
    [[14.27, 32.58, 50.79, 64.0, 0, 0.7475]],
    [[36.45, 17.73, 64.0, 64.0, 0, 0.7986], [48.48, 23.93, 59.2, 31.47, 1, 0.3516]],
    [[20.38, 4.48, 31.92, 46.12, 1, 0.3763]],
    [[1.6, 18.52, 64.0, 64.0, 0, 0.5941], [0.08, 29.71, 63.9, 64.0, 2, 0.4372]],
]


@pytest.fixture(scope="module")
def demo():
    return icso.load_network("demo-0.1", "cpu", "fp32")


@pytest.fixture(scope="module")
def demo_images(demo):
    z = np.random.RandomState(0).randn(len(RELEASED_BOXES), demo.z_dim)
    return to_uint8(demo.synthesize(demo.map(torch.from_numpy(z).float())))


@pytest.fixture(scope="module")
def demo_labeler(demo):
    stored = StoredLabeler(demo.metadata)
    return Labeler(stored.load_predictor(CPU, "fp32"), stored.calibration.thresholds)


class RectangleNetwork:
    """Renders a red 8 px square at the coordinates `w`, translated by the transform."""

    is_rotation_equivariant = False

    def with_search_precision(self):
        return self

    def synthesize(self, w, transforms=None):
        coordinates = w if transforms is None else w - 64 * transforms[:, :2, 2]
        images = torch.full((len(w), 3, 64, 64), -1.0)
        for image, (left, top) in zip(images, coordinates.round().long().tolist(), strict=True):
            image[0, top : top + 8, left : left + 8] = 1
        return images


def test_released_labeler_gives_the_same_boxes(demo_labeler, demo_images):
    for actual, rows in zip(demo_labeler.detect(demo_images), RELEASED_BOXES, strict=True):
        expected = make_detections(*rows)
        assert actual.class_id.tolist() == expected.class_id.tolist()
        np.testing.assert_allclose(actual.xyxy, expected.xyxy, atol=0.05)
        np.testing.assert_allclose(actual.confidence, expected.confidence, atol=0.002)


def test_class_without_threshold_gets_no_boxes(demo_labeler, demo_images):
    labeler = Labeler(demo_labeler.predictor, {"pollution-flashover": 0.345})
    expected = [[row[4] for row in rows if row[4] == 1] for rows in RELEASED_BOXES]
    assert [detections.class_id.tolist() for detections in labeler.detect(demo_images)] == expected


def test_violation_is_the_missing_confidence_of_the_target_class(demo_labeler, demo_images):
    labeler = Labeler(demo_labeler.predictor, {"insulator": 0.7, "broken": 0.4})
    score_candidates = labeler.create_candidate_scorer(lambda images: images[:, 0, 0].float())
    features, insulator = score_candidates(0, demo_images)
    assert torch.equal(features, demo_images[:, 0, 0].float())
    assert insulator[:3].tolist() == pytest.approx([0.75 - 0.7487, 0.75 - 0.6674, 0], abs=0.002)
    assert score_candidates(1, demo_images)[1][8].item() == pytest.approx(0.45 - 0.4372, abs=0.002)


def test_other_backbone_weights_are_rejected(demo, monkeypatch):
    monkeypatch.setattr(demo.metadata.labeler, "guide", "resnet18.a1_in1k@96px:000000000000")
    with pytest.raises(icso.UserError, match="same --guide-weights"):
        StoredLabeler(demo.metadata).load_predictor(CPU, "fp32")


def test_detector_scores_candidates_only_for_a_quota():
    labeler = Labeler(CallablePredictor(ColorDetector(3, 7), {3: "red", 7: "blue"}), {"red": 0.25, "blue": 0.25})
    score_candidates = labeler.create_candidate_scorer(lambda images: torch.ones(len(images), 1))
    images = make_rectangle_batch(2).images
    assert score_candidates(1, images)[1].tolist() == pytest.approx([0.3, 0])
    assert score_candidates(ANY_CLASS, images)[1].tolist() == [0, 0]


@pytest.mark.parametrize("follows_object", [True, False])
def test_consistency_check_applies_to_an_external_detector(follows_object):
    def detect_fixed_box(images):
        return [make_detections([20, 30, 24, 34, 0, 0.9])] * len(images)

    network = RectangleNetwork()
    w = torch.tensor([[20.0, 30], [40, 12]])
    predictor = CallablePredictor(ColorDetector() if follows_object else detect_fixed_box, {0: "red", 1: "blue"})
    call_counts = []
    actual = Labeler(predictor, {"red": 0.25}).detect_consistent_boxes(
        network, w, to_uint8(network.synthesize(w)), create_rng(0), call_counts.append
    )
    if follows_object:
        assert [detections.xyxy.tolist() for detections in actual] == [[[20, 30, 28, 38]], [[40, 12, 48, 20]]]
    else:
        assert actual == [None, None]
    assert call_counts == [2]


def test_candidate_scoring_has_no_cuda_sync(demo, demo_images):
    with simulate_cuda() as counts:
        predictor = StoredLabeler(demo.metadata).load_predictor(torch.device("cuda"), "fp32")
        score_candidates = Labeler(predictor, {"insulator": 0.5}).create_candidate_scorer(
            lambda images: images[:, 0, 0]
        )
        images = demo_images[:1].to("cuda")
        with counts.measure() as step:
            score_candidates(0, images)
    assert step.operator_count > 0
    assert step.synchronization_count == 0, step.synchronizations
