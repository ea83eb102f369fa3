"""Differentiable augmentation of the discriminators' input (Karras et al. 2020, "ADA"), and the warm-up blur.

The ranges are narrow, so that a transform that leaks into the generator still leaves poles upright and the sky blue.
"""

import math
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_ROTATION = math.radians(15)
MAX_HUE_ROTATION = math.radians(15)
MAX_SHIFT = 0.125  # fraction of the resolution
MAX_OCTAVES = {"zoom": 0.35, "stretch": 0.2, "contrast": 0.6, "saturation": 0.8}
MAX_BRIGHTNESS = 0.3
_TRANSFORMS = (
    "mirror",
    "rotation",
    "zoom",
    "stretch",
    "shift_x",
    "shift_y",
    "brightness",
    "contrast",
    "hue",
    "saturation",
)
AUGMENT_NOISE_DIM = 2 * len(_TRANSFORMS)  # for each transform: whether it applies, and its strength
_LANCZOS_RADIUS = 3
_BILINEAR_MODE = 0  # ATen's codes for the interpolation and padding modes of `grid_sample`
_REFLECTION_MODE = 2


def augment_images(images: Tensor, noise: Tensor, probability: Tensor | float) -> Tensor:
    """Apply each transform to `images` [N, C, H, W] with `probability`.

    `noise` [N, AUGMENT_NOISE_DIM] is uniform in [0, 1) and is the only source of randomness.
    """
    selection_noise, strength_noise = noise.T.chunk(2)
    is_applied = selection_noise < probability
    strengths = dict(zip(_TRANSFORMS, (2 * strength_noise - 1) * is_applied, strict=True))  # each [N], in [-1, 1)
    factors = {name: torch.pow(2**octaves, strengths[name]) for name, octaves in MAX_OCTAVES.items()}

    x = warp_images(images, _build_affine_matrices(strengths, factors))
    if x.shape[1] == 3:
        x = adjust_chroma(x, strengths["hue"] * MAX_HUE_ROTATION, factors["saturation"])
    brightness = strengths["brightness"] * MAX_BRIGHTNESS
    return (x + brightness[:, None, None, None]) * factors["contrast"][:, None, None, None]


def _build_affine_matrices(strengths: dict[str, Tensor], factors: dict[str, Tensor]) -> Tensor:
    angle = strengths["rotation"] * MAX_ROTATION
    cos = angle.cos()
    sin = angle.sin()
    mirror_sign = 1 - 2 * (strengths["mirror"] > 0)
    scale_x = factors["zoom"] * factors["stretch"] * mirror_sign
    scale_y = factors["zoom"] / factors["stretch"]
    first_row = [cos * scale_x, -sin * scale_y, 2 * MAX_SHIFT * strengths["shift_x"]]
    second_row = [sin * scale_x, cos * scale_y, 2 * MAX_SHIFT * strengths["shift_y"]]
    return torch.stack(first_row + second_row, dim=1).unflatten(1, (2, 3))


def adjust_chroma(images: Tensor, hue_angle: Tensor, saturation: Tensor) -> Tensor:
    """Rotate and scale the colors of RGB `images` about the gray axis, by `hue_angle` [N] and `saturation` [N]."""
    gray = images.mean(1, keepdim=True)
    rotated_chroma = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)  # by 90 degrees about the gray axis
    cos_gain = (hue_angle.cos() * saturation)[:, None, None, None]
    sin_gain = (hue_angle.sin() * saturation)[:, None, None, None]
    return gray + (images - gray) * cos_gain + rotated_chroma * sin_gain


def warp_images(images: Tensor, output_to_input: Tensor) -> Tensor:
    """Warp square `images` [N, C, H, W] by affine matrices [N, 2, 3] in [-1, 1] coordinates.

    Sampling runs at twice the resolution, which prevents aliasing.
    """
    upsample, downsample = _design_resampling_matrices(images.shape[-1], images.device)
    size = len(upsample)
    coordinates = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    x_axis, y_axis, offset = output_to_input[:, None, None].unbind(-1)
    row_offsets = offset.addcmul(y_axis, coordinates[:, None, None])
    grid = row_offsets.addcmul(x_axis, coordinates[:, None])  # [N, size, size, 2]
    warped = _GridSample.apply(upsample @ images @ upsample.T, grid, False)
    return downsample @ warped @ downsample.T


@lru_cache(maxsize=4)
def _design_resampling_matrices(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return 2x Lanczos upsampling with mirrored edges, and its pseudoinverse, so that the identity warp is exact."""
    source_indices = torch.arange(-_LANCZOS_RADIUS, size + _LANCZOS_RADIUS)
    distances = (torch.arange(2 * size, dtype=torch.float64)[:, None] - 0.5) / 2 - source_indices
    weights = distances.sinc() * (distances / _LANCZOS_RADIUS).sinc() * (distances.abs() < _LANCZOS_RADIUS)
    mirrored_indices = torch.maximum(source_indices, -1 - source_indices).minimum(2 * size - 1 - source_indices)
    upsample = weights.new_zeros(2 * size, size)
    upsample.index_add_(1, mirrored_indices, weights / weights.sum(1, keepdim=True))
    downsample = torch.linalg.solve(upsample.T @ upsample, upsample.T)
    downsample = F.hardshrink(downsample, 1e-9)  # denormals are slow
    return upsample.float().to(device), downsample.float().to(device)


class _GridSample(torch.autograd.Function):
    """Bilinear sampling or its transpose. Each is the other's derivative, which gives R1 its second derivative."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, grid: Tensor, is_transposed: bool) -> Tensor:
        ctx.grid = grid
        ctx.is_transposed = is_transposed
        if not is_transposed:
            return F.grid_sample(x, grid, padding_mode="reflection", align_corners=False)
        return torch.ops.aten.grid_sampler_2d_backward(
            x, x, grid, _BILINEAR_MODE, _REFLECTION_MODE, align_corners=False, output_mask=(True, False)
        )[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _GridSample.apply(grads[0].contiguous(), ctx.grid, not ctx.is_transposed), None, None


def design_blur_taps(sigma: float, resolution: int) -> Tensor | None:
    """Return the taps [2 * resolution - 1] of the warm-up blur, or None if it has only one.

    `sigma` is in NVIDIA's units: taps fall as `2 ** -(distance / sigma) ** 2`.
    """
    radius = int(3 * sigma)
    if not radius:
        return None
    taps = (-((torch.arange(-radius, radius + 1) / sigma) ** 2)).exp2()
    padding = resolution - 1 - radius
    return F.pad(taps / taps.sum(), (padding, padding))


def blur_images(images: Tensor, taps: Tensor) -> Tensor:
    """Blur square `images` [N, C, H, W], zero outside their border, with the result of `design_blur_taps`."""
    toeplitz = taps.unfold(0, images.shape[-1], 1).flip(0).contiguous()
    return toeplitz @ images @ toeplitz
