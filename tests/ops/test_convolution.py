import copy
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from stylegan3_icso.checkpoints.loading import read_checkpoint
from stylegan3_icso.ops import convolution
from stylegan3_icso.ops.winograd import convolve_winograd
from stylegan3_icso.ops.winograd_autograd import WinogradConvolution
from stylegan3_icso.utils.seeding import create_rng
from tests.support import R64, T64, compute_relative_error


def compute_images_and_gradients(checkpoint):
    generator = copy.deepcopy(checkpoint.generator).requires_grad_()
    discriminator = copy.deepcopy(checkpoint.discriminator).requires_grad_()
    w = generator.mapping(torch.randn(4, generator.spec.z_dim, generator=create_rng(0)), None)
    with torch.no_grad():
        generator(w, magnitude_decay=0.5)
    images = generator(w)
    gradients = torch.autograd.grad(discriminator(images).sum(), [*generator.parameters(), *discriminator.parameters()])
    return images, torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize("path", [R64, T64], ids=lambda path: path.stem)
def test_cuda_memory_format_and_padding_preserve_results(path, monkeypatch):
    checkpoint = read_checkpoint(path)
    assert any(signal.channels % 8 for signal in checkpoint.generator.spec.signals[:-1])
    expected_tensors = compute_images_and_gradients(checkpoint)
    monkeypatch.setattr(convolution, "_is_cuda", lambda _: True)
    for actual, expected in zip(compute_images_and_gradients(checkpoint), expected_tensors, strict=True):
        assert compute_relative_error(actual, expected) < 1e-3


@given(
    sample_count=st.integers(0, 3),
    in_channels=st.integers(1, 40),
    out_channels=st.integers(1, 40),
    height=st.integers(3, 50),
    width=st.integers(3, 50),
    padding=st.integers(0, 2),
    has_bias=st.booleans(),
)
def test_winograd_matches_direct_convolution(sample_count, in_channels, out_channels, height, width, padding, has_bias):
    rng = create_rng(height, width)
    x = torch.randn(sample_count, in_channels, height, width, generator=rng)
    weight = torch.randn(out_channels, in_channels, 3, 3, generator=rng) / math.sqrt(9 * in_channels)
    bias = torch.randn(out_channels, generator=rng) if has_bias else None
    expected = F.conv2d(x.double(), weight.double(), bias.double() if has_bias else None, padding=padding)
    torch.testing.assert_close(convolve_winograd(x, weight, bias, padding).double(), expected, rtol=0, atol=3e-5)


def compute_first_and_second_gradients(convolve, tensors):
    """Return the gradients of a loss, then those of a penalty on them, as in R1 regularization."""
    tensors = [tensor.clone().requires_grad_() for tensor in tensors]
    first = torch.autograd.grad(convolve(*tensors).square().sum(), tensors)
    differentiable = torch.autograd.grad(convolve(*tensors).square().sum(), tensors, create_graph=True)
    second = torch.autograd.grad(sum(gradient.square().sum() for gradient in differentiable), tensors)
    return *first, torch.cat([gradient.flatten() for gradient in second])


@given(
    sample_count=st.integers(1, 3),
    in_channels=st.integers(1, 40),
    out_channels=st.integers(1, 40),
    height=st.integers(3, 40),
    width=st.integers(3, 40),
    padding=st.integers(0, 2),
)
def test_winograd_gradients_match_direct_convolution(sample_count, in_channels, out_channels, height, width, padding):
    rng = create_rng(height, width)
    x = torch.randn(sample_count, in_channels, height, width, generator=rng)
    weight = torch.randn(out_channels, in_channels, 3, 3, generator=rng) / math.sqrt(9 * in_channels)
    tensors = [x, weight, torch.randn(out_channels, generator=rng)]
    gradients = compute_first_and_second_gradients(lambda *args: WinogradConvolution.apply(*args, padding), tensors)
    expected_gradients = compute_first_and_second_gradients(
        lambda *args: F.conv2d(*args, padding=padding), [tensor.double() for tensor in tensors]
    )
    for actual, expected in zip(gradients, expected_gradients, strict=True):
        assert compute_relative_error(actual.double(), expected) < 1e-4


def test_wide_convolution_is_batch_independent_and_differentiable():
    x = torch.randn(3, 64, 9, 9, generator=create_rng(0))
    weight = torch.randn(64, 64, 3, 3, generator=create_rng(1))
    x[1] = torch.nan
    assert torch.equal(convolution.convolve(x, weight)[2:], convolve_winograd(x[2:], weight, None, 0))
    assert convolution.convolve(x, weight.requires_grad_()).requires_grad
