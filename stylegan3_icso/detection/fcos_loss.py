"""The FCOS loss on padded batches.

torchvision's implementation loops over images and indexes with boolean masks, which synchronizes with the host.
This one has static shapes, and computes the same value on a single level.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from stylegan3_icso.data.detections import Detections, ImageSize
from stylegan3_icso.detection.fcos import CellGrid, FcosOutput
from stylegan3_icso.utils.device import copy_to_device

CENTER_SAMPLING_RADIUS = 2.5  # in cells of the box's level
MIN_LEVEL_BOX_SIZE = 2.8  # in cells of a level, as the geometric mean of the sides; a smaller box goes to a finer one
MIN_BOX_SIZE = 1.05  # in cells; a smaller box may contain no cell center, and would be trained as background


class FcosTargets(NamedTuple):
    """Ground truth, padded to K boxes for each image. A padding box has zero area, so no cell matches it."""

    xyxy: Tensor  # [N, K, 4], in cells of the finest level
    class_index: Tensor  # [N, K]

    @classmethod
    def from_detections(
        cls,
        ground_truth: Sequence[Detections],
        class_ids: Sequence[int],
        image_size: ImageSize,
        grid_size: int,
        device: torch.device,
    ) -> "FcosTargets":
        """`class_ids` is the ascending list of the ids that the detector's outputs stand for."""
        max_box_count = max(1, *map(len, ground_truth))
        xyxy = np.zeros((len(ground_truth), max_box_count, 4), np.float32)
        class_index = np.zeros((len(ground_truth), max_box_count), np.int64)
        width, height = image_size
        for image_index, detections in enumerate(ground_truth):
            in_cells = detections.scale(grid_size / width, grid_size / height)
            margin = (MIN_BOX_SIZE - in_cells.sizes).clip(0) / 2
            xyxy[image_index, : len(detections)] = in_cells.xyxy + np.hstack([-margin, margin])
            class_index[image_index, : len(detections)] = np.searchsorted(class_ids, detections.class_id)
        return cls(
            copy_to_device(torch.from_numpy(xyxy), device), copy_to_device(torch.from_numpy(class_index), device)
        )


def compute_fcos_loss(output: FcosOutput, targets: FcosTargets, grid: CellGrid) -> Tensor:
    """Return the sum of the focal, GIoU and centerness losses per foreground cell."""
    box_index, is_foreground = _match_cells(targets.xyxy, grid)
    foreground_weight = is_foreground.float()  # [N, L]

    class_index = targets.class_index.gather(1, box_index)
    class_targets = torch.zeros_like(output.class_logits).scatter(
        2, class_index[..., None], foreground_weight[..., None]
    )
    class_loss = sigmoid_focal_loss(output.class_logits, class_targets, reduction="sum")

    matched_xyxy = targets.xyxy.gather(1, box_index[..., None].expand(-1, -1, 4))
    # Background cells have weight 0. A unit target keeps their terms finite.
    distances = torch.where(is_foreground[..., None], _compute_edge_distances(grid.centers, matched_xyxy), 1.0)
    box_loss = _compute_giou_loss(output.distances, distances)
    centerness_loss = F.binary_cross_entropy_with_logits(
        output.centerness_logits[..., 0], _compute_centerness(distances), reduction="none"
    )
    total = class_loss + ((box_loss + centerness_loss) * foreground_weight).sum()
    return total / foreground_weight.sum().clamp_min(1)


def _match_cells(xyxy: Tensor, grid: CellGrid) -> tuple[Tensor, Tensor]:
    """Return the index [N, L] of the smallest box that each cell is central to, and whether there is one [N, L]."""
    boxes = xyxy[:, None]  # [N, 1, K, 4]
    points = grid.centers[:, None]  # [L, 1, 2]
    box_centers = (boxes[..., :2] + boxes[..., 2:]) / 2
    is_central = (points - box_centers).abs().amax(-1) < CENTER_SAMPLING_RADIUS * grid.cell_sizes
    is_inside = _compute_edge_distances(points, boxes).amin(-1) > 0
    sizes = boxes[..., 2:] - boxes[..., :2]
    is_on_level = _choose_cell_sizes(sizes, grid.max_cell_size) == grid.cell_sizes
    smallest_area, box_index = torch.where(is_central & is_inside & is_on_level, _compute_area(sizes), torch.inf).min(
        -1
    )
    return box_index, smallest_area.isfinite()


def _choose_cell_sizes(sizes: Tensor, max_cell_size: int) -> Tensor:
    """Return the cell size of the level of each box with `sizes` [..., 2].

    FCOS chooses by the longer side, which would put a pole on a level whose cell centers all miss it.
    """
    limit = torch.minimum(_compute_area(sizes).sqrt() / MIN_LEVEL_BOX_SIZE, sizes.amin(-1) / MIN_BOX_SIZE)
    return limit.clamp(1, max_cell_size).log2().floor().exp2()


def _compute_edge_distances(points: Tensor, xyxy: Tensor) -> Tensor:
    return torch.cat([points - xyxy[..., :2], xyxy[..., 2:] - points], dim=-1)


def _compute_area(sizes: Tensor) -> Tensor:
    # The backward pass of `prod` counts zeros on the host.
    return sizes[..., 0] * sizes[..., 1]


def _compute_giou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return 1 - GIoU [N, L] for boxes given as non-negative edge distances [N, L, 4] from the same points."""
    distances = torch.stack([predicted, target, torch.minimum(predicted, target), torch.maximum(predicted, target)])
    predicted_area, target_area, intersection, enclosure = _compute_area(distances[..., :2] + distances[..., 2:])
    union = predicted_area + target_area - intersection
    return 1 - intersection / union + (enclosure - union) / enclosure


def _compute_centerness(distances: Tensor) -> Tensor:
    left_top, right_bottom = distances.chunk(2, dim=-1)
    ratios = torch.minimum(left_top, right_bottom) / torch.maximum(left_top, right_bottom)
    return _compute_area(ratios).sqrt()
