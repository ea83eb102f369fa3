"""The labeled synthetic datasets of the experiment."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from stylegan3_icso.data.detections import ClassMap
from stylegan3_icso.data.prepared_directory import MANIFEST_NAME
from stylegan3_icso.data.source_dataset import Split
from stylegan3_icso.data.sources import RUN_MARKER
from stylegan3_icso.data.split import SplitConfig
from stylegan3_icso.detection.annotated_dataset import AnnotatedDataset
from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.detection.calibration import remap_class_ids
from stylegan3_icso.detection.manifest import parse_manifest_boxes
from stylegan3_icso.generation.config import DatasetConfig
from stylegan3_icso.generation.dataset import generate_dataset
from stylegan3_icso.networks.network import Network
from stylegan3_icso.runs.run_directory import RunDirectory
from stylegan3_icso.utils.atomic_io import wrap_os_errors
from stylegan3_icso.utils.errors import UserError

OPTIMIZERS = ("gaussian", "icso")


@dataclass(frozen=True)
class SyntheticDataset:
    """A labeled dataset to generate in `run`."""

    config: DatasetConfig
    run: RunDirectory

    def generate(self, network: Network, classes: ClassMap) -> DetectionBatch:
        """Write or resume the dataset, and return its images. The search sees only the real training split."""
        generate_dataset(network, replace(self.config, hold_out_real=True), self.run)
        return _read_labeled_dataset(self.run.path, classes)


def read_existing_dataset(path: Path, real: AnnotatedDataset, split: Split, classes: ClassMap) -> DetectionBatch:
    """Return the images of --images at the resolution of `real`, with the ids of `classes`.

    A dataset from `generate` gives its synthetic images. Any other gives its training crops, which must not match
    `split` of `real`.
    """
    channel_count, resolution, _ = real.image_shape
    if (path / RUN_MARKER).is_file() and (path / MANIFEST_NAME).is_file():
        batch = _read_labeled_dataset(path, classes)
        if batch.images.shape[1:] != real.image_shape:
            raise UserError(f"{path}: expected {resolution} px images with {channel_count} channels")
    else:
        dataset = AnnotatedDataset(path, resolution, channel_count, real.crop_config, SplitConfig(holdout_fraction=0))
        real.check_leakage(split, dataset.compute_hashes("train"), f"the images of {path}")
        crops = dataset.read("train")
        detections = [remap_class_ids(boxes, dataset.classes, classes) for boxes in crops.detections]
        batch = DetectionBatch(crops.images, detections)
    if not batch.class_ids:
        raise UserError(f"{path}: has no box of {', '.join(classes.values())}")
    return batch


def _read_labeled_dataset(directory: Path, classes: ClassMap) -> DetectionBatch:
    """Read the synthetic images of a generated dataset, and their boxes with the ids of `classes`."""
    with wrap_os_errors(directory, "read"):
        records = [json.loads(line) for line in (directory / MANIFEST_NAME).read_bytes().splitlines()]
        if not all("boxes" in record for record in records):
            raise UserError(f"{directory}: has no boxes; generate it with --labels")
        pixels = np.stack([np.atleast_3d(np.asarray(Image.open(directory / record["file"]))) for record in records])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()
    return DetectionBatch(images, [parse_manifest_boxes(record, classes) for record in records])
