import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stylegan3_icso.nvlabs.checkout import import_nvidia_module
from stylegan3_icso.training.adaptive_augment import AugmentController
from stylegan3_icso.training.augment import AUGMENT_NOISE_DIM, augment_images, warp_images
from stylegan3_icso.training.published_augment import PUBLISHED_NOISE_DIM, augment_as_published
from stylegan3_icso.utils.seeding import create_rng
from tests.support import compute_relative_error, requires_nvidia
from tests.training.support import PIXELS

IMAGES = PIXELS / 127.5 - 1


def test_zero_probability_is_identity():
    noise = torch.rand(10, AUGMENT_NOISE_DIM, generator=create_rng(0))
    assert compute_relative_error(augment_images(IMAGES, noise, 0.0), IMAGES) < 1e-4


def test_integer_translation_matches_slicing():
    shifted = warp_images(IMAGES, torch.tensor([[1.0, 0, 4 / 16], [0, 1, 0]]).expand(10, 2, 3))
    assert compute_relative_error(shifted[..., 8:20], IMAGES[..., 12:24]) < 1e-2


@given(st.integers(0, 999))
def test_augment_preserves_hue_and_orientation(seed):
    green_channel, blue_channel = 1, 2
    images = torch.zeros(8, 3, 32, 32)
    images[:, blue_channel, :16] = 0.6
    images[:, green_channel, 16:] = 0.6
    extreme_noise = torch.rand(8, AUGMENT_NOISE_DIM, generator=create_rng(seed)).round().clamp(max=0.999)
    augmented = augment_images(images, extreme_noise, 1.0)
    assert (augmented[:, :, 4, 16].argmax(1) == blue_channel).all()
    assert (augmented[:, :, 27, 16].argmax(1) == green_channel).all()


@pytest.mark.parametrize(
    ("sign_totals", "expected"),
    [
        ([(4, 4), (2, 4)], 0.4),
        ([(0, 4), (4, 4)], 0.2),
        ([(0, 0), (4, 4)], 0.4),  # a skipped update does not lower the mean
        ([(0, 0), (0, 0)], 0.3),
    ],
)
def test_probability_follows_mean_sign(sign_totals, expected):
    controller = AugmentController(target=0.6)
    controller.probability.fill_(0.3)
    for totals, probability_step in zip(sign_totals, (0.0, 0.1), strict=True):
        controller.update_probability(torch.tensor(totals), torch.tensor(probability_step))
    assert float(controller.probability) == pytest.approx(expected)
    assert not controller.sign_totals.any()


def test_published_augmentation_at_zero_probability_is_identity():
    noise = torch.rand(10, PUBLISHED_NOISE_DIM, generator=create_rng(0))
    assert compute_relative_error(augment_as_published(IMAGES, noise, torch.tensor(0.0)), IMAGES) < 1e-4


@requires_nvidia
def test_published_augmentation_has_the_moments_of_nvidias():
    image = torch.zeros(3, 16, 16)
    image[0, :8, :5] = 0.8
    image[1] += 0.2
    images = image.expand(3000, -1, -1, -1)
    names = "xflip rotate90 xint scale rotate aniso xfrac brightness contrast lumaflip hue saturation"
    pipeline = import_nvidia_module("training.augment").AugmentPipe(**dict.fromkeys(names.split(), 1))
    pipeline.p.fill_(0.3)
    torch.manual_seed(0)
    expected = pipeline(images)
    actual = augment_as_published(images, torch.rand(len(images), PUBLISHED_NOISE_DIM), 0.3)
    torch.testing.assert_close(actual.mean(0), expected.mean(0), rtol=0, atol=0.04)
    torch.testing.assert_close(actual.std((0, 2, 3)), expected.std((0, 2, 3)), rtol=0.08, atol=0)
