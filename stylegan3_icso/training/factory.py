"""Builds the trainer of a StyleGAN3 generator and discriminator."""

from functools import partial

import torch
from torch import Tensor

from stylegan3_icso.features.backbone import Backbone
from stylegan3_icso.latent_search.per_image import optimize_training_latents
from stylegan3_icso.networks.builtin import BuiltinNetwork
from stylegan3_icso.networks.discriminator import Discriminator
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.precision import PRECISION_CONFIGS
from stylegan3_icso.training.discriminators import PixelDiscriminator, TrainingDiscriminator
from stylegan3_icso.training.feature_discriminator import FeatureDiscriminator
from stylegan3_icso.training.real_tokens import RealTokens
from stylegan3_icso.training.recipe import FAST, Recipe
from stylegan3_icso.training.token_discriminator import TokenDiscriminator
from stylegan3_icso.training.trainer import Trainer
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.seeding import create_rng, derive_seed


def create_trainer(
    generator: Generator,
    discriminator: Discriminator,
    recipe: Recipe,
    device: torch.device,
    backbone: Backbone | None = None,
    distributed: DistributedContext = DistributedContext(),  # noqa: B008
    training_tensors: tuple[Tensor, Tensor | None] | None = None,
) -> Trainer:
    """Return a trainer that updates both networks in place.

    With `backbone`, it has a second discriminator. In the fast recipe that needs `training_tensors`, the uint8 images
    [M, C, H, W] and their labels [M].
    """
    discriminators: list[TrainingDiscriminator] = [
        PixelDiscriminator(discriminator, PRECISION_CONFIGS[recipe.precision], recipe.freeze_d)
    ]
    num_classes = generator.spec.num_classes
    token_discriminator = None
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(derive_seed(recipe.seed, "feature critic"))
        if recipe.name == FAST:
            assert backbone is not None and training_tensors is not None
            real_tokens = RealTokens(backbone.to(device), *training_tensors, num_classes, recipe.mirror)
            local_batch_size = recipe.batch // distributed.world_size
            token_discriminator = TokenDiscriminator(backbone, real_tokens, local_batch_size, recipe.center_loss)
        elif backbone is not None:
            discriminators.append(FeatureDiscriminator(backbone.to(device), num_classes))
    latent_search = None
    if recipe.latent_optimizer != "none":
        latent_search = partial(_search_latents, generator, discriminator, recipe, distributed.rank)
    return Trainer(generator, discriminators, recipe, device, distributed, latent_search, token_discriminator)


def _search_latents(
    generator: Generator,
    discriminator: Discriminator,
    recipe: Recipe,
    rank: int,
    z: Tensor,
    c: Tensor | None,
    step_index: int,
) -> Tensor:
    # A network caches its minibatch statistic, which depends on the weights, so each step needs a new one.
    network = BuiltinNetwork(generator, discriminator, z.device, recipe.precision)
    rng = create_rng(recipe.seed, "latents", step_index, rank)
    return optimize_training_latents(network, z, c, recipe.latent_optimizer, recipe.latent_budget, rng)
