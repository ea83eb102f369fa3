"""Large matrix products."""

import torch
from torch import Tensor

from stylegan3_icso.utils.device import use_one_thread

_GRAM_BLOCK_ROWS = 256
_MIN_ONEDNN_ROWS = 64


def compute_inner_products(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b.T` [N, M] for `a` [N, D] and `b` [M, D].

    On a CPU this is a 1x1 convolution in oneDNN, which on AMD processors is twice as fast as torch's MKL.
    """
    supports_onednn = a.is_cpu and a.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    if not supports_onednn:
        return a @ b.T
    if min(len(a), len(b)) < _MIN_ONEDNN_ROWS:
        with use_one_thread():  # MKL's rounding depends on the thread count, and so on the rank count
            return a @ b.T
    feature_map = a.contiguous().view(1, len(a), 1, -1).permute(0, 3, 1, 2)
    weight = b.contiguous()[:, :, None, None]
    products = torch.mkldnn_convolution(feature_map, weight, None, (0, 0), (1, 1), (1, 1), 1)
    return products[0, :, :, 0].T


def compute_gram_matrix(a: Tensor) -> Tensor:
    """Return `a @ a.T` [N, N] for `a` [N, D]. On a CPU only the blocks on and above the diagonal are multiplied."""
    if not a.is_cpu:
        return compute_inner_products(a, a)
    products = a.new_empty(len(a), len(a))
    for start in range(0, len(a), _GRAM_BLOCK_ROWS):
        stop = start + _GRAM_BLOCK_ROWS
        columns = compute_inner_products(a[:stop], a[start:stop])
        products[:stop, start:stop] = columns
        products[start:stop, :start] = columns[:start].T
    return products


def compute_squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return the squared Euclidean distances [N, M] between the rows of `a` [N, D] and `b` [M, D]."""
    distances = compute_inner_products(a, b).mul_(-2)
    distances += a.square().sum(1, keepdim=True)
    distances += b.square().sum(1)
    return distances.clamp_min_(0)
