"""Convolution in the memory format that each device's filtered leaky ReLU kernel reads."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_CHANNEL_ALIGNMENT = 8  # tensor cores read 16 bytes at a time
_MIN_WINOGRAD_CHANNELS = 48  # below this, its transforms cost as much as they save


def _is_cuda(x: Tensor) -> bool:
    return x.is_cuda


def get_memory_format(x: Tensor) -> torch.memory_format:
    """Return NCHW for a CUDA tensor, and NHWC for any other."""
    return torch.contiguous_format if _is_cuda(x) else torch.channels_last


def get_padded_channels(channels: int, like: Tensor) -> int:
    """Return `channels`, rounded up on CUDA to the multiple of 8 that tensor cores require."""
    return math.ceil(channels / _CHANNEL_ALIGNMENT) * _CHANNEL_ALIGNMENT if _is_cuda(like) else channels


def pad_channels(x: Tensor, *dims: int) -> Tensor:
    """Pad the axes `dims` with zeros, to the size that `get_padded_channels` gives."""
    padding = []
    for dim in reversed(range(x.ndim)):
        padding += [0, get_padded_channels(x.shape[dim], x) - x.shape[dim] if dim in dims else 0]
    return F.pad(x, padding) if any(padding) else x


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0) -> Tensor:
    """Convolve `x` [N, in, H, W] with `weight` [out, in, K, K], in the dtype of `x`."""
    if supports_winograd(x, weight, stride):
        from stylegan3_icso.ops.winograd_autograd import WinogradConvolution  # Numba is slow to import

        return WinogradConvolution.apply(x, weight, bias, padding)
    is_cpu_inference = is_float32_cpu_inference(x, weight, bias)
    weight = weight.to(x.dtype, memory_format=get_memory_format(x))
    if _is_cuda(x) and weight.shape[-1] == stride == 1 and bias is None:
        # cuDNN would transpose the feature map to NHWC and back.
        return torch.bmm(weight.flatten(1).expand(len(x), -1, -1), x.flatten(2)).unflatten(2, x.shape[2:])
    if is_cpu_inference and weight.shape[-1] == 1 and len(x) and torch.backends.mkldnn.is_available():
        # On one thread, F.conv2d would select a kernel that rounds differently.
        return torch.mkldnn_convolution(x, weight, bias, (padding, padding), (stride, stride), (1, 1), 1)
    return F.conv2d(x, weight, bias, stride, padding)


def supports_winograd(x: Tensor, weight: Tensor, stride: int) -> bool:
    """Return whether `convolve` runs Winograd's algorithm on these arguments."""
    is_wide = min(weight.shape[:2]) >= _MIN_WINOGRAD_CHANNELS
    return x.is_cpu and x.dtype == torch.float32 and is_wide and weight.shape[2:] == (3, 3) and stride == 1


def is_float32_cpu_inference(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Return whether a layer's input is float32 on a CPU, and autograd records nothing."""
    inputs = (x, weight) if bias is None else (x, weight, bias)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return False
    return x.is_cpu and x.dtype == torch.float32
