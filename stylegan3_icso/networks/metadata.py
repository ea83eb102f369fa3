"""What a checkpoint records in addition to its weights."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stylegan3_icso.data.crops import CropConfig
from stylegan3_icso.data.perceptual_hash import PerceptualHashes

_NOT_IN_HEADER = ("source", "sha256", "extra_tensors")
_TRAINING_HASHES_KEY = "seen.fingerprints"


@dataclass(kw_only=True)
class LabelerMetadata:
    """The configuration and holdout scores of a labeler. Field names are stored keys."""

    version: int
    names: list[str]
    thresholds: list[float]
    guide: str = ""  # version 1: weights hash of the frozen backbone
    input_resolution: int = 0  # from version 2
    map50: float
    map50_95: float
    ap50: dict[str, float]
    held_out_crops: int
    training_crops: int
    steps: int
    not_learnt: list[str]  # classes whose AP is too low for labeling
    network_sha256: str
    class_ids: list[int] | None = None  # the user's id of each name; None means 0, 1, 2, ...
    backbone: str = "resnet18.a1_in1k"  # timm model name


@dataclass(kw_only=True)
class CheckpointMetadata:
    """Field names other than `source`, `sha256` and `extra_tensors` are stored keys."""

    source: str = "the network"  # the path or redacted URL, for messages
    sha256: str = ""
    extra_tensors: dict[str, Tensor] = field(default_factory=dict)
    class_names: list[str] | None = None
    training_crops: int | None = None
    crop_config: CropConfig | None = None  # how the training crops were made from the source images
    reference_guide: str | None = None  # weights hash of the extractor that computed the target embedding
    training_backbone: str | None = None  # the timm model in whose features the generator was optimized
    kimg: float | None = None
    generation: int | None = None  # of a COEGAN run
    labeler: LabelerMetadata | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the header fields that are set."""
        header_only = dataclasses.replace(self, extra_tensors={})
        values = dataclasses.asdict(header_only)
        return {name: value for name, value in values.items() if name not in _NOT_IN_HEADER and value is not None}

    @classmethod
    def from_json(cls, values: dict[str, Any], extra_tensors: dict[str, Tensor]) -> CheckpointMetadata:
        """Return the metadata whose `to_json` gave `values`."""
        metadata = cls(extra_tensors=extra_tensors, **values)
        if "labeler" in values:
            metadata.labeler = LabelerMetadata(**values["labeler"])
        if "crop_config" in values:
            metadata.crop_config = CropConfig.from_json(values["crop_config"])
        return metadata


def get_training_image_hashes(metadata: CheckpointMetadata) -> PerceptualHashes | None:
    """Return the hashes [M, 18] of the images that a network, its ancestors and its labeler were trained on."""
    hashes = metadata.extra_tensors.get(_TRAINING_HASHES_KEY)
    return None if hashes is None else hashes.numpy()


def add_training_image_hashes(metadata: CheckpointMetadata, *hash_arrays: PerceptualHashes | None) -> None:
    """Add each of `hash_arrays` [M, 18] that is not None to the hashes in `metadata`, without duplicates."""
    arrays = [array for array in (get_training_image_hashes(metadata), *hash_arrays) if array is not None]
    metadata.extra_tensors[_TRAINING_HASHES_KEY] = torch.from_numpy(np.unique(np.vstack(arrays), axis=0))
