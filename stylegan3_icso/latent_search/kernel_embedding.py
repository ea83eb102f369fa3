"""The target of the set objective: a kernel mean embedding of real features, which contains no image."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stylegan3_icso.checkpoints.native import add_prefix, strip_prefix
from stylegan3_icso.networks.metadata import CheckpointMetadata
from stylegan3_icso.ops.matmul import compute_inner_products
from stylegan3_icso.utils.device import copy_to_device, use_one_thread

FREQUENCY_COUNT = 2048  # each gives a sine and a cosine; stored embeddings depend on this value
AXIS_COUNT = 128
WHITENING_STRENGTH = 0.75  # 0 leaves the principal axes unscaled; 1 scales them all to the mean variance
RELATIVE_BANDWIDTH = 1.5  # in units of the median distance between real images
_MAX_BANDWIDTH_SAMPLE_COUNT = 1000
_EMBEDDING_BATCH_SIZE = 2048
_STORED_PREFIX = "reference"
_STORED_NAMES = {
    "mean": "centre",
    "scale": "scale",
    "axes": "axes",
    "axis_scales": "shrink",
    "mean_embeddings": "targets",
}


@dataclass
class KernelMeanEmbedding:
    """A whitening transform of D features, and the mean random Fourier features of the whitened real images."""

    weights_hash: str  # of the feature extractor
    mean: Tensor  # [D]
    scale: Tensor  # [D]; includes the reciprocal of the kernel's bandwidth
    axes: Tensor  # [AXIS_COUNT, D]
    axis_scales: Tensor  # [AXIS_COUNT]
    mean_embeddings: Tensor  # [1 + num_classes, 2 * FREQUENCY_COUNT]: of all images, then of each class

    @classmethod
    def from_features(
        cls, features: Tensor, weights_hash: str, class_indices: Tensor | None = None, num_classes: int = 0
    ) -> KernelMeanEmbedding:
        """Fit to real `features` [N, D]. A class that `class_indices` [N] lacks gets the embedding of all images."""
        mean = features.mean(0)
        std = features.std(0, correction=0)
        scale = 1 / (std + 0.1 * std.mean() + 1e-6)  # the offset keeps nearly constant channels from dominating
        axes, axis_scales = _fit_principal_axes(((features - mean) * scale).cpu())
        result = cls(weights_hash, mean, scale, axes.to(mean), axis_scales.to(mean), mean.new_empty(0))
        sample = features[:: len(features) // _MAX_BANDWIDTH_SAMPLE_COUNT + 1]
        result.scale = scale / (RELATIVE_BANDWIDTH * _compute_median_distance(result.whiten(sample).cpu()))

        mean_embeddings = [result._compute_mean_embedding(features)]
        for class_index in range(0 if class_indices is None else num_classes):
            class_features = features[class_indices == class_index]
            is_empty = len(class_features) == 0
            mean_embeddings.append(mean_embeddings[0] if is_empty else result._compute_mean_embedding(class_features))
        result.mean_embeddings = torch.stack(mean_embeddings)
        return result

    @classmethod
    def from_metadata(cls, metadata: CheckpointMetadata, device: torch.device) -> KernelMeanEmbedding | None:
        """Return the embedding that a checkpoint stores, or None."""
        if metadata.reference_guide is None:
            return None
        tensors = strip_prefix(_STORED_PREFIX, metadata.extra_tensors)
        fields = {name: tensors[stored_name].to(device) for name, stored_name in _STORED_NAMES.items()}
        return cls(metadata.reference_guide, **fields)

    def store_in_metadata(self, metadata: CheckpointMetadata) -> None:
        """Add this embedding to `metadata`, replacing any other."""
        metadata.reference_guide = self.weights_hash
        tensors = {stored_name: getattr(self, name) for name, stored_name in _STORED_NAMES.items()}
        metadata.extra_tensors |= add_prefix(_STORED_PREFIX, tensors)

    def whiten(self, features: Tensor) -> Tensor:
        """Map `features` [N, D] to coordinates [N, D] in which the Gaussian kernel has unit bandwidth."""
        x = (features - self.mean) * self.scale
        corrections = compute_inner_products(x, self.axes) * (self.axis_scales - 1)
        return x + compute_inner_products(corrections, self.axes.T)

    def embed(self, whitened_features: Tensor) -> Tensor:
        """Return random Fourier features [N, 2 * FREQUENCY_COUNT], whose inner products approximate the kernel."""
        phases = compute_inner_products(whitened_features, self._frequencies)
        return torch.cat([phases.cos(), phases.sin()], dim=1) / FREQUENCY_COUNT**0.5

    def get_mean_embedding(self, class_index: int | None) -> Tensor:
        """Return the mean embedding [2 * FREQUENCY_COUNT] of a class, or of all images if there are no classes."""
        if class_index is None or len(self.mean_embeddings) == 1:
            return self.mean_embeddings[0]
        return self.mean_embeddings[1 + class_index]

    def _compute_mean_embedding(self, features: Tensor) -> Tensor:
        sums = [self.embed(self.whiten(batch)).sum(0) for batch in features.split(_EMBEDDING_BATCH_SIZE)]
        return torch.stack(sums).sum(0) / len(features)

    @cached_property
    def _frequencies(self) -> Tensor:
        # Stored embeddings depend on these values, and NumPy guarantees a stable stream only for RandomState.
        frequencies = np.random.RandomState(0).standard_normal((FREQUENCY_COUNT, len(self.mean)))
        return copy_to_device(torch.from_numpy(frequencies).float(), self.mean.device)


def _fit_principal_axes(standardized: Tensor) -> tuple[Tensor, Tensor]:
    """Return the leading principal axes [AXIS_COUNT, D] of `standardized` [N, D], and their whitening factors."""
    covariance = compute_inner_products(standardized.T, standardized.T).double() / len(standardized)
    with use_one_thread():  # the signs of the axes would differ between thread counts, and so between rank counts
        variances, axes = torch.linalg.eigh(covariance)
    relative_variances = variances[-AXIS_COUNT:].clamp_min(0) / (variances.mean() + 1e-12)
    return axes.T[-AXIS_COUNT:].contiguous(), (1 + relative_variances) ** (-WHITENING_STRENGTH / 2)


def _compute_median_distance(points: Tensor) -> float:
    """Return the median distance between distinct rows of `points` [N, D], or sqrt(D) if all rows coincide."""
    distances = torch.pdist(points)
    distances = distances[distances > 1e-3]
    return float(distances.median()) if len(distances) else points.shape[1] ** 0.5
