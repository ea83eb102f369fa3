"""Features of the real images, from which the search's target and the copy detector are computed."""

import hashlib
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from stylegan3_icso.data.crop_dataset import CropDataset
from stylegan3_icso.features.extractor import FeatureExtractor
from stylegan3_icso.metrics.memorization import make_thumbnails
from stylegan3_icso.runs.progress import create_progress_bar
from stylegan3_icso.utils.device import copy_to_device

MAX_REAL_IMAGES = 20_000


@dataclass(frozen=True)
class RealFeatures:
    """The features of N crops of `dataset`."""

    dataset: CropDataset
    features: Tensor  # [N, D]; D is 0 without an extractor
    thumbnails: Tensor  # [N, 32, 32]
    names: list[str]  # of each crop's source file
    class_indices: list[int | None]  # into dataset.class_names
    digest: str  # of the pixels and classes; run records store it

    @classmethod
    def extract(
        cls,
        dataset: CropDataset,
        extractor: FeatureExtractor | None,
        device: torch.device,
        max_images: int = MAX_REAL_IMAGES,
    ) -> Self:
        """Read `dataset` once. Of more than `max_images` files, a fixed random sample is read."""
        features = []
        thumbnails = []
        names = []
        class_indices = []
        digest = hashlib.sha256()
        with create_progress_bar("real images", min(len(dataset.names), max_images), "files") as progress_bar:
            for crops in dataset.iterate_batches(max_images):
                images = copy_to_device(torch.from_numpy(crops.pixels), device)
                features.append(extractor(images) if extractor else torch.empty(len(images), 0))
                thumbnails.append(make_thumbnails(images))
                names += crops.names
                class_indices += crops.labels
                digest.update(crops.compute_digest().encode())
                progress_bar.update(len(set(crops.names)))
        return cls(dataset, torch.cat(features), torch.cat(thumbnails), names, class_indices, digest.hexdigest())
