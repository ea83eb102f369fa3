"""A fine-tuning job: from a starting network and training data to the files of a run."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from stylegan3_icso.checkpoints.checkpoint import Checkpoint
from stylegan3_icso.checkpoints.growth import grow_networks
from stylegan3_icso.checkpoints.transfer import change_num_classes
from stylegan3_icso.features.backbone import Backbone
from stylegan3_icso.features.dinov2 import Dinov2FeatureExtractor
from stylegan3_icso.features.extractor import FeatureExtractor
from stylegan3_icso.features.weights import DINO_NAME
from stylegan3_icso.latent_search.extractor import create_default_search_extractor
from stylegan3_icso.latent_search.kernel_embedding import KernelMeanEmbedding
from stylegan3_icso.networks.builtin import BuiltinNetwork
from stylegan3_icso.networks.discriminator import Discriminator
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.metadata import CheckpointMetadata, add_training_image_hashes, get_training_image_hashes
from stylegan3_icso.networks.spec import get_preset_specs
from stylegan3_icso.runs.run_directory import RunDirectory
from stylegan3_icso.training.checkpointer import Checkpointer
from stylegan3_icso.training.class_separation import separate_classes
from stylegan3_icso.training.factory import create_trainer
from stylegan3_icso.training.feature_discriminator import get_backbone_config
from stylegan3_icso.training.initialization import initialize_for_fast_recipe
from stylegan3_icso.training.loop import Schedule, TrainingLoop
from stylegan3_icso.training.monitor import Monitor
from stylegan3_icso.training.real_tokens import get_token_backbone_config
from stylegan3_icso.training.recipe import ADVERSARIAL, FAST, RecipeRequest, choose_recipe, restore_recipe
from stylegan3_icso.training.token_discriminator import MAX_CLASSES
from stylegan3_icso.training.training_data import TrainingData
from stylegan3_icso.utils.device import DTYPES, get_fastest_precision
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.errors import UserError
from stylegan3_icso.utils.seeding import derive_seed


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """`start` is the network to fine-tune. If it is None, `preset` is trained from scratch."""

    start: Checkpoint | None
    preset: str | None
    resolution: int
    recipe_request: RecipeRequest
    vision_aided: bool
    kimg: float
    minutes: float | None
    snapshot_kimg: float
    device: torch.device
    precision: str
    backbone_weights: Path | None
    dinov2_weights: Path | None


@dataclass(frozen=True)
class PretrainedModels:
    search_extractor: FeatureExtractor  # computes the target embedding that snapshots store
    monitor_extractor: FeatureExtractor
    discriminator_backbone: Backbone | None

    @classmethod
    def from_config(cls, config: TrainingConfig) -> "PretrainedModels":
        """Load every model that the job needs, so that a failed download stops it before any other work."""
        device = config.device
        resolution = config.resolution
        weights = config.backbone_weights
        recipe_name = config.recipe_request.name
        backbone = None
        if recipe_name == FAST:
            backbone = Backbone(get_token_backbone_config(resolution), DTYPES[config.precision], weights)
        elif recipe_name == ADVERSARIAL and config.vision_aided:
            backbone = Backbone(get_backbone_config(resolution), DTYPES[config.precision], weights)
        return cls(
            create_default_search_extractor(resolution, device, config.precision, weights),
            Dinov2FeatureExtractor(resolution, device, get_fastest_precision(device), config.dinov2_weights),
            backbone,
        )


def create_training_loop(
    config: TrainingConfig,
    data: TrainingData,
    models: PretrainedModels,
    run: RunDirectory,
    distributed: DistributedContext,
) -> TrainingLoop:
    """Return the loop that trains in `run`, under its stored recipe if it has one. Writes nothing."""
    num_classes = len(data.class_names)
    if config.recipe_request.name == FAST and num_classes > MAX_CLASSES:
        raise UserError(
            f"{data.directory}: has {num_classes} classes, and the fast recipe supports {MAX_CLASSES}; "
            "pass --recipe adversarial or --classes none"
        )
    generator, discriminator = _create_initial_networks(config, num_classes)
    spec = discriminator.spec
    if "recipe" in run.record:
        recipe = restore_recipe(run.record["recipe"], spec, config.precision, distributed.world_size)
    else:
        recipe = choose_recipe(config.recipe_request, spec, config.precision, config.device, distributed.world_size)
        recipe = replace(recipe, center_loss=recipe.name == FAST and bool(data.crop_config.crop_classes))
    all_data = data
    if recipe.validation_fraction:
        data = data.reserve_validation_crops(recipe.validation_fraction)
    trainer = create_trainer(
        generator, discriminator, recipe, config.device, models.discriminator_backbone, distributed, data.get_tensors()
    )
    schedule = Schedule.from_kimg(config.kimg, config.snapshot_kimg, recipe.batch, config.minutes)

    metadata = CheckpointMetadata()
    monitor = None
    if distributed.is_main_process:
        metadata = _create_metadata(config, all_data, models.search_extractor)
        monitor = Monitor(models.monitor_extractor, data, schedule.monitor_sample_count, recipe)
    return TrainingLoop(
        trainer=trainer,
        data=data,
        schedule=schedule,
        checkpointer=Checkpointer(run.path, trainer, Checkpoint(trainer.ema.module, discriminator, metadata)),
        monitor=monitor,
        create_ema_network=partial(BuiltinNetwork, trainer.ema.module, discriminator, config.device, recipe.precision),
        run=run,
    )


def _create_initial_networks(config: TrainingConfig, num_classes: int) -> tuple[Generator, Discriminator]:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(derive_seed(config.recipe_request.seed, "initial weights"))
        if config.start:
            assert config.start.discriminator
            start_generator = config.start.require_stylegan3()
            generator, discriminator = change_num_classes(start_generator, config.start.discriminator, num_classes)
            if config.recipe_request.name == FAST and num_classes not in (0, 1, start_generator.spec.num_classes):
                separate_classes(generator)
            return grow_networks(generator, discriminator, config.resolution)
        assert config.preset
        generator_spec, discriminator_spec = get_preset_specs(config.preset, config.resolution, num_classes)
        generator = Generator(generator_spec)
        if config.recipe_request.name == FAST:
            initialize_for_fast_recipe(generator)
        return generator, Discriminator(discriminator_spec)


def _get_training_backbone(config: TrainingConfig) -> str | None:
    """Return the backbone, if any, whose tokens this run or one of its ancestors optimizes."""
    if config.recipe_request.name == FAST:
        return DINO_NAME
    return config.start.metadata.training_backbone if config.start else None


def _create_metadata(config: TrainingConfig, data: TrainingData, extractor: FeatureExtractor) -> CheckpointMetadata:
    metadata = CheckpointMetadata(
        class_names=data.class_names,
        training_crops=len(data.train),
        crop_config=data.crop_config,
        training_backbone=_get_training_backbone(config),
    )
    inherited_hashes = get_training_image_hashes(config.start.metadata) if config.start else None
    add_training_image_hashes(metadata, data.perceptual_hashes, inherited_hashes)
    pixels, labels = data.get_tensors()
    embedding = KernelMeanEmbedding.from_features(
        extractor(pixels), extractor.weights_hash, labels, len(data.class_names)
    )
    embedding.store_in_metadata(metadata)
    return metadata
