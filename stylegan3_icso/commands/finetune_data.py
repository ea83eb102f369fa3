"""Resolves `finetune --data`: a prepared directory is used as it is, and raw data is prepared into the run."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stylegan3_icso.data.preparation import compute_source_digest, matches_source_digest, prepare_dataset
from stylegan3_icso.data.preparation_summary import log_summary
from stylegan3_icso.data.prepare_config import PrepareConfig
from stylegan3_icso.data.prepared_directory import MANIFEST_NAME, PreparedDirectory, find_prepared_root, is_training_run
from stylegan3_icso.data.sources import PREPARED_MARKER
from stylegan3_icso.networks.metadata import get_training_image_hashes
from stylegan3_icso.options.finetune import FinetuneOptions
from stylegan3_icso.options.prepare import DataOptions
from stylegan3_icso.runs.run_directory import RunDirectory
from stylegan3_icso.training.job import TrainingConfig
from stylegan3_icso.training.training_data import TrainingData
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.errors import UserError

DATA_DIRECTORY_NAME = "data"


def load_training_data(
    options: FinetuneOptions, config: TrainingConfig, run: RunDirectory, distributed: DistributedContext
) -> tuple[TrainingData, dict[str, Any]]:
    """Return the training data, and the values of the data options that it was prepared with."""
    directory = find_prepared_root(options.data)
    is_prepared = directory is not None
    if directory is None:
        if is_training_run(options.data):
            raise UserError(f"{options.data}: is a training run whose prepared directory was moved or deleted")
        directory = distributed.run_on_rank_zero(lambda: _prepare_raw_data(options, config, run))
    prepared = PreparedDirectory(directory)
    prepared.check_resolution(config.resolution)

    data_options = {name: getattr(prepared.config, name) for name in DataOptions.get_fields()}
    use_classes = options.classes != "none"
    if not use_classes:
        data_options["classes"] = "none"  # the one data option that applies after preparation
    if is_prepared and not _has_started(run):
        _check_data_options(options, data_options, directory)

    channels = config.start.require_stylegan3().spec.image_channels if config.start else 3
    data = TrainingData.from_prepared(directory, config.resolution, channels, use_classes)
    if run.record.get("photos", data.digest) != data.digest:
        raise _make_other_data_error(options)
    return data, data_options


@contextmanager
def discard_untrained_run_on_error(run: RunDirectory, distributed: DistributedContext) -> Iterator[None]:
    """After a `UserError` that precedes all training, remove the run's files, so that other options can be tried."""
    try:
        yield
    except UserError:
        if distributed.is_main_process and not _has_started(run):
            shutil.rmtree(run.path / DATA_DIRECTORY_NAME, ignore_errors=True)
            run.remove_record()
        raise


def _has_started(run: RunDirectory) -> bool:
    return "recipe" in run.record


def _make_other_data_error(options: FinetuneOptions) -> UserError:
    return UserError(
        f"{options.out}: was trained on other images or annotations than {options.data}; choose another --out"
    )


def _check_data_options(options: FinetuneOptions, prepared_values: dict[str, Any], directory: Path) -> None:
    requested_values = options.as_json()
    for name, prepared_value in prepared_values.items():
        if requested_values[name] not in (prepared_value, options.get_default(name)):
            raise UserError(
                f"{directory}: was prepared with {options.get_flag(name)} {prepared_value}, not "
                f"{requested_values[name]}; omit the option, or pass the source images as --data"
            )


def _prepare_raw_data(options: FinetuneOptions, training_config: TrainingConfig, run: RunDirectory) -> Path:
    resolution = training_config.resolution
    directory = options.out / DATA_DIRECTORY_NAME
    config = PrepareConfig.from_json(options.as_json() | {"resolution": resolution})
    is_same_source = matches_source_digest(run.record.get("listing"), options.data, config)
    if _has_started(run) and not is_same_source:
        raise _make_other_data_error(options)
    if not is_same_source or not (directory / PREPARED_MARKER).is_file():
        shutil.rmtree(directory, ignore_errors=True)
        # A run that started without this key must get its original split again.
        avoids_seen_images = run.record.get("holdout_avoids_seen_images", False) or not _has_started(run)
        start = training_config.start
        seen_hashes = get_training_image_hashes(start.metadata) if start and avoids_seen_images else None
        run.update(listing=compute_source_digest(options.data, config), holdout_avoids_seen_images=avoids_seen_images)
        log_summary(prepare_dataset(options.data, directory, config, seen_hashes))
    if not _has_started(run) and options.tile_size is None:
        _check_source_resolution(options.data, directory, resolution)
    return directory


def _check_source_resolution(source: Path, directory: Path, resolution: int) -> None:
    """Reject data whose every crop was upsampled by a factor of 2 or more."""
    records = map(json.loads, (directory / MANIFEST_NAME).read_bytes().splitlines())
    windows = (crop["window"] for record in records for crop in record.get("crops", ()))
    largest_size = max(right - left for left, _, right, _ in windows)
    if 2 * largest_size <= resolution:
        raise UserError(
            f"{source}: its largest crop is {largest_size:g} px, too small for a {resolution} px network; "
            f"use a smaller network, or upsample deliberately with stylegan3-icso prepare --resolution {resolution}"
        )
