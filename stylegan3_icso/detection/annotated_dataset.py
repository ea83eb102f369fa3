"""The annotated crops of a real dataset, by split."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from stylegan3_icso.checkpoints.loading import DEMO_PATHS
from stylegan3_icso.data.crop_dataset import CropBatch, CropDataset
from stylegan3_icso.data.crops import CropConfig
from stylegan3_icso.data.dataset_splits import open_dataset, open_source_frames
from stylegan3_icso.data.detections import ClassMap
from stylegan3_icso.data.perceptual_hash import PerceptualHashes, match_hashes
from stylegan3_icso.data.prepared_directory import find_prepared_root, find_run_source, is_training_run
from stylegan3_icso.data.source_dataset import Split
from stylegan3_icso.data.split import SplitConfig
from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.utils.errors import UserError


def find_run_data(network_source: str) -> Path | None:
    """Return the prepared directory of the training run that contains the network at `network_source`, if any."""
    path = Path(network_source)
    if network_source in DEMO_PATHS or "://" in network_source or not path.exists():
        return None
    directory = path if path.is_dir() else path.parent
    if directory.name == "snapshots":
        directory = directory.parent
    return find_prepared_root(directory) if is_training_run(directory) else None


class AnnotatedDataset:
    """A raw or prepared dataset, with the user's split and class ids. A split is decoded when it is first used.

    Raw images are cropped by `crop_config`. If they have no validation split, they are split by
    `split_config`, which defaults to that of `prepare`.
    """

    def __init__(
        self,
        path: Path,
        resolution: int,
        channel_count: int,
        crop_config: CropConfig | None,
        split_config: SplitConfig | None = None,
    ) -> None:
        self._splits = open_dataset(
            path, resolution, channel_count, crop_config=crop_config, split_config=split_config or SplitConfig()
        )
        if self._splits.prepared:
            self._splits.prepared.check_resolution(resolution)
        self.path = self._splits.path
        self.classes: ClassMap = dict(sorted(self._splits.box_classes.items()))
        self.crop_config = self._splits.crop_config
        self.is_prepared = self._splits.prepared is not None
        self.image_shape = (channel_count, resolution, resolution)
        self._crops: dict[Split, CropBatch] = {}
        self._hashes: dict[Split, tuple[list[str], PerceptualHashes]] = {}

    def read(self, split: Split, excluded_hashes: PerceptualHashes | None = None) -> DetectionBatch:
        """Return the crops of `split` that have an annotation, except those of images that match `excluded_hashes`.

        A crop with an empty annotation is background.
        """
        crops = self._read_crops(split)
        excluded_names = set(self._find_matching_files(split, excluded_hashes))
        source_names = self._splits.get_source_names(split, crops.names) if excluded_names else crops.names
        annotated = {
            index: detections
            for index, detections in enumerate(crops.detections)
            if detections is not None and excluded_names.isdisjoint((crops.names[index], source_names[index]))
        }
        return DetectionBatch(torch.from_numpy(crops.pixels[list(annotated)]), list(annotated.values()))

    def find_source_directory(self, requested: Path | None) -> Path | None:
        """Return the raw dataset behind a prepared one: `requested`, or else that of the run which prepared it."""
        if requested and not self.is_prepared:
            raise UserError(f"--source {requested}: applies only to a prepared directory, and {self.path} is raw")
        return requested or (find_run_source(self.path) if self.is_prepared else None)

    def open_frames(self, splits: Sequence[Split], source_directory: Path | None) -> list[CropDataset]:
        """Return the images of the non-empty `splits`. Prepared ones are crops, unless `source_directory` is given."""
        if source_directory:
            return open_source_frames(self._splits, source_directory, splits)
        return [dataset for split in splits if (dataset := self._splits.get_split(split))]

    def has_boxes(self, split: Split) -> bool:
        """Return whether `split` has at least one box."""
        return bool(self.classes) and any(self._read_crops(split).detections)

    def require_boxes(self, evaluation_split: Split) -> None:
        """Raise `UserError` unless both the training split and `evaluation_split` have boxes."""
        if not self.has_boxes("train"):
            raise UserError(f"{self.path}: has no training boxes; pass --data with YOLO, COCO or VOC annotations")
        if not self.has_boxes(evaluation_split):
            raise UserError(
                f"{self.path}: has no {evaluation_split} boxes to measure on; "
                "add an annotated validation split, or prepare it with a larger --holdout"
            )

    def compute_digest(self, split: Split) -> str:
        """Return the SHA-256 of the pixels of `split`."""
        return self._read_crops(split).compute_digest()

    def compute_labels_digest(self, split: Split) -> str:
        """Return the SHA-256 of the boxes of `split`."""
        return self._read_crops(split).compute_detections_digest()

    def compute_hashes(self, split: Split) -> PerceptualHashes:
        """Return the perceptual hashes of the source images and crops of `split`, which must not be empty."""
        return self._compute_named_hashes(split)[1]

    def check_leakage(self, split: Split, training_hashes: PerceptualHashes | None, description: str) -> None:
        """Raise `UserError` if an image of `split` matches `training_hashes`, which `description` names."""
        if names := self._find_matching_files(split, training_hashes):
            raise UserError(
                f"{self.path}: data leakage: {split} images match {description} by perceptual hash "
                f"(first match: {names[0]}). Pass --data with a disjoint {split} split."
            )

    def _read_crops(self, split: Split) -> CropBatch:
        if split not in self._crops:
            dataset = self._splits.get_split(split)
            no_pixels = np.empty((0, *self.image_shape), np.uint8)
            self._crops[split] = dataset.read() if dataset else CropBatch(no_pixels, [], [], [])
        return self._crops[split]

    def _compute_named_hashes(self, split: Split) -> tuple[list[str], PerceptualHashes]:
        if split not in self._hashes:
            self._hashes[split] = self._splits.compute_hashes(split, self._read_crops(split))
        return self._hashes[split]

    def _find_matching_files(self, split: Split, known_hashes: PerceptualHashes | None) -> list[str]:
        """Return the names of the source images and crop files of `split` that match `known_hashes`."""
        if known_hashes is None or self._splits.get_split(split) is None:
            return []
        names, hashes = self._compute_named_hashes(split)
        return [names[index] for index in match_hashes(hashes, known_hashes).nonzero()[0]]
