"""A discriminator on the feature maps of a frozen pretrained backbone (Kumari et al. 2022; Sauer et al. 2021)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from stylegan3_icso.features.backbone import Backbone, BackboneConfig, get_input_resolution
from stylegan3_icso.features.weights import RESNET18_NAME
from stylegan3_icso.ops.filtered_lrelu.plan import SLOPE
from stylegan3_icso.training.discriminators import TrainingDiscriminator

HEAD_CHANNELS = 96
BACKBONE_STAGES = (1, 2, 3)  # stage 4 holds most of the weights and has only a few pixels at small resolutions


def get_backbone_config(resolution: int) -> BackboneConfig:
    """Return the backbone of the feature discriminator for images of `resolution` pixels."""
    return BackboneConfig(RESNET18_NAME, get_input_resolution(resolution), BACKBONE_STAGES)


class _PatchHead(nn.Module):
    def __init__(self, in_channels: int, num_classes: int) -> None:
        super().__init__()
        stride = 2 if in_channels < 256 else 1  # narrow stages have the largest feature maps
        self.body = nn.Sequential(
            nn.GroupNorm(1, in_channels, affine=False),
            spectral_norm(nn.Conv2d(in_channels, HEAD_CHANNELS, 3, stride, padding=1)),
            nn.LeakyReLU(SLOPE),
            spectral_norm(nn.Conv2d(HEAD_CHANNELS, HEAD_CHANNELS, 3, stride, padding=1)),
            nn.LeakyReLU(SLOPE),
        )
        self.directions = nn.Parameter(torch.randn(max(num_classes, 1), HEAD_CHANNELS))

    def forward(self, feature_map: Tensor, c: Tensor | None) -> Tensor:
        x = self.body(feature_map).float().flatten(2)  # [N, HEAD_CHANNELS, patches]
        direction = self.directions if c is None else c @ self.directions
        return (x * F.normalize(direction)[:, :, None]).sum(1) * math.sqrt(2)


class _PatchHeads(nn.Module):
    def __init__(self, stage_channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(_PatchHead(channels, num_classes) for channels in stage_channels)

    def forward(self, feature_maps: Sequence[Tensor], c: Tensor | None) -> list[Tensor]:
        dtype = feature_maps[0].dtype
        with torch.autocast(feature_maps[0].device.type, dtype, enabled=dtype != torch.float32):
            return [head(feature_map, c) for head, feature_map in zip(self.heads, feature_maps, strict=True)]


class FeatureDiscriminator(TrainingDiscriminator):
    """One spectrally normalized head per stage of `backbone`."""

    name = "feature_discriminator"

    def __init__(self, backbone: Backbone, num_classes: int) -> None:
        self.backbone = backbone
        self.module = _PatchHeads(backbone.channels, num_classes).eval()

    def compute_logits(self, images: Tensor, c: Tensor | None) -> list[Tensor]:
        return self.module(self.backbone(images), c)

    def compute_training_logits(self, images: Tensor, c: Tensor | None) -> list[Tensor]:
        self.module.train()  # spectral normalization runs its power iteration only in training mode
        try:
            return self.compute_logits(images, c)
        finally:
            self.module.eval()

    def get_running_buffers(self) -> list[Tensor]:
        return list(self.module.buffers())
