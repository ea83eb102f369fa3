import pytest
import torch

from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.detection.mean_average_precision import compute_average_precision
from stylegan3_icso.detection.trainer import DetectorConfig, DetectorTrainer, train_detector
from stylegan3_icso.utils.seeding import create_rng
from tests.detection.helpers import CPU, make_rectangle_batch
from tests.simulated_cuda import simulate_cuda

CLASSES = {3: "red", 7: "blue"}
pytestmark = pytest.mark.usefixtures("small_detector")


def create_config(device=CPU, precision="fp32"):
    return DetectorConfig(32, 50, device, precision)


def flatten_gradients(trainer):
    return torch.cat([parameter.grad.flatten() for parameter in trainer.parameters])


def test_detector_learns_non_square_images_with_the_users_class_ids():
    train = make_rectangle_batch(32, (48, 32))
    holdout = make_rectangle_batch(12, (48, 32), seed=1)
    rng = create_rng(0)
    predictor = train_detector(create_config(), CLASSES, lambda size, _: train.sample(size, rng), 0, lambda _: None)
    scores = compute_average_precision(predictor.detect(holdout.images), holdout.detections, CLASSES)
    assert min(scores.ap50["red"], scores.ap50["blue"]) > 80
    assert predictor.compute_class_confidences(holdout.images).argmax(1).tolist() == [0, 1] * 6


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_step_has_no_cuda_sync(precision):
    batch = make_rectangle_batch(2)
    with simulate_cuda() as counts:
        trainer = DetectorTrainer(create_config(torch.device("cuda"), precision), CLASSES, 0)
        before = [parameter.detach().cpu().clone() for parameter in trainer.parameters]
        with counts.measure() as step:
            trainer.run_step(batch, 1.0, create_rng(0))
        after = [parameter.detach().cpu() for parameter in trainer.parameters]
    assert step.synchronization_count == 0, step.synchronizations
    assert not any(map(torch.equal, before, after))


def test_fp16_gradient_matches_fp32():
    # The gradient of a background cell's logit is about 1e-6, which is subnormal in fp16.
    images = make_rectangle_batch(2)
    background = DetectionBatch(images.images, [detections[:0] for detections in images.detections])
    gradients = {}
    for precision in ("fp32", "fp16"):
        trainer = DetectorTrainer(create_config(CPU, precision), CLASSES, 0)
        torch.nn.init.constant_(trainer.detector.head.classification_head.cls_logits.bias, -5.5)
        assert trainer.compute_gradients(background, create_rng(0))
        gradients[precision] = flatten_gradients(trainer)
    assert (gradients["fp16"] - gradients["fp32"]).norm() < 0.03 * gradients["fp32"].norm()


def test_overflow_skips_the_update_and_halves_the_scale():
    trainer = DetectorTrainer(create_config(CPU, "fp16"), CLASSES, 0)
    trainer.scaler.scale.fill_(2.0**24)
    before = [parameter.detach().clone() for parameter in trainer.parameters]
    trainer.run_step(make_rectangle_batch(2), 1.0, create_rng(0))
    assert all(map(torch.equal, before, trainer.parameters))
    assert trainer.scaler.scale == 2.0**23
