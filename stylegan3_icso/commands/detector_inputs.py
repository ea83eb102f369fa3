"""The inputs that `train-labeler` and `utility` share."""

from stylegan3_icso.checkpoints.checkpoint import Checkpoint
from stylegan3_icso.detection.annotated_dataset import AnnotatedDataset, find_run_data
from stylegan3_icso.detection.trainer import DetectorConfig, get_default_step_count
from stylegan3_icso.options.labels import DetectorOptions
from stylegan3_icso.utils.device import choose_device, choose_search_precision
from stylegan3_icso.utils.errors import UserError


def open_annotated_dataset(options: DetectorOptions, checkpoint: Checkpoint) -> AnnotatedDataset:
    """Open --data, or the data of the network's run, at the network's resolution."""
    spec = checkpoint.require_stylegan3().spec
    path = options.data or find_run_data(options.network)
    if not path:
        raise UserError(f"--data is required: {checkpoint.metadata.source} is not part of a run whose data exists")
    return AnnotatedDataset(path, spec.resolution, spec.image_channels, checkpoint.metadata.crop_config)


def create_detector_config(options: DetectorOptions, checkpoint: Checkpoint, step_count: int | None) -> DetectorConfig:
    """Return the training configuration for images of the network's resolution. `step_count` None is the default."""
    device = choose_device(options.device)
    return DetectorConfig(
        resolution=checkpoint.require_stylegan3().spec.resolution,
        step_count=step_count or get_default_step_count(device),
        device=device,
        precision=choose_search_precision(options.precision, device),
        backbone_weights=options.guide_weights,
    )
