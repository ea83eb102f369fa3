"""Open any input as train, holdout and test crops. Every command reads real images through this module."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stylegan3_icso.data.crop_dataset import CropBatch, CropDataset
from stylegan3_icso.data.crops import CropConfig
from stylegan3_icso.data.detections import ClassMap
from stylegan3_icso.data.discovery import discover_dataset
from stylegan3_icso.data.frame_dataset import FrameDataset, FrameError
from stylegan3_icso.data.perceptual_hash import PerceptualHashes, compute_perceptual_hashes
from stylegan3_icso.data.prepared_directory import PreparedDirectory, find_prepared_root, is_training_run
from stylegan3_icso.data.source_dataset import SourceDataset, Split
from stylegan3_icso.data.sources import PREPARED_MARKER, RUN_MARKER
from stylegan3_icso.data.split import SPLITS, SplitConfig, assign_splits, format_duplicates, has_user_split
from stylegan3_icso.utils.errors import UserError

MAX_NATIVE_RESOLUTION = 1024
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetSplits:
    """The disjoint splits of one input. A split without images is None."""

    path: Path  # the prepared directory, or the raw input
    train: CropDataset
    holdout: CropDataset | None  # the user's validation split, if there is one
    test: CropDataset | None  # for the detector benchmark only
    crop_config: CropConfig  # gives these crops from the raw images; the config to store in a checkpoint
    split_source: str | None  # where the user's split was found; None if the user gave none
    prepared: PreparedDirectory | None

    @property
    def class_names(self) -> list[str]:
        """The names of the whole-image classes, which `CropBatch.labels` index."""
        return self.train.class_names

    @property
    def box_classes(self) -> ClassMap:
        """The user's class ids and names, which `CropBatch.detections` use."""
        return self.train.box_classes

    def get_split(self, split: Split) -> CropDataset | None:
        """Return a split by name."""
        return {"train": self.train, "holdout": self.holdout, "test": self.test}[split]

    def compute_hashes(self, split: Split, crops: CropBatch) -> tuple[list[str], PerceptualHashes]:
        """Return M file names and perceptual hashes [M, 18] for the `crops` that were read from `split`.

        The source frames' hashes come first and identify other crops of those frames. The crops' own hashes follow
        and identify files that were copied between directories.
        """
        dataset = self.get_split(split)
        if dataset is None:
            raise ValueError(f"split {split!r} is empty")
        names, hashes = self.prepared.read_frame_hashes(split) if self.prepared else dataset.compute_frame_hashes()
        crop_hashes = compute_perceptual_hashes(crops.pixels.transpose(0, 2, 3, 1))
        return names + crops.names, np.vstack([hashes, crop_hashes])

    def get_source_names(self, split: Split, names: Sequence[str]) -> list[str]:
        """Return the user's file name for each of the `names` of `split`. They differ in a prepared directory."""
        source_by_name = self.prepared.read_crop_sources(split) if self.prepared else {}
        return [source_by_name.get(name, name) for name in names]


def open_dataset(
    path: Path,
    resolution: int | None,
    channels: int = 3,
    *,
    crop_config: CropConfig | None = None,
    split_config: SplitConfig | None = None,
    classes: str = "none",
) -> DatasetSplits:
    """Open a raw dataset, a prepared directory, a generated dataset, or the data of a training run.

    Args:
        path: A directory, zip, image or video.
        resolution: The size of the crops. None means the shorter side of the first image, up to 1024.
        channels: 1 or 3.
        crop_config: How to crop raw images, usually as stored in a checkpoint. Its windows are kept at any
            `resolution`. Prepared and generated images are only resized.
        split_config: How to hold out raw images if the user gave no validation split. None holds out none.
        classes: The source of whole-image classes: "none", "auto" or "folders".
    """
    if prepared_root := find_prepared_root(path):
        return _open_prepared(PreparedDirectory(prepared_root), resolution, channels, with_classes=classes != "none")
    if is_training_run(path):
        raise UserError(f"{path}: is a training run whose prepared directory was moved or deleted; pass the dataset")
    if source := _read_prepared_split(path, with_classes=classes != "none"):
        crop_config = None
    else:
        if (path / RUN_MARKER).is_file() and (path / "images").is_dir():  # a generated dataset
            crop_config = None
        source = _discover_for_crops(path, classes, crop_config)
    frames = FrameDataset(source, crop_config.frame_seconds if crop_config else CropConfig.frame_seconds)
    resolution = resolution or _read_native_resolution(frames)
    if crop_config is None:
        crop_config = CropConfig(resolution)
    elif not any(image.annotation for image in source.images):
        mode = "auto" if crop_config.mode == "objects" else crop_config.mode
        crop_config = replace(crop_config, mode=mode, crop_classes=())
    dataset = CropDataset(frames, crop_config.with_resolution(resolution), channels)

    split_config = split_config or SplitConfig(holdout_fraction=0)
    if not has_user_split(source.images) and not split_config.holdout_fraction:
        return DatasetSplits(path, dataset, None, None, crop_config, None, None)
    # The thumbnails depend on the decoding scale, so they use the resolution of `prepare` to reproduce its split.
    thumbnails = CropDataset(frames, crop_config).make_thumbnails()
    assignment = assign_splits(path, source.images, thumbnails, split_config)
    if assignment.duplicates:
        log.warning("%s: %s", path, format_duplicates(assignment.duplicates))
    subsets = {}
    for split in SPLITS:
        if names := [str(name) for name, assigned in assignment.splits.items() if assigned == split]:
            subsets[split] = dataset.select(names)
    split_source = source.split_source if has_user_split(source.images) else None
    return DatasetSplits(
        path, subsets["train"], subsets.get("holdout"), subsets.get("test"), crop_config, split_source, None
    )


