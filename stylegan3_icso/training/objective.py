"""The loss of each training phase, for one generator and a list of discriminators."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.precision import PRECISION_CONFIGS
from stylegan3_icso.training import losses
from stylegan3_icso.training.augment import augment_images, blur_images
from stylegan3_icso.training.batches import Batch
from stylegan3_icso.training.buffers import get_generator_running_buffers
from stylegan3_icso.training.discriminators import TrainingDiscriminator
from stylegan3_icso.training.latent_centering import LatentCentering
from stylegan3_icso.training.published_augment import augment_as_published
from stylegan3_icso.training.recipe import FAST, NVIDIA, Recipe
from stylegan3_icso.training.token_discriminator import TokenDiscriminator
from stylegan3_icso.utils.loss_scaling import LossScaler

W_AVG_DECAY = 0.998
MAGNITUDE_HALF_LIFE_KIMG = 20
FAST_MAGNITUDE_HALF_LIFE_KIMG = 0.5
RANGE_LOSS_WEIGHT = 10
# Indices into the second axis of `Batch.augment_noise`.
_GENERATOR_NOISE = 0
_FAKE_NOISE = 1
_REAL_NOISE = 2
_PENALTY_NOISE = 3


class LossOutput(NamedTuple):
    loss: Tensor  # [N]
    statistics: dict[str, Tensor]  # each [N]
    batch_fields: Mapping[str, Tensor] = {}  # detached values for the `Batch` of the later phases


class AdversarialObjective:
    """The non-saturating loss, summed over the heads of `discriminators`. Statistics describe the first head.

    With `token_discriminator`, which requires `recipe.reuse_fakes`, the generator trains against that alone.
    `discriminators` still learn to score its images, which the paper's objective and other recipes need.
    """

    def __init__(
        self,
        generator: Generator,
        discriminators: Sequence[TrainingDiscriminator],
        recipe: Recipe,
        augment_probability: Tensor,
        world_size: int,
        token_discriminator: TokenDiscriminator | None = None,
        latent_centering: LatentCentering | None = None,
    ) -> None:
        self._latent_centering = latent_centering
        self._token_discriminator = token_discriminator
        self._generator = generator
        self._discriminators = discriminators
        self._recipe = recipe
        self._precision_config = PRECISION_CONFIGS[recipe.precision]
        self._augment_probability = augment_probability
        self._world_size = world_size

    def compute_generator_loss(self, batch: Batch) -> LossOutput:
        """Return the loss of classifying generated images as real. Updates `get_generator_phase_buffers()` in place."""
        generate = self._generate_images_and_update_buffers if self._recipe.reuse_fakes else self._generate_images
        fake = generate(batch.generator_z, batch.c)
        if self._token_discriminator:
            return self._compute_token_loss(self._token_discriminator, fake, batch.c)
        augmented = self._augment_images(fake, batch.augment_noise[:, _GENERATOR_NOISE], batch.blur_taps)
        head_losses = [
            losses.compute_real_loss(logits).mean(1)
            for discriminator in self._discriminators
            for logits in discriminator.compute_logits(augmented, batch.c)
        ]
        batch_fields = {"fake": fake.detach()} if self._recipe.reuse_fakes else {}
        return LossOutput(reduce(torch.add, head_losses), {"generator_loss": head_losses[0]}, batch_fields)

    def compute_discriminator_loss(self, batch: Batch) -> LossOutput:
        """Return the loss of classifying generated and real images. Updates `get_discriminator_phase_buffers()`."""
        generate = self._generate_images if self._recipe.reuse_fakes else self._generate_images_and_update_buffers
        fake = generate(batch.discriminator_z, batch.c) if batch.fake is None else batch.fake
        noise = torch.cat([batch.augment_noise[:, _FAKE_NOISE], batch.augment_noise[:, _REAL_NOISE]])
        images = self._augment_images(torch.cat([fake, batch.real]), noise, batch.blur_taps)
        c = None if batch.c is None else batch.c.repeat(2, 1)
        logit_pairs = [
            logits.chunk(2)
            for discriminator in self._discriminators
            for logits in discriminator.compute_training_logits(images, c)
        ]
        head_losses = [
            (losses.compute_fake_loss(fake_logits) + losses.compute_real_loss(real_logits)).mean(1)
            for fake_logits, real_logits in logit_pairs
        ]
        fake_logit, real_logit = (logits.detach().mean(1) for logits in logit_pairs[0])
        statistics = {
            "discriminator_loss": head_losses[0],
            "real_logit": real_logit,
            "fake_logit": fake_logit,
            "real_sign": real_logit.sign(),
        }
        if self._token_discriminator:
            assert batch.fake_tokens is not None and batch.token_noise is not None
            token_loss = self._token_discriminator.compute_discriminator_loss(
                batch.fake_tokens, batch.c, batch.token_noise
            )
            statistics["token_loss"] = token_loss
            head_losses.append(token_loss)
        return LossOutput(reduce(torch.add, head_losses), statistics)

    def compute_penalty_loss(self, batch: Batch, scaler: LossScaler) -> LossOutput:
        """Return the gradient penalty, weighted for its interval. `scaler` gives the scale of the input gradient."""
        recipe = self._recipe
        discriminate = partial(self._compute_penalized_logits, batch=batch)
        inner_scale = scaler.get_inner_scale()
        if recipe.penalty == "r1":
            penalty = losses.compute_r1_penalty(discriminate, batch.real, inner_scale)
        else:
            fake = self._generate_images(batch.discriminator_z, batch.c) if batch.fake is None else batch.fake
            penalty = losses.compute_gradient_penalty(
                discriminate, batch.real, fake, batch.interpolation_weights, inner_scale
            )
        return LossOutput(penalty * (recipe.gamma * recipe.penalty_interval), {"penalty": penalty})

    def get_generator_phase_buffers(self) -> list[Tensor]:
        """Return the buffers that `compute_generator_loss` updates in place."""
        buffers = get_generator_running_buffers(self._generator) if self._recipe.reuse_fakes else []
        if self._token_discriminator:
            buffers += self._token_discriminator.get_running_buffers()
        return buffers

    def get_discriminator_phase_buffers(self) -> list[Tensor]:
        """Return the buffers that `compute_discriminator_loss` updates in place."""
        buffers = [] if self._recipe.reuse_fakes else get_generator_running_buffers(self._generator)
        for discriminator in self._discriminators:
            buffers += discriminator.get_running_buffers()
        return buffers

    @staticmethod
    def _compute_token_loss(discriminator: TokenDiscriminator, fake: Tensor, c: Tensor | None) -> LossOutput:
        tokens = discriminator.extract_tokens(fake)
        adversarial_loss, other_loss = discriminator.compute_generator_losses(tokens, c)
        # The backbone barely responds to pixel values that saving would clip.
        range_loss = F.softshrink(fake, 1).square().mean((1, 2, 3))
        return LossOutput(
            adversarial_loss + other_loss + RANGE_LOSS_WEIGHT * range_loss,
            {"generator_loss": adversarial_loss},
            {"fake": fake.detach(), "fake_tokens": tokens.detach()},
        )

    def _compute_penalized_logits(self, images: Tensor, batch: Batch) -> Tensor:
        images = self._augment_images(images, batch.augment_noise[:, _PENALTY_NOISE], batch.blur_taps)
        head_logits = [
            logits.mean(1)
            for discriminator in self._discriminators
            if discriminator.has_gradient_penalty
            for logits in discriminator.compute_logits(images, batch.c)
        ]
        return reduce(torch.add, head_logits)

    def _generate_images(self, z: Tensor, c: Tensor | None) -> Tensor:
        return self._generator(self._generator.mapping(z, c), None, self._precision_config)

    def _generate_images_and_update_buffers(self, z: Tensor, c: Tensor | None) -> Tensor:
        w = self._generator.mapping(z, c)
        self._generator.w_avg.lerp_(w.detach().mean(0), 1 - W_AVG_DECAY)
        if self._latent_centering:
            w = self._latent_centering.center_gradient(w)
        half_life_kimg = FAST_MAGNITUDE_HALF_LIFE_KIMG if self._recipe.name == FAST else MAGNITUDE_HALF_LIFE_KIMG
        magnitude_decay = 0.5 ** (len(z) * self._world_size / 1000 / half_life_kimg)
        return self._generator(w, None, self._precision_config, magnitude_decay)

    def _augment_images(self, images: Tensor, noise: Tensor, blur_taps: Tensor | None) -> Tensor:
        if blur_taps is not None:
            images = blur_images(images, blur_taps)
        if self._recipe.augment:
            augment = augment_as_published if self._recipe.name == NVIDIA else augment_images
            images = augment(images, noise, self._augment_probability)
        return images
