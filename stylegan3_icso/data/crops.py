"""Choose square crop windows in an image, and transform its boxes into them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stylegan3_icso.data.detections import Detections, ImageSize

CONTEXT_RATIO = 1.25  # size of an object's window over the object's longer side
CLASS_CONTEXT_RATIO = 3  # the same for --crop-classes: a defect is recognizable only on the part that has it
MAX_OBJECT_CROPS = 32  # per image
MAX_WINDOW_IOU = 0.6  # an object window that overlaps an earlier one this much is redundant
OBJECT_OVERHANG = 0.25  # fraction of the window size by which an object may exceed its windows
# A box that a window truncates is kept if it meets one of these three minimums.
MIN_VISIBLE_FRACTION = 0.25  # of the box's area
MIN_FILLED_FRACTION = 0.05  # of the window's area
MIN_CROSSING_FRACTION = 0.5  # of the window's size along the box, and of the box's thickness; keeps wires and poles


@dataclass(frozen=True)
class CropConfig:
    """How source images become crops. Every field is a JSON value, so that checkpoints can store it."""

    resolution: int
    mode: str = "auto"  # "auto", "center", "tile" or "objects"
    tile_size: int | None = None  # in source pixels; None means `resolution`
    frame_seconds: float = 1.0
    use_annotations: bool = True
    annotation_path: str | None = None  # relative to the dataset; None means that annotations are discovered
    allow_missing_images: bool = False  # whether annotations without an image are a warning, not an error
    crop_classes: tuple[str, ...] = ()  # names of box classes; if given, they replace `mode` and label the crops

    def __post_init__(self) -> None:
        object.__setattr__(self, "crop_classes", tuple(self.crop_classes))

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "CropConfig":
        """Invert `to_json`. Keys that a later version may add are ignored."""
        return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})

    def to_json(self) -> dict[str, Any]:
        """Return the fields by name."""
        return asdict(self)

    @property
    def min_window_size(self) -> int:
        """The size of a tile, and the minimum size of an object's window, in source pixels."""
        return self.tile_size or self.resolution

    def with_resolution(self, resolution: int) -> "CropConfig":
        """Return a config that resamples the same windows to `resolution`."""
        if resolution == self.resolution:
            return self
        return replace(self, resolution=resolution, tile_size=self.min_window_size)


class CropWindow(NamedTuple):
    """A square in the pixels of the upright source image."""

    left: int
    top: int
    size: int

    @property
    def xyxy(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.size, self.top + self.size


class LabeledWindow(NamedTuple):
    window: CropWindow
    label: int | None  # the class of the whole crop


def choose_class_windows(
    image_size: ImageSize, detections: Detections, class_ids: Sequence[int], min_size: int
) -> list[LabeledWindow]:
    """Return a window around each box of `class_ids`, labeled with the index of its class in `class_ids`."""
    labeled_windows = []
    for label, class_id in enumerate(class_ids):
        boxes = detections[detections.class_id == class_id]
        windows = _choose_object_windows(image_size, boxes, min_size, CLASS_CONTEXT_RATIO)
        labeled_windows += [LabeledWindow(window, label) for window in windows]
    return labeled_windows


def choose_windows(image_size: ImageSize, detections: Detections | None, config: CropConfig) -> list[CropWindow]:
    """Return the windows of one image. Only mode "objects" can give none."""
    width, height = image_size
    if config.mode == "tile":
        return _cover_region((0, 0, width, height), min(config.min_window_size, width, height), image_size)
    if detections and config.mode != "center":
        return _choose_object_windows(image_size, detections, config.min_window_size, CONTEXT_RATIO)
    if config.mode == "objects":
        return []
    return [_center_window(width / 2, height / 2, min(image_size), image_size)]


def _choose_object_windows(
    image_size: ImageSize, detections: Detections, min_size: int, context_ratio: float
) -> list[CropWindow]:
    windows: list[CropWindow] = []
    largest_first = np.argsort(-detections.areas, kind="stable")
    for left, top, right, bottom in detections.xyxy[largest_first].tolist():
        size_with_context = round(context_ratio * max(right - left, bottom - top))
        window_size = min(max(size_with_context, min_size), *image_size)
        for window in _cover_region((left, top, right, bottom), window_size, image_size, OBJECT_OVERHANG):
            if all(_compute_iou(window, other) < MAX_WINDOW_IOU for other in windows):
                windows.append(window)
        if len(windows) >= MAX_OBJECT_CROPS:
            break
    return windows[:MAX_OBJECT_CROPS]


def _center_window(center_x: float, center_y: float, size: int, image_size: ImageSize) -> CropWindow:
    """Return the window inside the image whose center is nearest to (`center_x`, `center_y`)."""
    width, height = image_size
    # The epsilon makes normalized and absolute coordinates of the same box round alike.
    left = math.floor(center_x - size / 2 + 1e-6)
    top = math.floor(center_y - size / 2 + 1e-6)
    return CropWindow(min(max(left, 0), width - size), min(max(top, 0), height - size), size)


def _cover_region(xyxy: Sequence[float], size: int, image_size: ImageSize, overhang: float = 0.0) -> list[CropWindow]:
    """Return evenly spaced windows that cover `xyxy`, up to `overhang` times `size` along each axis."""
    left, top, right, bottom = xyxy
    return [
        _center_window(center_x, center_y, size, image_size)
        for center_y in _compute_centers(top, bottom, size, overhang)
        for center_x in _compute_centers(left, right, size, overhang)
    ]


def _compute_centers(low: float, high: float, size: int, overhang: float) -> list[float]:
    window_count = math.ceil((high - low) / size - overhang)
    if window_count <= 1:
        return [(low + high) / 2]
    return [low + size / 2 + (high - low - size) * index / (window_count - 1) for index in range(window_count)]


def _compute_iou(first: CropWindow, second: CropWindow) -> float:
    width = min(first.left + first.size, second.left + second.size) - max(first.left, second.left)
    height = min(first.top + first.size, second.top + second.size) - max(first.top, second.top)
    intersection = max(width, 0) * max(height, 0)
    return intersection / (first.size**2 + second.size**2 - intersection)


def crop_detections(
    detections: Detections, window: CropWindow, resolution: int
) -> tuple[Detections, NDArray[np.bool_]]:
    """Return the boxes that `window` shows, in crop pixels, and a mask [N] of which of `detections` they are."""
    visible = detections.translate(-window.left, -window.top).clip(window.size, window.size)
    scaled = visible.scale(resolution / window.size)
    rounded = replace(scaled, xyxy=scaled.xyxy.round(2))
    min_area = np.minimum(MIN_VISIBLE_FRACTION * detections.areas, MIN_FILLED_FRACTION * window.size**2)
    is_long = visible.sizes >= MIN_CROSSING_FRACTION * window.size
    is_thick = visible.sizes >= MIN_CROSSING_FRACTION * detections.sizes
    crosses_window = (is_long & is_thick[:, ::-1]).any(axis=1)
    is_kept = ((visible.areas >= min_area) | crosses_window) & (rounded.areas > 0)
    return rounded[is_kept], is_kept
