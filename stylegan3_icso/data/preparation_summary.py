"""What `prepare` found and wrote: the content of `prepared.json`, and its text form."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from stylegan3_icso.data.class_statistics import BoxClassStatistics
from stylegan3_icso.data.split import format_duplicates

MAX_LOGGED_ERRORS = 10
MAX_LOGGED_CLASSES = 50
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparationSummary:
    """The field names are the keys of `prepared.json`."""

    format_version: int
    options: dict[str, Any]
    formats: list[str]  # of the annotations
    split_source: str | None  # where the user's split was found
    has_user_holdout: bool  # whether the holdout is the user's validation split
    files: dict[str, int]  # by status in the manifest
    images: dict[str, int]  # by split; each sampled video frame is one image
    crops: dict[str, int]  # by split
    class_names: list[str]  # of whole images
    class_images: dict[str, dict[str, int]]  # by whole-image class and split
    box_labels: list[str]
    box_class_ids: list[int]  # the user's id for each of `box_labels`
    box_classes: list[BoxClassStatistics]
    unannotated_images: int
    upsampled_images: int  # whose shorter side is below the resolution
    omitted_boxes: int  # that are in no crop
    intensity_ranges: list[list[float]]  # the sample values that became black and white, for high bit depths
    duplicates: dict[str, str]  # for each file dropped from training, the holdout or test image that it matches
    holdout_duplicates: dict[str, str]  # for each validation image, the test image that it matches
    errors: dict[str, str]  # by file name

    def to_json(self) -> dict[str, Any]:
        """Return the content of `prepared.json`."""
        return asdict(self)


def log_summary(summary: PreparationSummary) -> None:
    """Log what was found at INFO level, and what needs the user's attention at WARNING level."""
    log.info("Annotations: %s", _describe_annotations(summary))
    log.info("Split: %s", _describe_split(summary))
    log.info("Files: %s", ", ".join(f"{count} {status}" for status, count in summary.files.items()))
    for low, high in summary.intensity_ranges:
        log.info("High bit depth: sample values from %g to %g are mapped to 0 to 255.", low, high)
    if summary.class_names:
        log.info("Classes: %s (--classes none ignores them).", ", ".join(summary.class_names[:MAX_LOGGED_CLASSES]))
    log.info("\n%s\n", _format_counts(summary))
    for warning in _list_warnings(summary):
        log.warning("%s", warning)


def _describe_annotations(summary: PreparationSummary) -> str:
    if not summary.options["annotations"]:
        return "not read (--no-annotations)"
    if not summary.formats:
        return "none found (--annotation-path names them)"
    formats = ", ".join(summary.formats)
    if summary.unannotated_images:
        return f"{formats}; images without an annotation (unknown, not background): {summary.unannotated_images}"
    return formats


def _describe_split(summary: PreparationSummary) -> str:
    if summary.has_user_holdout:
        return f"from {summary.split_source}; the validation images are the holdout, and --holdout is not used"
    options = summary.options
    sampling = f"--holdout {options['holdout']:g} --split-by {options['split_by']} --seed {options['seed']}"
    if summary.split_source:
        return f"test images from {summary.split_source}; the holdout is sampled from the others with {sampling}"
    return f"none found; the holdout is sampled with {sampling}"


def _format_size(size: list[float] | None) -> str:
    return f"{size[0]:.3g} x {size[1]:.3g} px" if size else "in no crop"


def _format_counts(summary: PreparationSummary) -> str:
    splits = list(summary.images)
    rows = [
        ["", *splits],
        ["images", *(str(summary.images[split]) for split in splits)],
        ["crops", *(str(summary.crops[split]) for split in splits)],
    ]
    for name, counts in list(summary.class_images.items())[:MAX_LOGGED_CLASSES]:
        rows.append([f"images of {name}", *(str(counts[split]) for split in splits)])
    if summary.box_classes:
        rows += [[""], ["boxes (images)", *splits, "median box in crops"]]
    for item in summary.box_classes[:MAX_LOGGED_CLASSES]:
        cells = [f"{item.boxes[split]} ({item.images[split]})" for split in splits]
        rows.append([f"{item.class_id} {item.name}", *cells, _format_size(item.median_size)])
    table = _format_table(rows)
    if max(len(summary.class_images), len(summary.box_classes)) > MAX_LOGGED_CLASSES:
        table += "\nThe remaining classes are in prepared.json."
    return table


def _format_table(rows: Sequence[Sequence[str]]) -> str:
    column_count = max(map(len, rows))
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(column_count)]
    lines = []
    for heading, *cells in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=False)]
        lines.append("  ".join([heading.ljust(widths[0]), *aligned]).rstrip())
    return "\n".join(lines)


def _list_warnings(summary: PreparationSummary) -> list[str]:
    warnings = [f"Skipped {name}: {message}" for name, message in list(summary.errors.items())[:MAX_LOGGED_ERRORS]]
    if len(summary.errors) > MAX_LOGGED_ERRORS:
        warnings.append(f"{len(summary.errors) - MAX_LOGGED_ERRORS} more skipped files are listed in manifest.jsonl.")
    if summary.duplicates:
        warnings.append(f"{format_duplicates(summary.duplicates)} manifest.jsonl lists them.")
    if summary.holdout_duplicates:
        name, match = next(iter(summary.holdout_duplicates.items()))
        warnings.append(
            f"{len(summary.holdout_duplicates)} validation images are near-duplicates of test images "
            f"(first: {name} matches {match}). They are kept; prepared.json lists them."
        )
    if summary.upsampled_images:
        resolution = summary.options["resolution"]
        warnings.append(f"Images upsampled to --resolution {resolution}: {summary.upsampled_images}.")
    if (summary.options["holdout"] or summary.has_user_holdout) and not summary.crops["holdout"]:
        cause = "no validation image is usable" if summary.has_user_holdout else "all images show one scene or video"
        warnings.append(f"The holdout is empty: {cause}.")
    if summary.omitted_boxes and not summary.options["crop_classes"]:
        flag = "--crop objects" if summary.options["crop"] == "center" else "--crop tile"
        warnings.append(f"Boxes in no crop: {summary.omitted_boxes}; {flag} covers more of each image.")
    for item in summary.box_classes[:MAX_LOGGED_CLASSES]:
        if item.suggested_flags:
            estimate = f" to about {_format_size(item.suggested_median_size)}" if item.suggested_median_size else ""
            warnings.append(
                f"The median box of class {item.name!r} is {_format_size(item.median_size)}; "
                f"{item.suggested_flags} enlarges it{estimate}."
            )
    return warnings
