"""The gradient of the Frechet distance between the real tokens and a moving average of the generated ones.

For Gaussians, that gradient at a sample x is x - T(x), where T is the optimal transport map to the real distribution.
T expands the directions in which the generated tokens lack variance, so a missing mode attracts samples.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

COVARIANCE_EPSILON = 0.01  # added to the variances of standardized tokens


def compute_matrix_power(matrices: Tensor, exponent: float) -> Tensor:
    """Return symmetric positive semidefinite `matrices` [..., D, D] to the power `exponent`."""
    eigenvalues, eigenvectors = torch.linalg.eigh(matrices)
    return (eigenvectors * eigenvalues.clamp_min(1e-6)[..., None, :] ** exponent) @ eigenvectors.mT


def _compute_moments(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean [..., 1, D] and the uncentered second moment [..., D, D] of `tokens` [..., L, D]."""
    return tokens.mean(-2, keepdim=True), tokens.mT @ tokens / tokens.shape[-2]


def _compute_covariance(mean: Tensor, second_moment: Tensor) -> Tensor:
    identity = torch.eye(mean.shape[-1], device=mean.device)
    return second_moment - mean.mT * mean + COVARIANCE_EPSILON * identity


class FrechetLoss(nn.Module):
    """Holds moments and a transport map for each of K classes and S blocks.

    `real_tokens` are [S, L, D] for each class. `half_life` is that of the generated moments, in images of one class.
    """

    real_mean: Tensor  # [K, S, 1, D]
    real_covariance_root: Tensor  # [K, S, D, D]
    mean: Tensor  # [K, S, 1, D], of the generated tokens
    second_moment: Tensor  # [K, S, D, D]
    transport: Tensor  # [K, S, D, D], the linear part of T

    def __init__(self, real_tokens: Iterable[Tensor], half_life: float) -> None:
        super().__init__()
        self._half_life = half_life
        means, second_moments = map(torch.stack, zip(*map(_compute_moments, real_tokens), strict=True))
        covariance_root = compute_matrix_power(_compute_covariance(means, second_moments), 0.5)
        self.register_buffer("real_mean", means, persistent=False)
        self.register_buffer("real_covariance_root", covariance_root, persistent=False)
        self.register_buffer("mean", means.clone())
        self.register_buffer("second_moment", second_moments)
        identity = torch.eye(means.shape[-1], device=means.device)
        self.register_buffer("transport", identity.expand_as(second_moments).clone())

    @torch.no_grad()
    def update_moments(self, tokens: Tensor, c: Tensor) -> None:
        """Add generated `tokens` [N, S, T, D] with one-hot classes `c` [N, K] to the moving averages."""
        counts = c.sum(0)
        weights = (1 - 0.5 ** (counts / self._half_life))[:, None, None, None]
        token_weights = (c / counts.clamp_min(1)).T.repeat_interleave(tokens.shape[2], dim=1) / tokens.shape[2]
        by_block = tokens.transpose(0, 1).flatten(1, 2)  # [S, N * T, D]
        weighted = by_block * token_weights[:, None, :, None]  # [K, S, N * T, D]
        self.mean.lerp_(weighted.sum(2, keepdim=True), weights)
        self.second_moment.lerp_(weighted.mT @ by_block, weights)

    def update_transport(self, class_index: int) -> None:
        """Recompute the map of one class. The eigendecomposition synchronizes with the host."""
        root = self.real_covariance_root[class_index]
        covariance = _compute_covariance(self.mean[class_index], self.second_moment[class_index])
        self.transport[class_index] = root @ compute_matrix_power(root @ covariance @ root, -0.5) @ root

    @torch.no_grad()
    def compute_displacements(self, tokens: Tensor, c: Tensor) -> Tensor:
        """Return x - T(x) for `tokens` [N, S, T, D] with one-hot classes `c` [N, K]."""
        transported = torch.einsum("knstd,ksde->knste", tokens - self.mean[:, None], self.transport)
        return tokens - ((transported + self.real_mean[:, None]) * c.T[:, :, None, None, None]).sum(0)

    def forward(self, tokens: Tensor, c: Tensor) -> Tensor:
        """Return a loss [N] whose gradient is the displacement, normalized to a root mean square of 1 in each block."""
        displacements = self.compute_displacements(tokens, c)
        inverse_rms = (displacements.square().mean((0, 2, 3), keepdim=True) + 1e-12).rsqrt()
        return (tokens * (displacements * inverse_rms)).mean((2, 3)).sum(1)
