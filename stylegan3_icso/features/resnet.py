"""The ResNet-18 feature extractor in which `coegan` computes its fitness."""

from pathlib import Path

import torch

from stylegan3_icso.features.backbone import BackboneConfig, BackboneFeatureExtractor, get_input_resolution
from stylegan3_icso.features.weights import RESNET18_NAME


class ResNetFeatureExtractor(BackboneFeatureExtractor):
    """All five stages of ResNet-18, at the default input resolution for images of `resolution` pixels."""

    def __init__(self, resolution: int, device: torch.device, precision: str, weights: Path | None = None) -> None:
        super().__init__(BackboneConfig(RESNET18_NAME, get_input_resolution(resolution)), device, precision, weights)
