"""The crops of a training run, in memory."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from stylegan3_icso.data.crop_dataset import CropBatch
from stylegan3_icso.data.crops import CropConfig
from stylegan3_icso.data.dataset_splits import open_dataset
from stylegan3_icso.data.perceptual_hash import PerceptualHashes
from stylegan3_icso.data.split import choose_holdout_groups

MIN_VALIDATION_CROPS = 2
MAX_VALIDATION_CROPS = 500


@dataclass
class TrainingData:
    directory: Path
    train: CropBatch
    groups: list[int]  # of each training crop; the crops of near-duplicate images share one
    holdout: CropBatch | None
    class_names: list[str]
    crop_config: CropConfig
    digest: str  # of the training crops
    perceptual_hashes: PerceptualHashes  # of the training crops and their source images

    @classmethod
    def from_prepared(cls, directory: Path, resolution: int, channels: int, use_classes: bool) -> "TrainingData":
        """Read the train and holdout splits of a prepared `directory`. Its test split is never read."""
        splits = open_dataset(directory, resolution, channels, classes="auto" if use_classes else "none")
        assert splits.prepared
        train = splits.train.read()
        return cls(
            directory=splits.path,
            train=train,
            groups=splits.prepared.read_crop_groups("train", train.names),
            holdout=splits.holdout.read() if splits.holdout else None,
            class_names=splits.class_names,
            crop_config=splits.crop_config,
            digest=train.compute_digest(),
            perceptual_hashes=splits.compute_hashes("train", train)[1],
        )

    def reserve_validation_crops(self, fraction: float) -> "TrainingData":
        """Return data whose `holdout` is about `fraction` of the training crops, and whose `train` is the rest.

        Snapshots are then selected without the dataset's holdout, which `evaluate` reports as unseen.
        """
        fraction = min(fraction, MAX_VALIDATION_CROPS / len(self.train))
        reserved_groups = choose_holdout_groups(self.groups, self.train.labels, fraction, seed=0)
        reserved = [index for index, group in enumerate(self.groups) if group in reserved_groups]
        kept = [index for index, group in enumerate(self.groups) if group not in reserved_groups]
        keeps_every_class = {self.train.labels[index] for index in kept} == set(self.train.labels)
        if len(reserved) < MIN_VALIDATION_CROPS or not keeps_every_class:
            return replace(self, holdout=None)
        groups = [self.groups[index] for index in kept]
        return replace(self, train=self.train.select(kept), groups=groups, holdout=self.train.select(reserved))

    def get_tensors(self) -> tuple[Tensor, Tensor | None]:
        """Return the uint8 training crops [N, C, H, W], and their class labels [N] if there are classes."""
        labels = torch.tensor(self.train.labels) if self.class_names else None
        return torch.from_numpy(self.train.pixels), labels
