"""Store the built-in labeler in a checkpoint's metadata, and load it."""

from pathlib import Path

import numpy as np
import torch

from stylegan3_icso.checkpoints.checkpoint import check_tensors
from stylegan3_icso.checkpoints.loading import get_labeled_path, read_checkpoint, wrap_parse_errors
from stylegan3_icso.checkpoints.native import add_prefix, strip_prefix
from stylegan3_icso.data.detections import ClassMap
from stylegan3_icso.data.perceptual_hash import PerceptualHashes
from stylegan3_icso.detection.calibration import Calibration
from stylegan3_icso.detection.fcos import BACKBONE_NAME, FcosDetector, create_untrained_backbone
from stylegan3_icso.detection.frozen_fcos import FrozenFcosDetector
from stylegan3_icso.detection.mean_average_precision import DetectionScores
from stylegan3_icso.detection.multi_view import add_mirrored_views
from stylegan3_icso.detection.predictor import FcosPredictor, Predictor
from stylegan3_icso.features.backbone import MAX_INPUT_RESOLUTION, Backbone, BackboneConfig
from stylegan3_icso.networks.metadata import CheckpointMetadata, LabelerMetadata, get_training_image_hashes
from stylegan3_icso.utils.device import DTYPES
from stylegan3_icso.utils.errors import UserError

FORMAT_VERSION = 2
TENSOR_PREFIX = "labeler"


def store_labeler(
    metadata: CheckpointMetadata,
    predictor: FcosPredictor,
    calibration: Calibration,
    training_count: int,
    step_count: int,
) -> LabelerMetadata:
    """Add the labeler to `metadata`, replacing any earlier one, and return its header entry."""
    assert calibration.scores is not None
    names = list(predictor.classes.values())
    metadata.labeler = LabelerMetadata(
        version=FORMAT_VERSION,
        names=names,
        class_ids=list(predictor.classes),
        thresholds=[calibration.thresholds[name] for name in names],
        backbone=BACKBONE_NAME,
        input_resolution=predictor.detector.input_resolution,
        map50=calibration.scores.map50,
        map50_95=calibration.scores.map50_95,
        ap50=calibration.scores.ap50,
        not_learnt=calibration.low_ap_classes,
        held_out_crops=calibration.holdout_count,
        training_crops=training_count,
        steps=step_count,
        network_sha256=metadata.sha256,
    )
    other_tensors = {
        name: tensor for name, tensor in metadata.extra_tensors.items() if not name.startswith(f"{TENSOR_PREFIX}.")
    }
    metadata.extra_tensors = other_tensors | add_prefix(TENSOR_PREFIX, predictor.detector.state_dict())
    return metadata.labeler


class StoredLabeler:
    """The labeler that belongs to the network with `network_metadata`.

    A labeler is trained on real images only, so it is independent of the generator's weights. A run that was extended
    after `train-labeler` therefore uses the labeler of its earlier best network.

    Attributes:
        checkpoint_metadata: That of the file which contains the labeler.
    """

    def __init__(self, network_metadata: CheckpointMetadata) -> None:
        self._network_metadata = network_metadata
        self.checkpoint_metadata = network_metadata
        run_labeler_path = get_labeled_path(Path(network_metadata.source) / "best.safetensors")
        if network_metadata.labeler is None and run_labeler_path.is_file():
            self.checkpoint_metadata = read_checkpoint(run_labeler_path).metadata
        self.source = self.checkpoint_metadata.source
        header = self.checkpoint_metadata.labeler
        if header is None:
            raise UserError(
                f"{self.source}: has no labeler; run stylegan3-icso train-labeler, or pass --detector to generate"
            )
        if header.version > FORMAT_VERSION:
            raise UserError(f"{self.source}: has labeler format version {header.version}; upgrade stylegan3-icso")
        self.header = header
        with wrap_parse_errors(self.source):
            self.classes: ClassMap = dict(zip(header.class_ids or range(len(header.names)), header.names, strict=True))
            self.calibration = Calibration(
                dict(zip(header.names, map(float, header.thresholds), strict=True)),
                DetectionScores(header.map50, header.map50_95, dict(header.ap50)),
                header.held_out_crops,
            )

    def get_training_hashes(self) -> PerceptualHashes | None:
        """Return the hashes of the real images that the network or the labeler was trained on, if any are recorded."""
        recorded = map(get_training_image_hashes, (self._network_metadata, self.checkpoint_metadata))
        arrays = [hashes for hashes in recorded if hashes is not None]
        return np.unique(np.vstack(arrays), axis=0) if arrays else None

    def load_predictor(self, device: torch.device, precision: str, backbone_weights: Path | None = None) -> Predictor:
        """Build the detector. Only format version 1 needs pretrained weights, which `backbone_weights` can supply."""
        tensors = strip_prefix(TENSOR_PREFIX, self.checkpoint_metadata.extra_tensors)
        dtype = DTYPES[precision]
        detector: FcosDetector | FrozenFcosDetector
        with wrap_parse_errors(self.source), torch.random.fork_rng([]):
            if self.header.version == 1:
                detector = FrozenFcosDetector(len(self.classes), self._load_frozen_backbone(dtype, backbone_weights))
                tensors |= add_prefix("backbone", detector.backbone.state_dict())
            else:
                resolution = self.header.input_resolution
                if not 0 < resolution <= MAX_INPUT_RESOLUTION:
                    raise ValueError(f"labeler.input_resolution is {resolution}")
                detector = FcosDetector(len(self.classes), create_untrained_backbone(), resolution, dtype)
            check_tensors(detector.state_dict(), tensors, "labeler")
            detector.load_state_dict(tensors)
        return add_mirrored_views(FcosPredictor(detector, self.classes, device))

    def _load_frozen_backbone(self, dtype: torch.dtype, weights: Path | None) -> Backbone:
        weights_hash = self.header.guide
        backbone = Backbone(BackboneConfig.from_weights_hash(weights_hash), dtype, weights)
        if backbone.weights_hash != weights_hash:
            raise UserError(
                f"{self.source}: its labeler was trained on the backbone weights {weights_hash}, "
                f"not {backbone.weights_hash}; pass the same --guide-weights as to train-labeler"
            )
        return backbone
