"""The hyperparameters of a training run, and their defaults."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from stylegan3_icso.networks.spec import DiscriminatorSpec
from stylegan3_icso.utils.errors import UserError

MAX_SMALL_NETWORK_CHANNELS = 128
GPU_BATCH_SIZE = 32
WGAN_GP_WEIGHT = 10.0
VALIDATION_FRACTION = 0.08
FAST = "fast"
ADVERSARIAL = "adversarial"
NVIDIA = "nvidia"


@dataclass(frozen=True)
class Recipe:
    """Field names are the keys of `recipe` in run.json. A new field's default must reproduce earlier runs."""

    batch: int  # images per step, over all ranks
    gamma: float  # weight of the gradient penalty
    precision: str = "fp32"
    seed: int = 0
    generator_rate: float = 0.0025  # learning rate
    discriminator_rate: float = 0.002
    penalty: str = "r1"
    penalty_interval: int = 16  # steps
    mirror: bool = True
    freeze_d: int = 0  # number of frozen discriminator convolutions, counted from the input
    augment: bool = True
    augment_target: float = 0.6  # for the mean sign of the logits of real images
    augment_kimg: float = 100.0  # the time in which the augmentation probability can move from 0 to 1
    ema_kimg: float = 10.0  # half-life
    ema_ramp: float | None = None  # limits the half-life to this fraction of the images seen
    blur_sigma: float = 0.0  # at step 0; falls linearly to 0 over `blur_kimg`
    blur_kimg: float = 1.0
    latent_optimizer: str = "none"
    latent_budget: int = 1
    name: str = ADVERSARIAL  # FAST trains the generator on token losses; NVIDIA selects the published augmentation
    reuse_fakes: bool = False  # whether the discriminators train on the images of the generator's phase
    generator_momentum: float = 0.0
    rate_decay_steps: int = 0  # the generator's rate is divided by sqrt(1 + step / rate_decay_steps); 0 is constant
    balance_classes: bool = False  # whether every class is sampled equally often
    center_loss: bool = False  # whether FAST has extra losses on the center of each crop, for --crop-classes
    validation_fraction: float = 0.0  # of the training crops, to select the best snapshot; 0 selects on the holdout


@dataclass(frozen=True, kw_only=True)
class RecipeRequest:
    """What the user chose. None selects a default that depends on the network and the device."""

    name: str
    from_scratch: bool
    is_radial: bool  # whether the generator is a StyleGAN3-R
    seed: int
    batch: int | None
    gamma: float | None
    penalty: str
    mirror: bool
    freeze_d: int
    augment: bool
    latent_optimizer: str
    latent_budget: int | None


def choose_recipe(
    request: RecipeRequest, spec: DiscriminatorSpec, precision: str, device: torch.device, world_size: int
) -> Recipe:
    """Return the settings of recipe `request.name`. None depends on the run's length, so a run can be extended."""
    is_small = spec.channel_max <= MAX_SMALL_NETWORK_CHANNELS and request.name != NVIDIA
    batch_size = request.batch or _choose_batch_size(request.name, spec, is_small, device, world_size)
    _check_batch_size(batch_size, spec, world_size)
    recipe = Recipe(
        name=request.name,
        batch=batch_size,
        gamma=_choose_gamma(request, spec, is_small, batch_size),
        precision=precision,
        seed=request.seed,
        penalty=request.penalty,
        mirror=request.mirror,
        freeze_d=request.freeze_d,
        augment=request.augment,
        ema_kimg=batch_size * 10 / 32,
        blur_kimg=batch_size * 200 / 32,
        latent_optimizer=request.latent_optimizer,
        latent_budget=request.latent_budget or (2 if request.latent_optimizer == "ifgsm" else 8),
        reuse_fakes=request.name != NVIDIA,
        balance_classes=request.name != NVIDIA,
        validation_fraction=VALIDATION_FRACTION,
    )
    if is_small:
        # Small networks train for tens of kimg, not thousands, which is too short for the published learning rates.
        recipe = dataclasses.replace(
            recipe, generator_rate=0.02, discriminator_rate=0.006, augment_kimg=25.0, ema_ramp=0.05
        )
    elif request.from_scratch:
        has_blur = request.name == ADVERSARIAL or (request.name == NVIDIA and request.is_radial)
        blur_sigma = 10 * min(spec.resolution / 256, 1) if has_blur else 0.0
        recipe = dataclasses.replace(recipe, augment_kimg=500.0, ema_ramp=0.05, blur_sigma=blur_sigma)
    if request.name == FAST:
        return dataclasses.replace(recipe, generator_momentum=0.5, rate_decay_steps=200, ema_ramp=0.08)
    return recipe


def restore_recipe(stored: Mapping[str, Any], spec: DiscriminatorSpec, precision: str, world_size: int) -> Recipe:
    """Return the `stored` recipe of a run. Only `precision`, which depends on the device, is replaced."""
    recipe = dataclasses.replace(Recipe(**stored), precision=precision)
    _check_batch_size(recipe.batch, spec, world_size)
    return recipe


def _choose_batch_size(
    name: str, spec: DiscriminatorSpec, is_small: bool, device: torch.device, world_size: int
) -> int:
    batch_size = GPU_BATCH_SIZE
    if device.type == "cpu":
        batch_size = 8 if is_small else 16
        if name == FAST:
            batch_size = 4  # a short run gains more from steps than from larger batches
    multiple = (spec.group_size or 1) * world_size
    return max(batch_size // multiple, 1) * multiple


def _check_batch_size(batch_size: int, spec: DiscriminatorSpec, world_size: int) -> None:
    group_size = spec.group_size or 1
    local_batch_size, remainder = divmod(batch_size, world_size)
    if remainder or local_batch_size % min(group_size, local_batch_size):
        raise UserError(
            f"--batch {batch_size}: must be a multiple of {group_size * world_size} "
            f"({world_size} ranks, minibatch standard deviation over groups of {group_size})"
        )


def _choose_gamma(request: RecipeRequest, spec: DiscriminatorSpec, is_small: bool, batch_size: int) -> float:
    if request.gamma is not None:
        return request.gamma
    if request.penalty == "wgan-gp":
        return WGAN_GP_WEIGHT
    gamma_at_256_px = 1 if is_small else 2
    return gamma_at_256_px * (spec.resolution / 256) ** 2 * 32 / batch_size
