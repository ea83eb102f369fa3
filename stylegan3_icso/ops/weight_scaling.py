"""Rescale many layers' weights at once. Autograd would launch several kernels for each tensor in each direction."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stylegan3_icso.ops.convolution import get_memory_format

_MIN_NORM = 1e-20  # of a filter; channel padding adds filters of zeros


def scale_parameters(parameters: Sequence[Tensor], gains: Sequence[float], dtype: torch.dtype) -> list[Tensor]:
    """Return each float32 parameter times its gain, in `dtype` and in the memory format of `convolve`."""
    return list(_ScaleParameters.apply(gains, dtype, *parameters))


def normalize_filters(weights: Sequence[Tensor], dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
    """Scale each filter of `weights` [out, in, K, K] to unit norm. The gradient treats the norms as constants.

    Return for each weight the result in `dtype`, and its squares summed over the taps [out, in].
    """
    outputs = _NormalizeFilters.apply(dtype, *weights)
    return list(zip(outputs[: len(weights)], outputs[len(weights) :], strict=True))


def _allocate_like(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    memory_format = get_memory_format(tensor) if tensor.ndim == 4 else torch.contiguous_format
    return torch.empty_like(tensor, dtype=dtype, memory_format=memory_format)


class _ScaleParameters(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gains: Sequence[float], dtype: torch.dtype, *parameters: Tensor) -> tuple[Tensor, ...]:
        outputs = [_allocate_like(parameter, dtype) for parameter in parameters]
        torch._foreach_copy_(outputs, torch._foreach_mul(parameters, list(gains)))
        ctx.gains = gains
        ctx.parameter_dtype = parameters[0].dtype
        ctx.set_materialize_grads(False)  # Adam must not count a step for a parameter that the loss does not use
        is_trained = ctx.needs_input_grad[2:]
        ctx.mark_non_differentiable(*(output for output, flag in zip(outputs, is_trained, strict=True) if not flag))
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Any) -> Any:
        results = {
            index: grad.new_empty(grad.shape, dtype=ctx.parameter_dtype)
            for index, grad in enumerate(grads)
            if grad is not None
        }
        if results:
            torch._foreach_copy_(list(results.values()), [grads[index] for index in results])
            torch._foreach_mul_(list(results.values()), [ctx.gains[index] for index in results])
        return None, None, *map(results.get, range(len(grads)))


class _NormalizeFilters(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        norms = [torch.linalg.vector_norm(weight, dim=(1, 2, 3), keepdim=True) for weight in weights]
        torch._foreach_clamp_min_(norms, _MIN_NORM)
        filters = [weight / norm for weight, norm in zip(weights, norms, strict=True)]
        outputs = [_allocate_like(weight, dtype) for weight in weights]
        torch._foreach_copy_(outputs, filters)
        squares = [square.flatten(2) for square in torch._foreach_mul(filters, filters)]
        ctx.filters = filters
        ctx.norms = norms
        return *outputs, *(square.squeeze(2) if square.shape[2] == 1 else square.sum(2) for square in squares)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Any:
        count = len(ctx.filters)
        layers = zip(ctx.filters, ctx.norms, grads[:count], grads[count:], strict=True)
        return None, *(
            torch.addcmul(filter_grad, filters, square_grad[:, :, None, None], value=2).div_(norms)
            for filters, norms, filter_grad, square_grad in layers
        )
