"""Count the images and boxes of each class, and find crop settings that enlarge classes of a few pixels."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stylegan3_icso.data.crops import CropConfig, choose_windows, crop_detections
from stylegan3_icso.data.detections import ClassMap, Detections
from stylegan3_icso.data.prepared_writer import StoredFrame

MIN_BOX_SIZE = 10  # in crop pixels, as the geometric mean of a class's median width and height
TARGET_BOX_SIZE = 16
_MIN_TILE_SIZE = 8
_MAX_SIMULATED_FRAMES = 32

FramesBySplit = Mapping[str, Sequence[StoredFrame]]


@dataclass(frozen=True)
class BoxClassStatistics:
    """One box class. The counts are by split and refer to the source images."""

    class_id: int
    name: str
    images: dict[str, int]
    boxes: dict[str, int]
    median_size: list[float] | None  # width and height in crop pixels; None if no crop shows the class
    suggested_flags: str | None = None  # that enlarge the class, if it is smaller than MIN_BOX_SIZE
    suggested_median_size: list[float] | None = None  # with those flags, estimated from a sample


def count_image_classes(frames_by_split: FramesBySplit, class_names: Sequence[str]) -> dict[str, dict[str, int]]:
    """Return the number of frames with a crop of each class, by class name and split."""
    counts = {
        split: Counter(label for frame in frames for label in {crop.label for crop in frame.crops})
        for split, frames in frames_by_split.items()
    }
    return {name: {split: counts[split][label] for split in counts} for label, name in enumerate(class_names)}


def compute_box_statistics(
    frames_by_split: FramesBySplit, classes: ClassMap, config: CropConfig
) -> list[BoxClassStatistics]:
    """Return the statistics of each of `classes`, for frames that were cropped with `config`."""
    image_counts: Counter[tuple[int, str]] = Counter()
    box_counts: Counter[tuple[int, str]] = Counter()
    frames_by_class = defaultdict(list)
    for split, frames in frames_by_split.items():
        for frame in frames:
            class_ids = frame.detections.class_id.tolist() if frame.detections else []
            for class_id, box_count in Counter(class_ids).items():
                image_counts[class_id, split] += 1
                box_counts[class_id, split] += box_count
                frames_by_class[class_id].append(frame)
    all_crops = (crop for frames in frames_by_split.values() for frame in frames for crop in frame.crops)
    crop_boxes = Detections.concatenate([crop.detections for crop in all_crops if crop.detections])

    results = []
    for class_id, name in classes.items():
        statistics = BoxClassStatistics(
            class_id=class_id,
            name=name,
            images={split: image_counts[class_id, split] for split in frames_by_split},
            boxes={split: box_counts[class_id, split] for split in frames_by_split},
            median_size=_compute_median_size(crop_boxes, class_id),
        )
        is_small = _to_scalar_size(statistics.median_size) < MIN_BOX_SIZE
        if is_small and frames_by_class[class_id] and not config.crop_classes:
            statistics = _add_suggestion(statistics, frames_by_class[class_id], config)
        results.append(statistics)
    return results


def _compute_median_size(detections: Detections, class_id: int) -> list[float] | None:
    sizes = detections[detections.class_id == class_id].sizes
    return np.median(sizes, axis=0).round(1).tolist() if len(sizes) else None


def _to_scalar_size(size: list[float] | None) -> float:
    return math.sqrt(math.prod(size)) if size else 0.0


def _add_suggestion(
    statistics: BoxClassStatistics, frames: Sequence[StoredFrame], config: CropConfig
) -> BoxClassStatistics:
    """Simulate candidate settings on a sample of `frames`, and add the first that reaches MIN_BOX_SIZE."""
    sample = frames[:: math.ceil(len(frames) / _MAX_SIMULATED_FRAMES)]
    source_boxes = Detections.concatenate([frame.detections for frame in sample if frame.detections])
    source_size = _to_scalar_size(_compute_median_size(source_boxes, statistics.class_id))
    target_tile_size = max(math.floor(source_size * config.resolution / TARGET_BOX_SIZE), _MIN_TILE_SIZE)
    candidates = [
        replace(config, mode="objects", tile_size=min(config.min_window_size, config.resolution)),
        replace(config, mode="objects", tile_size=target_tile_size),
        replace(config, mode="tile", tile_size=target_tile_size),
    ]
    for candidate in candidates:
        median_size = _simulate_median_size(sample, statistics.class_id, candidate)
        if _to_scalar_size(median_size) >= MIN_BOX_SIZE:
            flags = f"--crop {candidate.mode}"
            if candidate.tile_size != config.min_window_size:
                flags += f" --tile-size {candidate.tile_size}"
            return replace(statistics, suggested_flags=flags, suggested_median_size=median_size)
    return replace(statistics, suggested_flags=f"--resolution {2 * config.resolution}")


def _simulate_median_size(frames: Sequence[StoredFrame], class_id: int, config: CropConfig) -> list[float] | None:
    parts = []
    for frame in frames:
        if not frame.detections:
            continue
        boxes = frame.detections[frame.detections.class_id == class_id]
        if config.mode == "tile":  # tiles share one scale, and there can be too many to enumerate
            tile_size = min(config.min_window_size, *frame.size)
            parts.append(boxes.scale(config.resolution / tile_size))
        else:
            windows = choose_windows(frame.size, frame.detections, config)
            parts += [crop_detections(boxes, window, config.resolution)[0] for window in windows]
    return _compute_median_size(Detections.concatenate(parts), class_id)
