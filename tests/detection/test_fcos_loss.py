import numpy as np
import pytest
import torch
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOS

from stylegan3_icso.data.detections import Detections
from stylegan3_icso.detection.fcos import CellGrid, FcosOutput
from stylegan3_icso.detection.fcos_loss import FcosTargets, compute_fcos_loss
from stylegan3_icso.utils.seeding import create_rng
from tests.detection.helpers import CPU, make_detections, sample_detections

CLASS_IDS = [1, 4, 9]
GRID_SIZE = 16
GRID = CellGrid(GRID_SIZE, (1,))


def sample_output(image_count, seed, cell_count=GRID_SIZE**2):
    rng = create_rng(seed)
    shape = (image_count, cell_count)
    return FcosOutput(
        torch.randn(*shape, 3, generator=rng).requires_grad_(),
        (4 * torch.randn(*shape, 4, generator=rng)).relu().requires_grad_(),
        torch.randn(*shape, 1, generator=rng).requires_grad_(),
    )


def compute_torchvision_loss(output, targets, box_counts):
    backbone = torch.nn.Identity()
    backbone.out_channels = 32
    model = FCOS(backbone, 3, anchor_generator=AnchorGenerator(((1,),), ((1.0,),)), center_sampling_radius=2.5)
    anchors = torch.cat([GRID.centers - 0.5, GRID.centers + 0.5], dim=1)
    unpadded = [
        {"boxes": xyxy[:count], "labels": labels[:count]}
        for xyxy, labels, count in zip(*targets, box_counts, strict=True)
    ]
    outputs = dict(zip(("cls_logits", "bbox_regression", "bbox_ctrness"), output, strict=True))
    return sum(model.compute_loss(unpadded, outputs, [anchors] * len(unpadded), [len(anchors)]).values())


@pytest.mark.parametrize("box_counts", [(3, 0, 1), (0, 0), (2, 2, 2, 2)])
def test_loss_and_gradient_match_torchvision(box_counts):
    rng = np.random.default_rng(0)
    ground_truth = [sample_detections(rng, count, (96, 48), CLASS_IDS) for count in box_counts]
    ground_truth.append(make_detections([12, 6, 84, 42, 1, 1], [36, 18, 60, 30, 9, 1]))  # nested boxes
    targets = FcosTargets.from_detections(ground_truth, CLASS_IDS, (96, 48), GRID_SIZE, CPU)
    leaves = sample_output(len(ground_truth), 0)
    output = leaves._replace(distances=leaves.distances.relu())  # as in the head
    actual = compute_fcos_loss(output, targets, GRID)
    expected = compute_torchvision_loss(output, targets, [*box_counts, 2])
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)
    torch.testing.assert_close(
        torch.autograd.grad(actual, leaves, retain_graph=True), torch.autograd.grad(expected, leaves)
    )


def test_targets_are_in_cells_with_class_indices():
    targets = FcosTargets.from_detections([make_detections([12, 6, 84, 42, 9, 1])], CLASS_IDS, (96, 48), GRID_SIZE, CPU)
    assert targets.xyxy.tolist() == [[[2, 2, 14, 14]]]
    assert targets.class_index.tolist() == [[2]]


@pytest.mark.parametrize(
    ("detections", "has_foreground"), [(make_detections([7.9, 7.9, 8.1, 8.1, 4, 1]), True), (Detections.empty(), False)]
)
def test_box_smaller_than_a_cell_is_foreground(detections, has_foreground):
    output = sample_output(1, 0)
    targets = FcosTargets.from_detections([detections], CLASS_IDS, (64, 64), GRID_SIZE, CPU)
    (gradient,) = torch.autograd.grad(compute_fcos_loss(output, targets, GRID), output.distances)
    assert gradient.isfinite().all()
    assert bool(gradient.any()) == has_foreground


@pytest.mark.parametrize(
    ("width", "height", "expected_cell_size"), [(3, 3, 1), (9, 9, 2), (20, 20, 4), (1.5, 31, 1), (3, 31, 2)]
)
def test_box_is_foreground_on_one_level(width, height, expected_cell_size):
    grid = CellGrid(32, (1, 2, 4))
    box = make_detections([16 - width / 2, 16 - height / 2, 16 + width / 2, 16 + height / 2, 4, 1])
    targets = FcosTargets.from_detections([box], CLASS_IDS, (32, 32), 32, CPU)
    output = sample_output(1, 0, len(grid.centers))
    (gradient,) = torch.autograd.grad(compute_fcos_loss(output, targets, grid), output.centerness_logits)
    assert grid.cell_sizes[gradient[0] != 0].unique().tolist() == [expected_cell_size]
