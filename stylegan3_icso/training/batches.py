"""The input of one training step: a function of the recipe and the step index, so a resume needs no RNG state."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan3_icso.networks.network import from_uint8
from stylegan3_icso.networks.spec import GeneratorSpec
from stylegan3_icso.training.adaptive_augment import compute_probability_step
from stylegan3_icso.training.augment import AUGMENT_NOISE_DIM, design_blur_taps
from stylegan3_icso.training.ema import compute_ema_weight
from stylegan3_icso.training.published_augment import PUBLISHED_NOISE_DIM
from stylegan3_icso.training.real_tokens import TOKENS_PER_VIEW
from stylegan3_icso.training.recipe import FAST, NVIDIA, Recipe
from stylegan3_icso.utils.device import copy_to_device
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.seeding import create_rng

_SCHEDULE_FIELDS = ("blur_taps", "ema_weight", "probability_step")


class Batch(NamedTuple):
    """Everything that varies between steps. Scheduled values are tensors too, so they need no control flow."""

    real: Tensor  # [N, C, H, W] in [-1, 1]
    c: Tensor | None  # [N, num_classes], one-hot
    generator_z: Tensor  # [N, z_dim]
    discriminator_z: Tensor  # [N, z_dim]
    augment_noise: Tensor  # [N, 4, noise dimensions]: for the generator phase, fake images, real images, penalty
    interpolation_weights: Tensor  # [N], for WGAN-GP
    blur_taps: Tensor | None  # [2 * H - 1]; None after the warm-up
    ema_weight: Tensor  # []
    probability_step: Tensor  # []
    token_noise: Tensor | None = None  # [N, TOKENS_PER_VIEW]: selects the real tokens
    # The generator's phase adds its detached results, for the phases that reuse them.
    fake: Tensor | None = None  # [N, C, H, W]
    fake_tokens: Tensor | None = None  # [N, S, T, D]

    def select_samples(self, indices: slice) -> "Batch":
        """Return the batch of the samples at `indices`, with the same scheduled values."""
        return Batch._make(
            tensor if tensor is None or name in _SCHEDULE_FIELDS else tensor[indices]
            for name, tensor in zip(self._fields, self, strict=True)
        )


def sample_batch(
    pixels: Tensor,
    labels: Tensor | None,
    step_index: int,
    recipe: Recipe,
    spec: GeneratorSpec,
    device: torch.device,
    distributed: DistributedContext,
) -> Batch:
    """Return this rank's part of the batch of `step_index`, from uint8 `pixels` [M, C, H, W] and `labels` [M]."""
    images_seen = step_index * recipe.batch
    if labels is not None and recipe.balance_classes:
        indices = _get_balanced_indices(labels, images_seen, recipe)
    else:
        indices = _get_image_indices(len(pixels), images_seen, recipe)
    real = pixels[indices]
    rng = create_rng(recipe.seed, "step", step_index)
    flip_probability = 0.5 if recipe.mirror else 0.0
    is_flipped = torch.rand(recipe.batch, 1, 1, 1, generator=rng) < flip_probability
    blur_sigma = recipe.blur_sigma * max(1 - images_seen / 1000 / recipe.blur_kimg, 0)
    noise_dim = PUBLISHED_NOISE_DIM if recipe.name == NVIDIA else AUGMENT_NOISE_DIM
    full_batch = Batch(
        real=torch.where(is_flipped, real.flip(3), real),
        c=None if labels is None else F.one_hot(labels[indices], spec.num_classes).float(),
        generator_z=torch.randn(recipe.batch, spec.z_dim, generator=rng),
        discriminator_z=torch.randn(recipe.batch, spec.z_dim, generator=rng),
        augment_noise=torch.rand(recipe.batch, 4, noise_dim, generator=rng),
        interpolation_weights=torch.rand(recipe.batch, generator=rng),
        blur_taps=design_blur_taps(blur_sigma, spec.resolution),
        ema_weight=torch.tensor(compute_ema_weight(recipe, step_index)),
        probability_step=torch.tensor(compute_probability_step(recipe, step_index)),
        token_noise=torch.rand(recipe.batch, TOKENS_PER_VIEW, generator=rng) if recipe.name == FAST else None,
    )
    local_batch = full_batch.select_samples(slice(distributed.rank, None, distributed.world_size))
    device_batch = Batch._make(None if tensor is None else copy_to_device(tensor, device) for tensor in local_batch)
    return device_batch._replace(real=from_uint8(device_batch.real))


def _get_balanced_indices(labels: Tensor, images_seen: int, recipe: Recipe) -> Tensor:
    """Return `recipe.batch` random indices into `labels` [M], with the classes equally likely."""
    weights = labels.bincount().reciprocal()[labels]
    rng = create_rng(recipe.seed, "balanced images", images_seen)
    return torch.multinomial(weights, recipe.batch, replacement=True, generator=rng)


def _get_image_indices(image_count: int, images_seen: int, recipe: Recipe) -> Tensor:
    """Return the next `recipe.batch` indices of a sequence that has one random permutation per epoch."""
    first_epoch, offset = divmod(images_seen, image_count)
    last_epoch = first_epoch + (offset + recipe.batch) // image_count
    permutations = [
        torch.randperm(image_count, generator=create_rng(recipe.seed, "epoch", epoch))
        for epoch in range(first_epoch, last_epoch + 1)
    ]
    return torch.cat(permutations)[offset : offset + recipe.batch]
