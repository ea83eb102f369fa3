"""Train the built-in detector."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from stylegan3_icso.data.detections import ClassMap
from stylegan3_icso.detection.augmentation import augment_batch
from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.detection.box_ops import get_image_size
from stylegan3_icso.detection.fcos import FcosDetector, get_detector_resolution, load_pretrained_backbone
from stylegan3_icso.detection.fcos_loss import FcosTargets, compute_fcos_loss
from stylegan3_icso.detection.optimizer import DetectorOptimizer
from stylegan3_icso.detection.predictor import FcosPredictor
from stylegan3_icso.utils.device import DTYPES
from stylegan3_icso.utils.loss_scaling import LossScaler
from stylegan3_icso.utils.seeding import create_rng, derive_seed

CPU_BATCH_SIZE = 8
GPU_BATCH_SIZE = 16
CPU_STEP_COUNT = 1000
GPU_STEP_COUNT = 4000
FROZEN_PREFIXES = ("stem_", "stages_0.")  # of the backbone
WARMUP_FRACTION = 0.08
MAX_GRADIENT_NORM = 5
INITIAL_LOSS_SCALE = 2.0**10

BatchSampler = Callable[[int, float], DetectionBatch]  # from the batch size, and the progress of training from 0 to 1


@dataclass(frozen=True)
class DetectorConfig:
    """How to train a detector for images of `resolution` pixels."""

    resolution: int
    step_count: int
    device: torch.device
    precision: str
    backbone_weights: Path | None = None

    @property
    def batch_size(self) -> int:
        return CPU_BATCH_SIZE if self.device.type == "cpu" else GPU_BATCH_SIZE


def get_default_step_count(device: torch.device) -> int:
    """Return the length of a detector's training on `device`."""
    return CPU_STEP_COUNT if device.type == "cpu" else GPU_STEP_COUNT


class DetectorTrainer:
    """Holds a new detector on a pretrained backbone, and its optimizer."""

    def __init__(self, config: DetectorConfig, classes: ClassMap, seed: int) -> None:
        self.device = config.device
        self.classes = classes
        backbone = load_pretrained_backbone(config.backbone_weights)
        for name, parameter in backbone.named_parameters():
            parameter.requires_grad_(not name.startswith(FROZEN_PREFIXES))
        input_resolution = get_detector_resolution(config.resolution)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(derive_seed(seed, "detector"))
            detector = FcosDetector(len(classes), backbone, input_resolution, DTYPES[config.precision])
        self.detector = detector.train().to(self.device)
        self.parameters = [parameter for parameter in self.detector.parameters() if parameter.requires_grad]
        self.optimizer = DetectorOptimizer(self.detector)
        self.scaler = LossScaler(self.device, config.precision == "fp16", INITIAL_LOSS_SCALE)

    def compute_gradients(self, batch: DetectionBatch, rng: torch.Generator) -> torch.Tensor:
        """Set each parameter's unscaled gradient for the augmented `batch`, and return whether all are finite."""
        grid = self.detector.grid
        images, ground_truth = augment_batch(batch, rng, self.device)
        targets = FcosTargets.from_detections(
            ground_truth, list(self.classes), get_image_size(images), grid.size, self.device
        )
        loss = compute_fcos_loss(self.detector(images), targets, grid)
        self.detector.zero_grad()
        self.scaler.scale_loss(loss).backward()
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        return self.scaler.unscale_gradients(gradients)

    def run_step(self, batch: DetectionBatch, rate_factor: float, rng: torch.Generator) -> None:
        """Update the detector without host synchronization. A non-finite gradient skips the update."""
        is_finite = self.compute_gradients(batch, rng)
        torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.optimizer.update_parameters(rate_factor, self.scaler, is_finite)


def train_detector(
    config: DetectorConfig,
    classes: ClassMap,
    sample_batch: BatchSampler,
    seed: int,
    progress_callback: Callable[[int], object],
) -> FcosPredictor:
    """Train with linear warmup and cosine decay."""
    trainer = DetectorTrainer(config, classes, seed)
    rng = create_rng(seed, "detector augmentation")
    for step in range(config.step_count):
        progress = (step + 0.5) / config.step_count
        warmup = progress / WARMUP_FRACTION
        decay = (1 + math.cos(math.pi * progress)) / 2
        trainer.run_step(sample_batch(config.batch_size, progress), min(warmup, decay), rng)
        progress_callback(1)
    trainer.detector.zero_grad()
    return FcosPredictor(trainer.detector, classes, config.device)
