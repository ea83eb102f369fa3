"""Turn a user's dataset into a prepared directory."""

import hashlib
import logging
import os
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from stylegan3_icso.data.class_statistics import compute_box_statistics, count_image_classes
from stylegan3_icso.data.crop_dataset import CropDataset
from stylegan3_icso.data.discovery import discover_dataset
from stylegan3_icso.data.frame_dataset import FrameDataset, FrameError
from stylegan3_icso.data.perceptual_hash import PerceptualHashes
from stylegan3_icso.data.preparation_summary import PreparationSummary
from stylegan3_icso.data.prepare_config import PrepareConfig
from stylegan3_icso.data.prepared_directory import FORMAT_VERSION, PreparedDirectory, find_prepared_root
from stylegan3_icso.data.prepared_writer import PreparedWriter, StoredFrame
from stylegan3_icso.data.source_dataset import SourceDataset
from stylegan3_icso.data.sources import PREPARED_MARKER, list_files
from stylegan3_icso.data.split import SPLITS, assign_splits, has_user_holdout, has_user_split
from stylegan3_icso.migrations.prepared import compute_version_1_source_digest
from stylegan3_icso.runs.output_directory import ensure_directory_empty, stage_directory
from stylegan3_icso.runs.progress import create_progress_bar
from stylegan3_icso.utils.atomic_io import write_json
from stylegan3_icso.utils.errors import UserError

_DIGEST_PREFIX = "2:"  # version 1 digests have no prefix
log = logging.getLogger(__name__)


def prepare_dataset(
    path: Path, output_directory: Path, config: PrepareConfig, seen_hashes: PerceptualHashes | None = None
) -> PreparationSummary:
    """Crop and split the dataset at `path` into the new or empty `output_directory`. A failure leaves nothing.

    A sampled holdout avoids the images that match `seen_hashes`.
    """
    ensure_directory_empty(output_directory)
    source = _discover_source(path, config)
    for warning in source.warnings:
        log.warning("%s", warning)
    dataset = CropDataset(FrameDataset(source, config.frame_seconds), config.crop_config)
    with stage_directory(output_directory) as staging_directory:
        writer = PreparedWriter(staging_directory, dataset)
        frames, errors = _store_frames(dataset.frames, writer)
        assignment = assign_splits(path, source.images, frames, config.split_config, seen_hashes)
        writer.delete_crops([frame for frame in frames if frame.source.entry.name in assignment.duplicates])
        frames_by_split: dict[str, list[StoredFrame]] = {}
        for split in SPLITS:
            members = [frame for frame in frames if assignment.splits.get(frame.source.entry.name) == split]
            if members or split != "test":
                frames_by_split[split] = members
                writer.write_split(split, members)
        _check_crop_classes(path, config, frames_by_split["train"])
        file_counts = writer.write_manifest(frames, errors, assignment)
        writer.write_contact_sheet(frames_by_split["train"])
        skipped_files = {file.name: file.reason for file in source.other_files if file.status == "skipped"}
        summary = PreparationSummary(
            format_version=FORMAT_VERSION,
            options=_encode_options(path, output_directory, config),
            formats=source.formats,
            split_source=source.split_source if has_user_split(source.images) else None,
            has_user_holdout=has_user_holdout(source.images),
            files=file_counts,
            images={split: len(members) for split, members in frames_by_split.items()},
            crops={split: sum(len(frame.crops) for frame in members) for split, members in frames_by_split.items()},
            class_names=dataset.class_names,
            class_images=count_image_classes(frames_by_split, dataset.class_names),
            box_labels=list(source.box_classes.values()),
            box_class_ids=list(source.box_classes),
            box_classes=compute_box_statistics(frames_by_split, source.box_classes, dataset.config),
            unannotated_images=sum(frame.detections is None for frame in frames),
            upsampled_images=sum(min(frame.size) < config.resolution for frame in frames),
            omitted_boxes=sum(frame.omitted_box_count for members in frames_by_split.values() for frame in members),
            intensity_ranges=[[item.low, item.high] for item in dataset.frames.intensity_ranges],
            duplicates={str(name): str(match) for name, match in assignment.duplicates.items()},
            holdout_duplicates={str(name): str(match) for name, match in assignment.holdout_duplicates.items()},
            errors={str(name): message for name, message in (errors | skipped_files).items()},
        )
        write_json(staging_directory / PREPARED_MARKER, summary.to_json())
    return summary


def compute_source_digest(path: Path, config: PrepareConfig) -> str:
    """Return a digest of the files, split, classes and boxes of the raw dataset at `path`. No pixels are decoded."""
    source = _discover_source(path, config)
    digest = hashlib.sha256(ascii((source.class_names, source.box_classes)).encode())
    for image in source.images:
        digest.update(ascii((str(image.entry.name), image.entry.size, image.split, image.label)).encode())
        for layer in image.annotation.layers if image.annotation else ():
            digest.update(ascii((layer.detections.xyxy.tolist(), layer.detections.class_id.tolist())).encode())
    return _DIGEST_PREFIX + digest.hexdigest()


def matches_source_digest(stored_digest: str | None, path: Path, config: PrepareConfig) -> bool:
    """Return whether the raw dataset at `path` is unchanged since a run of any version stored `stored_digest`."""
    if stored_digest is None:
        return False
    if stored_digest.startswith(_DIGEST_PREFIX):
        return stored_digest == compute_source_digest(path, config)
    files = [(entry.name, entry.size) for entry in list_files(path) if not entry.is_hidden]
    return stored_digest == compute_version_1_source_digest(path, files)


def _check_crop_classes(path: Path, config: PrepareConfig, training_frames: list[StoredFrame]) -> None:
    labels = {crop.label for frame in training_frames for crop in frame.crops}
    for label, name in enumerate(config.crop_classes):
        if label not in labels:
            raise UserError(f"{path}: has no training image with a box of {name!r} (--crop-classes)")


def _discover_source(path: Path, config: PrepareConfig) -> SourceDataset:
    if prepared_root := find_prepared_root(path):
        return PreparedDirectory(prepared_root).read_all_splits(config.class_mode != "none", config.annotations)
    annotation_path = Path(config.annotation_path) if config.annotation_path else None
    return discover_dataset(
        path, config.class_mode, config.annotations, annotation_path, allow_missing_images=config.allow_missing_images
    )


def _store_frames(frames: FrameDataset, writer: PreparedWriter) -> tuple[list[StoredFrame], dict[PurePosixPath, str]]:
    """Write the crops of all `frames`. Return the usable frames, and the error message of each file that has one."""
    stored = []
    errors = []
    previous_source = None
    with create_progress_bar("prepare", len(frames.images), "files") as progress_bar:
        for result in frames.map_frames(writer.store_frame):
            if result.source is not previous_source:
                progress_bar.update(1)
            previous_source = result.source
            if isinstance(result, FrameError):
                errors.append(result)
            else:
                stored.append(result)
    if not stored:
        raise frames.make_unusable_error(errors[0])
    return stored, {error.source.entry.name: error.message for error in errors}


def _encode_options(path: Path, output_directory: Path, config: PrepareConfig) -> dict[str, Any]:
    """Return the options to store, without absolute paths."""
    if config.annotation_path:
        relative_path = os.path.relpath(Path(config.annotation_path).resolve(), path.resolve())
        config = replace(config, annotation_path=Path(relative_path).as_posix())
    return config.to_json() | {"photos": path.name, "out": output_directory.name}
