"""`train-labeler`: train a detector on the user's annotations, and write a copy of the network that contains it."""

import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stylegan3_icso.checkpoints.loading import DEMO_PATHS, get_labeled_path, read_checkpoint, resolve_checkpoint_path
from stylegan3_icso.checkpoints.native import write_native
from stylegan3_icso.commands.detector_inputs import create_detector_config, open_annotated_dataset
from stylegan3_icso.detection.calibration import MIN_LABELING_AP50
from stylegan3_icso.detection.labeler_training import add_trained_labeler
from stylegan3_icso.detection.outdated_labeler import archive_labeler, find_archive_path
from stylegan3_icso.options.labels import LabelerOptions
from stylegan3_icso.reports.label_pages import render_labeler_page
from stylegan3_icso.runs.progress import create_progress_bar, log_next_command
from stylegan3_icso.utils.atomic_io import ensure_path_absent, write_bytes
from stylegan3_icso.utils.errors import UserError

log = logging.getLogger(__name__)


def run_train_labeler(options: LabelerOptions) -> dict[str, Any]:
    """Write the network with its labeler and a report, and return the labeler's metadata."""
    is_local = options.network not in DEMO_PATHS and os.path.exists(options.network)
    source = resolve_checkpoint_path(Path(options.network), prefer_labeled=False) if is_local else Path("network")
    output_path = options.out or get_labeled_path(source)
    report_path = output_path.with_suffix(".html")
    if output_path.suffix.lower() != ".safetensors":
        raise UserError(f"{output_path}: --out must end in .safetensors")
    archive_path = find_archive_path(source) if is_local and not options.out else None
    if not archive_path:
        ensure_path_absent(output_path)
        ensure_path_absent(report_path)
    checkpoint = read_checkpoint(source if is_local else options.network)
    dataset = open_annotated_dataset(options, checkpoint)
    dataset.require_boxes("holdout")
    dataset.check_leakage("holdout", dataset.compute_hashes("train"), "its training images")
    config = create_detector_config(options, checkpoint, options.steps)

    with create_progress_bar("train-labeler", config.step_count, "steps") as bar:
        result = add_trained_labeler(checkpoint.metadata, dataset, config, options.seed, bar.update)

    if archive_path:
        archive_labeler(output_path, archive_path)
        log.info("Moved the earlier network and its labeler to %s.", archive_path)
    write_native(output_path, checkpoint)
    write_bytes(report_path, render_labeler_page(result))
    log.info("Wrote %s and its report, %s.", output_path, report_path)
    low_ap_classes = result.calibration.low_ap_classes
    labelable_names = [name for name in result.header.names if name not in low_ap_classes]
    if labelable_names:
        class_flags = [part for name in labelable_names for part in ("--label-classes", name)] if low_ap_classes else []
        real_flags = ["--real", options.data] if options.data else []
        log_next_command("gen-poles", "--network", output_path, *real_flags, "--labels", "yolo", *class_flags)
    return asdict(result.header) | {"file": str(output_path)}


def format_summary(result: dict[str, Any]) -> str:
    """Return the holdout scores, with one line for each class."""
    scores = f"mAP50 {result['map50']:.1f}%, mAP50-95 {result['map50_95']:.1f}%"
    lines = [f"On {result['held_out_crops']} holdout crops: {scores}"]
    for name in result["names"]:
        if name not in result["ap50"]:
            lines.append(f"  {name}: no holdout boxes, so it is not labeled")
        elif name in result["not_learnt"]:
            lines.append(
                f"  {name}: AP50 {result['ap50'][name]:.1f}%, below {MIN_LABELING_AP50}%, so it is not labeled"
            )
        else:
            lines.append(f"  {name}: AP50 {result['ap50'][name]:.1f}%")
    return "\n".join(lines)
