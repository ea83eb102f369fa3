"""Train a labeler on a real dataset and add it to a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass

from stylegan3_icso.data.detections import ClassMap
from stylegan3_icso.detection.annotated_dataset import AnnotatedDataset
from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.detection.calibration import Calibration, calibrate_predictor
from stylegan3_icso.detection.mosaic import Mosaic
from stylegan3_icso.detection.multi_view import add_mirrored_views
from stylegan3_icso.detection.pseudo_labeler import Labeler
from stylegan3_icso.detection.stored_labeler import store_labeler
from stylegan3_icso.detection.trainer import DetectorConfig, train_detector
from stylegan3_icso.networks.metadata import CheckpointMetadata, LabelerMetadata, add_training_image_hashes
from stylegan3_icso.utils.seeding import create_rng, derive_seed

PREVIEW_IMAGE_COUNT = 36
MOSAIC_STEP_FRACTION = 0.88  # the last steps see only whole images, as the labeler will


@dataclass(frozen=True)
class LabelerTrainingResult:
    """The stored `header`, and the same holdout images with their ground-truth and predicted boxes."""

    header: LabelerMetadata
    classes: ClassMap
    calibration: Calibration
    ground_truth_preview: DetectionBatch
    prediction_preview: DetectionBatch


def add_trained_labeler(
    metadata: CheckpointMetadata,
    dataset: AnnotatedDataset,
    config: DetectorConfig,
    seed: int,
    progress_callback: Callable[[int], object],
) -> LabelerTrainingResult:
    """Train on the training split, score on the holdout split, and store the labeler in `metadata`."""
    train = dataset.read("train")
    holdout = dataset.read("holdout")
    rng = create_rng(seed, "detector batches")
    weights = train.compute_oversampling_weights()
    mosaic = Mosaic(train, derive_seed(seed, "mosaic"))

    def sample_batch(batch_size: int, progress: float) -> DetectionBatch:
        batch = train.sample(batch_size, rng, weights)
        return mosaic.augment_batch(batch) if progress < MOSAIC_STEP_FRACTION else batch

    trained = train_detector(config, dataset.classes, sample_batch, seed, progress_callback)
    predictor = add_mirrored_views(trained)
    calibration = calibrate_predictor(predictor, dataset.classes, train, holdout)
    header = store_labeler(metadata, trained, calibration, len(train), config.step_count)
    add_training_image_hashes(metadata, dataset.compute_hashes("train"))

    preview = holdout.subsample(PREVIEW_IMAGE_COUNT)
    predictions = Labeler(predictor, calibration.thresholds).detect(preview.images)
    return LabelerTrainingResult(
        header, dataset.classes, calibration, preview, DetectionBatch(preview.images, predictions)
    )
