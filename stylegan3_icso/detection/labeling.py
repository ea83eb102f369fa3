"""Everything that `generate --labels` needs: the labeler, the target class of each image, and the export."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor

from stylegan3_icso.data.detections import ClassMap
from stylegan3_icso.detection.annotated_dataset import AnnotatedDataset, find_run_data
from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.detection.calibration import Calibration, calibrate_predictor, remap_class_ids
from stylegan3_icso.detection.class_selection import is_labelable, select_export_classes
from stylegan3_icso.detection.external_predictor import CallablePredictor, ExternalPredictor
from stylegan3_icso.detection.label_export import LabelWriter
from stylegan3_icso.detection.manifest import ManifestRecord, encode_manifest_boxes, parse_manifest_boxes
from stylegan3_icso.detection.onnx_predictor import OnnxPredictor
from stylegan3_icso.detection.predictor import Predictor
from stylegan3_icso.detection.pseudo_labeler import Labeler
from stylegan3_icso.detection.quotas import ANY_CLASS, resolve_quotas
from stylegan3_icso.detection.stored_labeler import StoredLabeler
from stylegan3_icso.detection.summary import LabelSummary
from stylegan3_icso.networks.metadata import get_training_image_hashes
from stylegan3_icso.networks.network import Network

UNCALIBRATED_THRESHOLD = 0.25  # Ultralytics' default
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LabelingConfig:
    """The label options of `generate`. `class_names` is --label-classes, and `format` is "yolo", "coco" or "voc"."""

    format: str
    quotas: Mapping[str, int] = field(default_factory=dict)
    balance: bool = False
    class_names: tuple[str, ...] = ()
    min_confidence: float | None = None
    detector: Path | Callable[..., Any] | None = None
    include_real: bool = True
    backbone_weights: Path | None = None


@dataclass(frozen=True, kw_only=True)
class LabelingJob:
    """Labels the images of one dataset.

    Attributes:
        classes: The exported classes, with the user's ids.
        quotas: The required number of images, by class name.
        class_targets: For each class of a --crop-classes network, the target class that its images must have a box
            of. It is `ANY_CLASS` if that class is not labeled. Empty for any other network.
        real_splits: The real tiles to export, under "train" and "val".
        resume_key: Identifies a detector that is not in the network's own file; otherwise None.
    """

    label_format: str
    labeler: Labeler
    calibration: Calibration
    classes: ClassMap
    quotas: dict[str, int]
    class_targets: list[int]
    real_splits: dict[str, DetectionBatch]
    include_real: bool
    resolution: int
    channel_count: int
    resume_key: dict[str, str] | None

    def label_images(
        self,
        network: Network,
        w: Tensor,
        images: Tensor,
        rng: torch.Generator,
        progress_callback: Callable[[int], object],
    ) -> list[ManifestRecord | None]:
        """Return the manifest fields of uint8 `images` [N, C, H, W], synthesized from `w`. None rejects an image."""
        return [
            None if detections is None else encode_manifest_boxes(detections, self.labeler.predictor.classes)
            for detections in self.labeler.detect_consistent_boxes(network, w, images, rng, progress_callback)
        ]

    def has_required_boxes(self, fields: ManifestRecord, class_index: int, target_class_index: int) -> bool:
        """Return whether the manifest `fields` have boxes of the image's target class and of its class's target.

        An image that was generated to show a defect, but has no box of it, would teach a detector to miss it.
        """
        targets = {target_class_index, self.class_targets[class_index] if self.class_targets else ANY_CLASS}
        required_names = {self.labeler.names[target] for target in targets - {ANY_CLASS}}
        return required_names <= {box["label"] for box in fields["boxes"]}

    def has_label_files(self, directory: Path, image_files: Iterable[str]) -> bool:
        """Return whether all files that `export` writes for `image_files`, which must not be empty, exist."""
        files = list(image_files)
        return self._create_writer(directory, files[0]).is_complete(files)

    def _create_writer(self, directory: Path, image_file: str) -> LabelWriter:
        size = (self.resolution, self.resolution)
        image_format = PurePosixPath(image_file).suffix.removeprefix(".")
        return LabelWriter(
            directory, self.label_format, self.classes, self.real_splits, size, self.channel_count, image_format
        )

    def export(
        self, directory: Path, records: Iterable[ManifestRecord], replaced_count: int, existing_count: int = 0
    ) -> LabelSummary:
        """Write the label files for the manifest `records`, and the real tiles.

        The existing labels of the first `existing_count` images are kept. `replaced_count` is for the summary.
        """
        labeled_classes = {class_id: name for class_id, name in self.classes.items() if name in self.labeler.names}
        synthetic = {record["file"]: parse_manifest_boxes(record, labeled_classes) for record in records}
        self._create_writer(directory, next(iter(synthetic))).write(synthetic, existing_count)

        image_counts: Counter[int] = Counter()
        for detections in synthetic.values():
            image_counts.update(set(detections.class_id.tolist()))
        summary = LabelSummary(
            classes=labeled_classes,
            quotas=self.quotas,
            image_counts={name: image_counts[class_id] for class_id, name in labeled_classes.items()},
            replaced_count=replaced_count,
            real_counts={split: len(batch) for split, batch in self.real_splits.items()},
            include_real=self.include_real,
            calibration=self.calibration,
        )
        for warning in summary.format_warnings():
            log.warning("%s", warning)
        return summary


@dataclass(frozen=True)
class _LoadedDetector:
    source: str
    predictor: Predictor
    calibration: Calibration
    default_classes: ClassMap  # exported if there is no real data
    weights_hash: str | None  # None if the network's own hash covers the detector


def create_labeling_job(
    config: LabelingConfig,
    network: Network,
    image_count: int,
    real: Path | None = None,
) -> LabelingJob:
    """Load the detector and the real data, and raise `UserError` if the dataset would have wrong labels.

    `real` defaults to the data of the training run that `network` was loaded from.
    """
    stored = StoredLabeler(network.metadata) if config.detector is None else None
    dataset = _open_real_data(config, network, real)
    if stored:
        detector = _load_stored_detector(stored, config, network)
    else:
        detector = _load_external_detector(config, network, dataset)

    real_splits = _select_real_splits(dataset, network, stored) if dataset else {}
    real_names = None
    if dataset:
        real_names = {dataset.classes[class_id] for batch in real_splits.values() for class_id in batch.class_ids}
    classes = select_export_classes(
        detector.source,
        dataset.classes if dataset else detector.default_classes,
        detector.calibration,
        config.class_names,
        [name for name, count in config.quotas.items() if count],
        real_names,
    )
    if dataset:
        real_splits = {split: _keep_classes(batch, dataset.classes, classes) for split, batch in real_splits.items()}

    calibration = detector.calibration
    thresholds = {name: calibration.thresholds[name] for name in classes.values() if is_labelable(name, calibration)}
    labeler = Labeler(detector.predictor, thresholds, config.min_confidence or 0.0)
    quotas = resolve_quotas(labeler.names, config.quotas, config.balance, image_count)
    return LabelingJob(
        label_format=config.format,
        labeler=labeler,
        calibration=calibration,
        classes=classes,
        quotas=quotas,
        class_targets=_find_class_targets(network, labeler.names),
        real_splits=real_splits,
        include_real=config.include_real,
        resolution=network.resolution,
        channel_count=network.channels,
        resume_key={"detector_hash": detector.weights_hash} if detector.weights_hash else None,
    )


def _find_class_targets(network: Network, labeled_names: list[str]) -> list[int]:
    metadata = network.metadata
    if not (metadata.crop_config and metadata.crop_config.crop_classes):
        return []
    return [labeled_names.index(name) if name in labeled_names else ANY_CLASS for name in metadata.class_names or []]


def _open_real_data(config: LabelingConfig, network: Network, real: Path | None) -> AnnotatedDataset | None:
    path = real or find_run_data(network.metadata.source)
    if not (config.include_real and path):
        return None
    dataset = AnnotatedDataset(path, network.resolution, network.channels, network.metadata.crop_config)
    return dataset if dataset.has_boxes("train") else None


def _load_stored_detector(stored: StoredLabeler, config: LabelingConfig, network: Network) -> _LoadedDetector:
    precision = network.with_search_precision().precision
    predictor = stored.load_predictor(network.device, precision, config.backbone_weights)
    classes = stored.classes
    if stored.header.class_ids is None and config.format == "coco":
        classes = dict(enumerate(classes.values(), 1))  # COCO's convention, where the user's ids are unknown
    weights_hash = None if stored.checkpoint_metadata is network.metadata else stored.checkpoint_metadata.sha256
    return _LoadedDetector(stored.source, predictor, stored.calibration, classes, weights_hash)


def _load_external_detector(
    config: LabelingConfig, network: Network, dataset: AnnotatedDataset | None
) -> _LoadedDetector:
    assert config.detector is not None
    default_classes = dataset.classes if dataset else dict(enumerate(config.class_names))
    predictor: ExternalPredictor
    if callable(config.detector):
        predictor = CallablePredictor(config.detector, default_classes)
    else:
        predictor = OnnxPredictor(config.detector, default_classes, network.device)
    if dataset and dataset.has_boxes("holdout"):
        calibration = calibrate_predictor(predictor, dataset.classes, dataset.read("train"), dataset.read("holdout"))
    else:
        calibration = Calibration(dict.fromkeys(predictor.classes.values(), UNCALIBRATED_THRESHOLD))
    return _LoadedDetector(predictor.source, predictor, calibration, predictor.classes, predictor.weights_hash)


def _select_real_splits(
    dataset: AnnotatedDataset, network: Network, stored: StoredLabeler | None
) -> dict[str, DetectionBatch]:
    """Return the training tiles, and the holdout tiles that neither the network nor its labeler was trained on."""
    splits = {"train": dataset.read("train")}
    training_hashes = stored.get_training_hashes() if stored else get_training_image_hashes(network.metadata)
    validation = dataset.read("holdout", excluded_hashes=training_hashes)
    if omitted_count := len(dataset.read("holdout")) - len(validation):
        log.warning(
            "%s: %d holdout tiles are omitted from the validation split, because %s was trained on their images.",
            dataset.path,
            omitted_count,
            network.metadata.source,
        )
    if len(validation):
        splits["val"] = validation
    return splits


def _keep_classes(batch: DetectionBatch, source: ClassMap, target: ClassMap) -> DetectionBatch:
    return DetectionBatch(batch.images, [remap_class_ids(boxes, source, target) for boxes in batch.detections])
