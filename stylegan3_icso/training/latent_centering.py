"""Trains a generator as if the mean latent were subtracted from w, without changing its architecture.

w has a large mean, so Adam moves the style that all images share many times as fast as its dependence on z. At the fast
recipe's learning rate, the generator then collapses to one scene. Here `A w + b` is optimized as `A (w - mean) + b'`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.utils.device import copy_to_device
from stylegan3_icso.utils.seeding import create_rng

SAMPLE_COUNT = 256  # fixed latents that estimate the mean


class LatentCentering:
    """Pass each w through `center_gradient`, and update the parameters of `generator` inside `reparameterize`."""

    def __init__(self, generator: Generator) -> None:
        spec = generator.spec
        device = generator.w_avg.device
        self._mapping = generator.mapping
        self._affines = [layer.affine for layer in [generator.input, *generator.layers, generator.to_rgb]]
        self._gain = 1 / math.sqrt(spec.w_dim)
        self._z = copy_to_device(torch.randn(SAMPLE_COUNT, spec.z_dim, generator=create_rng("mean latent")), device)
        self._c = None
        if spec.num_classes:
            self._c = copy_to_device(torch.eye(spec.num_classes)[torch.arange(SAMPLE_COUNT) % spec.num_classes], device)

    def center_gradient(self, w: Tensor) -> Tensor:
        """Return the values of `w` [N, w_dim], with the gradient of `w` minus the mean latent."""
        mean = self._compute_mean()
        return w - (mean - mean.detach())

    @contextmanager
    def reparameterize(self) -> Iterator[None]:
        """Center the weights' gradients. After the update, only the biases' own steps have moved the mean styles."""
        with torch.no_grad():
            mean = self._compute_mean()
            for affine in self._affines:
                assert affine.weight.grad is not None and affine.bias.grad is not None
                affine.weight.grad.addr_(affine.bias.grad, mean, alpha=-self._gain)
            offsets = self.compute_offsets()
        yield
        self.shift_biases(offsets - self.compute_offsets())

    @torch.no_grad()
    def compute_offsets(self) -> Tensor:
        """Return the mean latent's contribution to the outputs of all affine layers, concatenated."""
        return torch.cat([affine.weight for affine in self._affines]) @ (self._compute_mean() * self._gain)

    @torch.no_grad()
    def shift_biases(self, shifts: Tensor) -> None:
        """Add `shifts`, in the layout of `compute_offsets`, to the biases."""
        biases = [affine.bias for affine in self._affines]
        torch._foreach_add_(biases, shifts.split([len(bias) for bias in biases]))

    def _compute_mean(self) -> Tensor:
        return self._mapping(self._z, self._c).mean(0)
