"""The detector of labeler format version 1: a single-scale FCOS head on a frozen backbone. It is only loaded."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan3_icso.detection.fcos import CHANNEL_COUNT, CellGrid, FcosOutput, create_head
from stylegan3_icso.features.backbone import Backbone

GROUP_COUNT = 8
FIRST_STAGE_INDEX = 1  # the stride-2 feature map is unused
MIN_GRID_SIZE = 16
GRID_STRIDE = 6  # backbone input pixels per grid cell


class _FeatureFusion(nn.Module):
    """Projects each backbone stage to `CHANNEL_COUNT` channels and sums the projections on one grid."""

    def __init__(self, stage_channels: Sequence[int], grid_size: int) -> None:
        super().__init__()
        self.grid_size = grid_size
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Conv2d(in_channels, CHANNEL_COUNT, 1), nn.GroupNorm(GROUP_COUNT, CHANNEL_COUNT))
            for in_channels in stage_channels[FIRST_STAGE_INDEX:]
        )
        self.mix = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 3, padding=1),
            nn.GroupNorm(GROUP_COUNT, CHANNEL_COUNT),
            nn.ReLU(),
        )

    def forward(self, stages: list[Tensor]) -> Tensor:
        resized = [
            F.interpolate(projection(stage), self.grid_size, mode="bilinear")
            for projection, stage in zip(self.projections, stages[FIRST_STAGE_INDEX:], strict=True)
        ]
        return self.mix(sum(resized))


class FrozenFcosDetector(nn.Module):
    """Has the interface of `FcosDetector`. Only the tensors of `parts` are stored."""

    def __init__(self, num_classes: int, backbone: Backbone) -> None:
        super().__init__()
        assert backbone.config.input_resolution
        self.input_resolution = backbone.config.input_resolution
        self.backbone = backbone
        self.grid = CellGrid(max(self.input_resolution // GRID_STRIDE, MIN_GRID_SIZE), (1,))
        fusion = _FeatureFusion(backbone.channels, self.grid.size)
        self.parts = nn.ModuleDict({"backbone": fusion, "head": create_head(num_classes)})

    def forward(self, images: Tensor) -> FcosOutput:
        dtype = self.backbone.dtype
        stages = self.backbone(images)
        with torch.autocast(images.device.type, dtype, enabled=dtype != torch.float32):
            outputs = self.parts["head"]([self.parts["backbone"](stages)])
        return self.grid.decode_head_outputs(outputs)
