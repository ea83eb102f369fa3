"""The "bgc" augmentation of NVIDIA's recipe, with the distributions of Karras et al. 2020, appendix B."""

import math

import torch
from torch import Tensor

from stylegan3_icso.training.augment import adjust_chroma, warp_images

MAX_INTEGER_SHIFT = 0.125  # fraction of the resolution
STANDARD_DEVIATIONS = {
    "zoom": 0.2,  # octaves
    "stretch": 0.2,  # octaves
    "shift_x": 0.125,  # fraction of the resolution
    "shift_y": 0.125,
    "brightness": 0.2,
    "contrast": 0.5,  # octaves
    "saturation": 1.0,  # octaves
}
_TRANSFORMS = (
    *("mirror", "quarter_turns", "integer_shift_x", "integer_shift_y", "first_rotation", "second_rotation"),
    *("luma_flip", "hue", *STANDARD_DEVIATIONS),
)
PUBLISHED_NOISE_DIM = 2 * len(_TRANSFORMS)  # for each transform: whether it applies, and its strength
_MIN_QUANTILE = 1e-6


def augment_as_published(images: Tensor, noise: Tensor, probability: Tensor | float) -> Tensor:
    """Apply each transform to `images` [N, C, H, W] with `probability`, as `augment_images` does its own."""
    selectors, quantiles = (dict(zip(_TRANSFORMS, values, strict=True)) for values in noise.T.chunk(2))
    is_applied = {name: selector < probability for name, selector in selectors.items()}
    for name in ("integer_shift", "shift"):  # one draw selects both axes
        is_applied[f"{name}_y"] = is_applied[f"{name}_x"]
    for name in ("first_rotation", "second_rotation"):  # at least one of the two applies with `probability`
        is_applied[name] = selectors[name] < 1 - (1 - probability) ** 0.5
    uniform = {name: (2 * quantile - 1) * is_applied[name] for name, quantile in quantiles.items()}
    normal = {
        name: torch.special.ndtri(quantiles[name].clamp_min(_MIN_QUANTILE)) * std * is_applied[name]
        for name, std in STANDARD_DEVIATIONS.items()
    }

    x = warp_images(images, _build_affine_matrices(uniform, normal, images.shape[-1]))
    x = (x + normal["brightness"][:, None, None, None]) * normal["contrast"].exp2()[:, None, None, None]
    x = x - 2 * x.mean(1, keepdim=True) * (uniform["luma_flip"] > 0)[:, None, None, None]
    if x.shape[1] == 3:
        x = adjust_chroma(x, math.pi * uniform["hue"], normal["saturation"].exp2())
    return x


def _build_affine_matrices(uniform: dict[str, Tensor], normal: dict[str, Tensor], resolution: int) -> Tensor:
    """Return output-to-input matrices [N, 2, 3] for coordinates in [-1, 1]."""
    mirror_sign = 1.0 - 2 * (uniform["mirror"] > 0)
    quarter_turns = (2 * uniform["quarter_turns"]).floor()
    blit = _create_scaling(mirror_sign, torch.ones_like(mirror_sign)) @ _create_rotation(math.pi / 2 * quarter_turns)
    integer_shift = torch.stack([uniform["integer_shift_x"], uniform["integer_shift_y"]], dim=1)[..., None]
    integer_shift = (integer_shift * MAX_INTEGER_SHIFT * resolution).round() / resolution

    scaling = _create_scaling((normal["zoom"] + normal["stretch"]).exp2(), (normal["zoom"] - normal["stretch"]).exp2())
    first_rotation = _create_rotation(math.pi * uniform["first_rotation"])
    warp = first_rotation @ scaling @ _create_rotation(math.pi * uniform["second_rotation"])
    shift = torch.stack([normal["shift_x"], normal["shift_y"]], dim=1)[..., None]
    return blit @ torch.cat([warp, 2 * (integer_shift + warp @ shift)], dim=2)


def _create_rotation(angle: Tensor) -> Tensor:
    cos = angle.cos()
    sin = angle.sin()
    return torch.stack([cos, -sin, sin, cos], dim=1).unflatten(1, (2, 2))


def _create_scaling(x_factor: Tensor, y_factor: Tensor) -> Tensor:
    return torch.stack([x_factor, y_factor], dim=1).diag_embed()