def open_source_frames(splits: DatasetSplits, source: Path, split_names: Sequence[Split]) -> list[CropDataset]:
    """Return the images of the raw dataset `source` from which each of `split_names` of `splits` was prepared."""
    assert splits.prepared
    config = splits.crop_config
    frames = FrameDataset(_discover_for_crops(source, "none", config), config.frame_seconds)
    dataset = CropDataset(frames, config.with_resolution(splits.train.config.resolution), splits.train.channels)
    names_by_split = [set(splits.prepared.read_frame_hashes(split)[0]) for split in split_names]
    if missing_names := set().union(*names_by_split) - set(dataset.names):
        raise UserError(f"{source}: lacks {min(missing_names)}, so it is not the source of {splits.path}")
    return [dataset.select(names) for names in names_by_split]


def open_all_images(path: Path, resolution: int | None, channels: int = 3) -> CropDataset:
    """Open the center crop of every image at `path`, whatever its split. Annotations are not read.

    A prepared directory or training run stands for its training crops. The arguments are those of `open_dataset`.
    """
    if find_prepared_root(path) or is_training_run(path):
        return open_dataset(path, resolution, channels).train
    source = _read_prepared_split(path, with_classes=False) or discover_dataset(path, "none", annotated=False)
    frames = FrameDataset(source)
    return CropDataset(frames, CropConfig(resolution or _read_native_resolution(frames), "center"), channels)


def _read_prepared_split(path: Path, with_classes: bool) -> SourceDataset | None:
    """Return the images of `path` if it is a split directory of a prepared directory."""
    directory = path.resolve()
    for split in SPLITS:
        if directory.name == split and (directory.parent / PREPARED_MARKER).is_file():
            return PreparedDirectory(directory.parent).read_split(split, with_classes)
    return None


def _discover_for_crops(path: Path, classes: str, crop_config: CropConfig | None) -> SourceDataset:
    annotation_path = None
    if crop_config and crop_config.annotation_path:
        candidate = (path.resolve() / crop_config.annotation_path).resolve()
        annotation_path = candidate if candidate.exists() else None
    use_annotations = crop_config.use_annotations if crop_config else True
    allow_missing_images = crop_config.allow_missing_images if crop_config else False
    source = discover_dataset(
        path, classes, use_annotations, annotation_path, allow_missing_images=allow_missing_images
    )
    for warning in source.warnings:
        log.warning("%s", warning)
    return source


def _open_prepared(
    prepared: PreparedDirectory, resolution: int | None, channels: int, with_classes: bool
) -> DatasetSplits:
    resize_config = CropConfig(resolution or min(prepared.config.resolution, MAX_NATIVE_RESOLUTION), "center")
    subsets = {}
    for split in SPLITS:
        if source := prepared.read_split(split, with_classes):
            subsets[split] = CropDataset(FrameDataset(source), resize_config, channels)
    if "train" not in subsets:
        raise UserError(f"{prepared.path / 'train'}: contains no images; run prepare again")
    return DatasetSplits(
        path=prepared.path,
        train=subsets["train"],
        holdout=subsets.get("holdout"),
        test=subsets.get("test"),
        crop_config=prepared.config.crop_config,
        split_source=prepared.split_source,
        prepared=prepared,
    )


def _read_native_resolution(frames: FrameDataset) -> int:
    errors = []
    for result in frames.map_frames(lambda frame: min(frame.image.size)):
        if not isinstance(result, FrameError):
            return min(result, MAX_NATIVE_RESOLUTION)
        errors.append(result)
    raise frames.make_unusable_error(errors[0])
