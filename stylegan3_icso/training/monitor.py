"""Scores a snapshot against validation images, and detects mode collapse and overfitting."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from stylegan3_icso.data.crop_dataset import CropBatch
from stylegan3_icso.data.decode import Pixels
from stylegan3_icso.features.extractor import FeatureExtractor
from stylegan3_icso.metrics.distances import compute_frechet_distance, compute_unbiased_mmd
from stylegan3_icso.networks.network import Network, from_uint8, to_uint8
from stylegan3_icso.training.adaptive_augment import MAX_PROBABILITY
from stylegan3_icso.training.recipe import FAST, Recipe
from stylegan3_icso.training.training_data import TrainingData
from stylegan3_icso.utils.seeding import create_rng

MAX_REAL_IMAGES = 2000
MAX_LOGIT_IMAGES = 256
PREVIEW_IMAGE_COUNT = 64
MIN_VARIANCE_RATIO = 0.25
MAX_OVERFITTING_AUC = 0.85  # the probability that a training image has a higher logit than a holdout image


class Assessment(NamedTuple):
    scores: dict[str, float]  # keys of log.jsonl
    warnings: list[str]
    preview_images: list[Pixels]


class Monitor:
    """Compares `sample_count` generated images with `data.holdout`, or with `data.train` if there is none."""

    def __init__(self, extractor: FeatureExtractor, data: TrainingData, sample_count: int, recipe: Recipe) -> None:
        self._has_adversarial_discriminator = recipe.name != FAST
        self._extractor = extractor
        self._train = data.train
        self._holdout = data.holdout if data.holdout and len(data.holdout) > 1 else None
        self._has_classes = bool(data.class_names)
        self._sample_count = sample_count
        self._seed = recipe.seed
        pixels, self._real_labels = self._sample_crops(self._holdout or self._train, MAX_REAL_IMAGES)
        if len(pixels) == 1:
            pixels = pixels.repeat(2, 1, 1, 1)  # a covariance needs two rows
        self._real_features = extractor(pixels).cpu()

    @torch.no_grad()
    def assess_network(self, network: Network, statistics: Mapping[str, float], is_trained: bool) -> Assessment:
        """Score `network` on the same latents at every call. `statistics` is the result of `Trainer.pop_statistics`."""
        real_features = self._real_features
        fake_features, preview_images = self._extract_sample_features(network)
        scores = {
            # The kernel distance is unbiased, so it can rank snapshots on a few dozen holdout images.
            "score": compute_unbiased_mmd(real_features, fake_features),
            "fd_dinov2": compute_frechet_distance(real_features, fake_features),
            "spread": float(fake_features.var(0).sum() / real_features.var(0).sum().clamp_min(1e-9)),
        }
        if self._holdout:
            train_logits = self._compute_logits(network, self._train)
            holdout_logits = self._compute_logits(network, self._holdout)
            scores["overfitting"] = float((train_logits[:, None] > holdout_logits).float().mean())
        return Assessment(scores, self._collect_warnings({**scores, **statistics}, is_trained), preview_images)

    def _extract_sample_features(self, network: Network) -> tuple[Tensor, list[Pixels]]:
        z = torch.randn(self._sample_count, network.z_dim, generator=create_rng(self._seed, "monitor"))
        labels = self._real_labels
        c = None if labels is None else labels[torch.arange(len(z)) % len(labels)]
        features = []
        preview_images: list[Pixels] = []
        for w in network.map(z, c).split(PREVIEW_IMAGE_COUNT):
            images = to_uint8(network.synthesize(w))
            features.append(self._extractor(images).cpu())
            if not preview_images:
                preview_images = list(images.permute(0, 2, 3, 1).cpu().numpy())
        return torch.cat(features), preview_images

    def _sample_crops(self, crops: CropBatch, count: int) -> tuple[Tensor, Tensor | None]:
        indices = torch.randperm(len(crops), generator=create_rng("monitored photos"))[:count]
        labels = torch.tensor(crops.labels)[indices] if self._has_classes else None
        return torch.from_numpy(crops.pixels)[indices], labels

    def _compute_logits(self, network: Network, crops: CropBatch) -> Tensor:
        pixels, labels = self._sample_crops(crops, min(self._sample_count, MAX_LOGIT_IMAGES))
        return network.discriminate(from_uint8(pixels), labels)

    def _collect_warnings(self, values: Mapping[str, float], is_trained: bool) -> list[str]:
        warnings = []
        if not self._holdout and not is_trained:
            warnings.append("there are fewer than 2 validation images, so the score uses the training images")
        if is_trained and values["spread"] < MIN_VARIANCE_RATIO:
            warnings.append(
                f"the samples have {values['spread']:.0%} of the real images' feature variance "
                "(mode collapse, or too little training)"
            )
        if self._has_adversarial_discriminator and values.get("overfitting", 0) > MAX_OVERFITTING_AUC:
            warnings.append(
                f"the discriminator separates training from validation images with AUC {values['overfitting']:.2f} "
                "(overfitting)"
            )
        if self._has_adversarial_discriminator and values["augment_probability"] >= MAX_PROBABILITY - 1e-3:
            warnings.append(f"the augmentation probability has reached {MAX_PROBABILITY}; add training images")
        if values.get("non_finite_updates", 0) > 0:
            warnings.append(
                f"{values['non_finite_updates']:.2%} of the updates were skipped for a non-finite loss or gradient"
            )
        return warnings
