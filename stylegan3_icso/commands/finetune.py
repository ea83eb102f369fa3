"""`finetune`: trains a network in a run directory that can be resumed at any point."""

import dataclasses
from typing import Any

import torch

from stylegan3_icso.checkpoints.checkpoint import Checkpoint
from stylegan3_icso.checkpoints.loading import read_checkpoint
from stylegan3_icso.commands.finetune_data import discard_untrained_run_on_error, load_training_data
from stylegan3_icso.data.prepared_directory import PreparedDirectory, find_prepared_root
from stylegan3_icso.features.weights import is_resnet18_only
from stylegan3_icso.options.finetune import (
    CPU_RESOLUTION,
    CPU_SNAPSHOT_KIMG,
    FAST_PRESETS,
    GPU_RESOLUTION,
    GPU_SNAPSHOT_KIMG,
    MIN_RESOLUTION,
    FinetuneOptions,
)
from stylegan3_icso.runs.launcher import run_on_all_ranks
from stylegan3_icso.runs.progress import log_next_command
from stylegan3_icso.runs.run_directory import RunDirectory, get_package_versions
from stylegan3_icso.training.job import PretrainedModels, TrainingConfig, create_training_loop
from stylegan3_icso.training.recipe import ADVERSARIAL, FAST, RecipeRequest
from stylegan3_icso.utils.device import choose_device, choose_search_precision
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.errors import UserError


def run_finetune(options: FinetuneOptions) -> dict[str, Any]:
    """Train or resume in `options.out`, and return the content of run.json."""
    return run_on_all_ranks(_finetune_on_rank, options, options.gpus, options.device)


def _finetune_on_rank(options: FinetuneOptions, distributed: DistributedContext) -> dict[str, Any]:
    run = RunDirectory(options.out, "finetune", options)
    config = _create_config(options, run)
    run.check_inputs(initial_network_sha256=config.start.metadata.sha256 if config.start else None)
    models = PretrainedModels.from_config(config)

    with run.open_for_writing(distributed), discard_untrained_run_on_error(run, distributed):
        data, data_options = load_training_data(options, config, run, distributed)
        loop = create_training_loop(config, data, models, run, distributed)
        distributed.run_on_rank_zero(
            lambda: run.update(
                options=options.as_json() | data_options,
                recipe=dataclasses.asdict(loop.trainer.recipe),
                versions=get_package_versions(),
                resolution=config.resolution,
                photos=data.digest,
                prepared=str(data.directory.resolve()),
            )
        )
        loop.train_until_done()
    if distributed.is_main_process:
        has_boxes = any(data.train.detections)
        command = ("stylegan3-icso", "train-labeler") if has_boxes else ("gen-poles",)
        log_next_command(*command, "--network", options.out)
    return run.record


def _create_config(options: FinetuneOptions, run: RunDirectory) -> TrainingConfig:
    device = choose_device(options.device)
    precision = choose_search_precision(options.precision, device)
    start = None
    if options.init_from:
        start = _read_starting_network(run.resolve_network_source(options.init_from), options.resolution)
    kimg, minutes = options.get_limits()
    recipe_request = RecipeRequest(
        name=_resolve_recipe_name(options, run, start),
        from_scratch=start is None,
        is_radial=start.require_stylegan3().spec.radial if start else options.preset == "r",
        seed=options.seed,
        batch=options.batch,
        gamma=options.gamma,
        penalty=options.penalty,
        mirror=options.mirror,
        freeze_d=options.freeze_d,
        augment=options.augment,
        latent_optimizer=options.latent_optimizer,
        latent_budget=options.latent_budget,
    )
    return TrainingConfig(
        start=start,
        preset=options.get_preset(),
        resolution=_resolve_resolution(options, run, start, device),
        recipe_request=recipe_request,
        vision_aided=options.vision_aided,
        kimg=kimg,
        minutes=minutes,
        snapshot_kimg=options.snapshot_kimg or (CPU_SNAPSHOT_KIMG if device.type == "cpu" else GPU_SNAPSHOT_KIMG),
        device=device,
        precision=precision,
        backbone_weights=options.guide_weights,
        dinov2_weights=options.dinov2_weights,
    )


def _resolve_recipe_name(options: FinetuneOptions, run: RunDirectory, start: Checkpoint | None) -> str:
    if "recipe" in run.record:
        return run.record["recipe"].get("name", ADVERSARIAL)
    has_backbone = options.vision_aided and not is_resnet18_only(options.guide_weights)
    can_use_tokens = has_backbone and options.latent_optimizer == "none"
    is_from_fast_recipe = start is not None and start.metadata.training_backbone is not None
    is_fast_measured = is_from_fast_recipe or options.get_preset() in FAST_PRESETS
    return options.recipe or (FAST if is_fast_measured and can_use_tokens else ADVERSARIAL)


def _resolve_resolution(
    options: FinetuneOptions, run: RunDirectory, start: Checkpoint | None, device: torch.device
) -> int:
    """A resumed run keeps its resolution on any device."""
    if resolution := options.resolution or run.record.get("resolution"):
        return resolution
    if start:
        return start.require_stylegan3().spec.resolution
    if options.get_preset() not in FAST_PRESETS:
        return CPU_RESOLUTION if options.preset == "small" else GPU_RESOLUTION
    resolution = CPU_RESOLUTION if device.type == "cpu" else GPU_RESOLUTION
    if prepared_root := find_prepared_root(options.data):
        largest_power_of_two = 1 << (PreparedDirectory(prepared_root).config.resolution.bit_length() - 1)
        return min(resolution, max(largest_power_of_two, MIN_RESOLUTION))
    return resolution


def _read_starting_network(source: str, resolution: int | None) -> Checkpoint:
    start = read_checkpoint(source)
    name = start.metadata.source
    network_resolution = start.require_stylegan3().spec.resolution
    if not start.discriminator:
        raise UserError(f"{name}: has no discriminator (D), which fine-tuning needs")
    if resolution and resolution < network_resolution:
        raise UserError(f"{name}: is a {network_resolution} px network, which cannot shrink to {resolution} px")
    return start
