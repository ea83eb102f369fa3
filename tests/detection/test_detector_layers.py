import copy

import pytest
import torch
from torch import nn

from stylegan3_icso.detection.fcos import BACKBONE_NAME, BACKBONE_STAGES, FcosDetector, load_pretrained_backbone
from stylegan3_icso.features.weights import RESNET18_NAME, find_cached_weights, identify_backbone, load_pretrained
from stylegan3_icso.ops.conv_layer import WinogradConv2d, replace_3x3_convolutions
from stylegan3_icso.utils.seeding import create_rng


def test_backbone_matches_the_published_model():
    published = load_pretrained(BACKBONE_NAME, None, "", features_only=True, out_indices=BACKBONE_STAGES)
    detector = FcosDetector(2, load_pretrained_backbone(None), 64, torch.float32).eval()
    images = torch.randn(2, 3, 64, 64, generator=create_rng(0))
    with torch.no_grad():
        torch.testing.assert_close(detector.backbone(images), published(images), atol=1e-4, rtol=1e-4)


def test_resnet18_file_is_not_applied_to_the_backbone():
    expected = load_pretrained_backbone(None).state_dict()
    assert identify_backbone(find_cached_weights(BACKBONE_NAME)) == BACKBONE_NAME
    load_pretrained(RESNET18_NAME, None, "")
    torch.testing.assert_close(load_pretrained_backbone(find_cached_weights(RESNET18_NAME)).state_dict(), expected)


@pytest.mark.parametrize(
    ("options", "is_replaced"), [({}, True), ({"stride": 2}, False), ({"dilation": 2}, False), ({"groups": 2}, False)]
)
def test_replacing_convolutions_preserves_outputs_and_tensor_names(options, is_replaced):
    expected_model = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1, **options), nn.ReLU(True), nn.Conv2d(64, 4, 3))
    model = copy.deepcopy(expected_model)
    replace_3x3_convolutions(model)
    assert isinstance(model[0], WinogradConv2d) == is_replaced
    assert list(model.state_dict()) == list(expected_model.state_dict())
    x = torch.randn(2, 64, 13, 10, generator=create_rng(0))
    torch.testing.assert_close(model(x), expected_model(x), atol=1e-4, rtol=0)
