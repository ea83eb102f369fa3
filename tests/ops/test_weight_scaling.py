import pytest
import torch

from stylegan3_icso.ops.weight_scaling import normalize_filters, scale_parameters
from stylegan3_icso.utils.seeding import create_rng


def create_parameters(*shapes):
    rng = create_rng("weight scaling")
    return [torch.randn(shape, generator=rng).requires_grad_() for shape in shapes]


def assert_same_values_and_gradients(outputs, expected_outputs, parameters):
    torch.testing.assert_close(outputs, expected_outputs)
    gradients = [
        torch.autograd.grad(sum(tensor.float().sin().sum() for tensor in tensors), parameters)
        for tensors in (outputs, expected_outputs)
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_scale_parameters_matches_autograd(dtype):
    parameters = create_parameters((4, 3, 3, 3), (4,), (2, 4, 1, 1))
    gains = [0.3, 2.0, 0.7]
    expected = [(parameter * gain).to(dtype) for parameter, gain in zip(parameters, gains, strict=True)]
    assert_same_values_and_gradients(scale_parameters(parameters, gains, dtype), expected, parameters)


def test_frozen_and_unused_parameters_get_no_gradient():
    used, unused, frozen = create_parameters((2,), (2,), (2,))
    outputs = scale_parameters([used, unused, frozen.detach()], [3.0, 4.0, 5.0], torch.float32)
    outputs[0].sum().backward()
    assert used.grad.tolist() == [3, 3]
    assert unused.grad is None
    assert not outputs[2].requires_grad


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_normalize_filters_matches_autograd(dtype):
    weights = create_parameters((4, 3, 3, 3), (2, 4, 1, 1))
    expected = []
    for weight in weights:
        filters = weight / weight.detach().square().sum((1, 2, 3), keepdim=True).sqrt()
        expected += [filters.to(dtype), filters.square().sum((2, 3))]
    outputs = [tensor for pair in normalize_filters(weights, dtype) for tensor in pair]
    assert_same_values_and_gradients(outputs, expected, weights)


def test_filter_of_zeros_stays_zero():
    ((filters, squared),) = normalize_filters([torch.zeros(1, 2, 3, 3)], torch.float32)
    assert not filters.any()
    assert not squared.any()
