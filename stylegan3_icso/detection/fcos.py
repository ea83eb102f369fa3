"""A multi-scale FCOS detector (Tian et al. 2019): a fine-tuned ConvNeXt, a feature pyramid and a shared head."""

import copy
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import FeaturePyramidNetwork

from stylegan3_icso.features.extractor import InputTransform
from stylegan3_icso.features.weights import CONVNEXT_NAME, load_pretrained
from stylegan3_icso.ops.conv_layer import replace_3x3_convolutions
from stylegan3_icso.ops.linear import replace_linear_layers

BACKBONE_NAME = CONVNEXT_NAME
BACKBONE_STAGES = (0, 1, 2)  # strides 4 to 16; the last stage would double the stored weights
CHANNEL_COUNT = 64
FINEST_STRIDE = 4  # input pixels; many defects are about 10 pixels wide in a 256 px crop
LEVEL_CELL_SIZES = (1, 2, 4, 8)  # in cells of the finest level
COARSEST_STRIDE = FINEST_STRIDE * LEVEL_CELL_SIZES[-1]
MIN_INPUT_RESOLUTION = 128
MAX_INPUT_RESOLUTION = 512


class FcosOutput(NamedTuple):
    """Predictions for L cells: those of the finest level first, each level in row-major order."""

    class_logits: Tensor  # [N, L, num_classes]
    distances: Tensor  # [N, L, 4], in finest cells, from the cell's center to the left, top, right and bottom edges
    centerness_logits: Tensor  # [N, L, 1]

    def compute_confidences(self) -> Tensor:
        """Return [N, L, num_classes], the geometric mean of the class and centerness probabilities."""
        return (self.class_logits.sigmoid() * self.centerness_logits.sigmoid()).sqrt()


class CellGrid(nn.Module):
    """The L cells of a detector's levels. The unit is one cell of the finest level, which has `size` per side."""

    centers: Tensor  # [L, 2], x and y
    cell_sizes: Tensor  # [L, 1]

    def __init__(self, size: int, level_cell_sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.size = size
        self.max_cell_size = max(level_cell_sizes)
        centers = []
        cell_sizes = []
        for cell_size in level_cell_sizes:
            coordinates = (torch.arange(size // cell_size) + 0.5) * cell_size
            centers.append(torch.cartesian_prod(coordinates, coordinates).flip(1))
            cell_sizes.append(torch.full([len(coordinates) ** 2, 1], float(cell_size)))
        self.register_buffer("centers", torch.cat(centers), persistent=False)
        self.register_buffer("cell_sizes", torch.cat(cell_sizes), persistent=False)

    def decode_head_outputs(self, outputs: dict[str, Tensor]) -> FcosOutput:
        """Convert the result of torchvision's `FCOSHead`, whose distances are in each level's own cells."""
        distances = outputs["bbox_regression"].float() * self.cell_sizes
        return FcosOutput(outputs["cls_logits"].float(), distances, outputs["bbox_ctrness"].float())

    def decode_boxes(self, distances: Tensor) -> Tensor:
        """Convert `distances` [N, L, 4] to xyxy [N, L, 4], as fractions of the image's width and height."""
        xyxy = torch.cat([self.centers - distances[..., :2], self.centers + distances[..., 2:]], dim=-1)
        return xyxy / self.size


def create_head(num_classes: int) -> FCOSHead:
    """Return the classification and regression head that all levels share."""
    head = FCOSHead(CHANNEL_COUNT, num_anchors=1, num_classes=num_classes, num_convs=1)
    # Distances pass through a ReLU, which has zero gradient for half of them at the default bias of 0.
    nn.init.constant_(head.regression_head.bbox_reg.bias, 2)
    return head


def get_detector_resolution(resolution: int) -> int:
    """Return the detector's input resolution for images of `resolution` pixels."""
    return min(max(resolution // COARSEST_STRIDE * COARSEST_STRIDE, MIN_INPUT_RESOLUTION), MAX_INPUT_RESOLUTION)


def load_pretrained_backbone(weights: Path | None) -> Any:
    """Return the ImageNet backbone that training starts from. `weights` is the value of --guide-weights."""
    pretrained = load_pretrained(
        BACKBONE_NAME, weights, "--guide-weights", features_only=True, out_indices=BACKBONE_STAGES
    )
    with torch.random.fork_rng([]):
        backbone = create_untrained_backbone()
    tensors = pretrained.state_dict()
    backbone.load_state_dict({name: tensors[name].view_as(tensor) for name, tensor in backbone.state_dict().items()})
    return backbone


def create_untrained_backbone() -> Any:
    """Return the backbone's architecture, for a detector whose weights are stored."""
    import timm

    # The published 1x1 convolutions become linear layers: on a CPU, GELU is slow on channels-last feature maps.
    return timm.create_model(BACKBONE_NAME, features_only=True, out_indices=BACKBONE_STAGES, conv_mlp=False)


class FcosDetector(nn.Module):
    """Maps images [N, 1 or 3, H, W] in [-1, 1] to float32 predictions. Attribute names are stored tensor names."""

    def __init__(self, num_classes: int, backbone: Any, input_resolution: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.input_resolution = input_resolution
        self.dtype = dtype
        self.input = InputTransform.from_model(backbone, input_resolution)
        self.backbone = backbone
        self.pyramid = FeaturePyramidNetwork(backbone.feature_info.channels(), CHANNEL_COUNT)
        self.coarsest_level = nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 3, stride=2, padding=1)
        self.head = create_head(num_classes)
        self.grid = CellGrid(input_resolution // FINEST_STRIDE, LEVEL_CELL_SIZES)
        replace_3x3_convolutions(self)
        replace_linear_layers(self)
        self.to(memory_format=torch.channels_last)

    def copy_at_scale(self, scale: float) -> "FcosDetector":
        """Return a detector with the same weights, whose input resolution is about `scale` times this one's."""
        resolution = round(scale * self.input_resolution / COARSEST_STRIDE) * COARSEST_STRIDE
        detector = copy.deepcopy(self)
        detector.input_resolution = resolution
        detector.input.resolution = resolution
        detector.grid = CellGrid(resolution // FINEST_STRIDE, LEVEL_CELL_SIZES)
        return detector

    def forward(self, images: Tensor) -> FcosOutput:
        x = self.input(images)
        with torch.autocast(x.device.type, self.dtype, enabled=self.dtype != torch.float32):
            levels = list(self.pyramid(OrderedDict(enumerate(self.backbone(x)))).values())
            outputs = self.head([*levels, self.coarsest_level(levels[-1].relu())])
        return self.grid.decode_head_outputs(outputs)
