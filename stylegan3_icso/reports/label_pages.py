"""Images with their boxes, the report of `train-labeler`, and the label section of a dataset's report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from stylegan3_icso.data.decode import Pixels
from stylegan3_icso.data.detections import ClassMap
from stylegan3_icso.data.draw import draw_detection_grid
from stylegan3_icso.detection.manifest import ManifestRecord, parse_manifest_boxes
from stylegan3_icso.reports.page import Figure, Section, Summary, format_number, make_properties_section, render_page
from stylegan3_icso.reports.plots import Bar, BarPanel, make_bar_chart

if TYPE_CHECKING:  # these import torchvision, which unlabeled datasets do not need
    from stylegan3_icso.detection.batch import DetectionBatch
    from stylegan3_icso.detection.calibration import Calibration
    from stylegan3_icso.detection.labeler_training import LabelerTrainingResult
    from stylegan3_icso.detection.summary import LabelSummary

METRIC_DEFINITIONS = {
    "AP50": "Average precision of one class, from 0 to 100%. A box is correct at an IoU of 0.5 with the true box.",
    "mAP50": "Mean over the classes of the average precision, from 0 to 100%, with boxes matched at an IoU of 0.5.",
    "mAP50-95": "mAP averaged over IoU thresholds from 0.5 to 0.95, which also measures how tight the boxes are.",
}
MAX_PREVIEW_IMAGES = 25


def make_labels_section(
    summary: "LabelSummary", images: Sequence[Pixels], records: Sequence[ManifestRecord]
) -> Section:
    """Return the label section of a dataset's report, previewing uint8 `images` [H, W, C] with their `records`."""
    calibration = summary.calibration
    text = [
        f"The boxes are model-labeled. {_format_holdout_scores(calibration)}",
        f"{summary.replaced_count} images were replaced because they failed a label check.",
        *summary.format_warnings(),
    ]
    if summary.real_counts:
        counts = summary.real_counts
        text.append(f"real/ has {counts['train']} training and {counts.get('val', 0)} validation tiles.")
    ap50 = calibration.scores.ap50 if calibration.scores else {}
    rows = [
        [name, class_id, summary.quotas.get(name), summary.image_counts[name], format_number(ap50.get(name), "%")]
        for class_id, name in summary.classes.items()
    ]
    indices = np.linspace(0, len(images) - 1, min(len(images), MAX_PREVIEW_IMAGES)).astype(int)
    detections = [parse_manifest_boxes(records[index], summary.classes) for index in indices]
    grid = draw_detection_grid([images[index] for index in indices], detections, summary.classes)
    return Section(
        "Labels",
        text,
        [["Class", "Id", "Quota", "Images", "Labeler's AP50"], *rows],
        [Figure.from_array(grid, full_width=True)],
        {"AP50": METRIC_DEFINITIONS["AP50"]},
    )


def render_labeler_page(result: "LabelerTrainingResult") -> bytes:
    """Return the report of `train-labeler`."""
    header = result.header
    if header.not_learnt:
        outcome = f"It does not detect {', '.join(header.not_learnt)} well enough to label synthetic images with them."
    else:
        outcome = "It can label all classes."
    bars = [Bar(name, ap50, is_reference=name in header.not_learnt) for name, ap50 in header.ap50.items()]
    chart = make_bar_chart([BarPanel("Holdout AP50 (higher is better)", bars, "%")], "Gray classes are not labeled.")
    rows = [
        [
            name,
            class_id,
            format_number(header.ap50.get(name), "%"),
            result.calibration.thresholds[name],
            "no" if name in header.not_learnt else "yes",
        ]
        for class_id, name in result.classes.items()
    ]
    figures = [
        _make_preview_figure(result.ground_truth_preview, result.classes, "Your boxes"),
        _make_preview_figure(result.prediction_preview, result.classes, "The labeler's boxes"),
    ]
    properties = {"Training crops": header.training_crops, "Steps": header.steps, "Backbone": header.backbone}
    table: list[Sequence[object]] = [["Class", "Id", "AP50", "Confidence threshold", "Labeled"], *rows]
    return render_page(
        "Labeler",
        [
            Section("Scores", table=table, definitions=METRIC_DEFINITIONS),
            Section("Holdout images", figures=figures),
            make_properties_section("Run", properties),
        ],
        Summary(f"{_format_holdout_scores(result.calibration)} {outcome}", chart),
    )


def _make_preview_figure(batch: "DetectionBatch", classes: ClassMap, title: str) -> Figure:
    grid = draw_detection_grid(list(batch.images.permute(0, 2, 3, 1).numpy()), batch.detections, classes)
    return Figure.from_array(grid, title, full_width=True)


def _format_holdout_scores(calibration: "Calibration") -> str:
    if calibration.scores is None:
        return ""
    return (
        f"On {calibration.holdout_count} real holdout crops, the labeler scores {calibration.scores.map50:.1f}% mAP50 "
        f"and {calibration.scores.map50_95:.1f}% mAP50-95."
    )
