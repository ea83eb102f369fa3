"""DINOv2-small, the evaluation extractor. No search or loss optimizes its features."""

import math
from pathlib import Path

import torch
from torch import Tensor

from stylegan3_icso.features.extractor import FeatureExtractor, InputTransform
from stylegan3_icso.features.weights import DINOV2_NAME, compute_weights_hash, load_pretrained
from stylegan3_icso.ops.linear import replace_linear_layers

PATCH_SIZE = 14
_IMAGE_PIXELS_PER_PATCH = 8
_MIN_PATCHES = 6
_MAX_PATCHES = 16


class Dinov2FeatureExtractor(FeatureExtractor):
    """Returns the class token. Images under 128 px are upsampled to less than the usual 224 px, which is faster."""

    def __init__(self, resolution: int, device: torch.device, precision: str, weights: Path | None = None) -> None:
        patch_count = min(max(math.ceil(resolution / _IMAGE_PIXELS_PER_PATCH), _MIN_PATCHES), _MAX_PATCHES)
        super().__init__(device, precision, PATCH_SIZE * patch_count)
        model = load_pretrained(DINOV2_NAME, weights, "--dinov2-weights", img_size=self.input_resolution)
        digest = compute_weights_hash([model.blocks])
        self.weights_hash = f"{DINOV2_NAME}@{self.input_resolution}px:{precision}:{digest}"
        self.description = (
            f"DINOv2 ViT-S/14 (timm/{DINOV2_NAME}) at {self.input_resolution} px, "
            "not the ViT-L/14 of published DINOv2 scores"
        )
        self.input = InputTransform.from_model(model, self.input_resolution, "bicubic").to(device)
        replace_linear_layers(model)
        self.model = model.to(device, self.dtype)

    def _compute_features(self, images: Tensor) -> Tensor:
        return self.model(self.input(images).to(self.dtype))
