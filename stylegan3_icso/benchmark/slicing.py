"""Covers a frame with tiles at several scales, and merges the tiles' detections (sliced inference)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stylegan3_icso.data.crops import CropWindow, crop_detections
from stylegan3_icso.data.detections import Detections, ImageSize
from stylegan3_icso.detection.box_ops import filter_predictions
from stylegan3_icso.detection.predictor import NMS_IOU

MIN_OVERLAP = 0.25  # of neighboring tiles, as a fraction of their size
MAX_TILE_FRACTION = 0.75  # of the frame's longer side; the whole frame replaces larger tiles
EDGE_MARGIN = 0.02  # a box this close to a tile's inner edge is truncated, as a fraction of the tile's size


class Tile(NamedTuple):
    """A rectangle in frame pixels, which is resampled to a square."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> ImageSize:
        return self.right - self.left, self.bottom - self.top


def choose_tiles(frame_size: ImageSize, tile_size: int) -> list[Tile]:
    """Return overlapping tiles of `tile_size` pixels, of twice that size and so on, and last the whole frame."""
    width, height = frame_size
    tiles = []
    while tile_size < MAX_TILE_FRACTION * max(frame_size):
        for top, bottom in _cover_interval(height, tile_size):
            tiles += [Tile(left, top, right, bottom) for left, right in _cover_interval(width, tile_size)]
        tile_size *= 2
    return [*tiles, Tile(0, 0, width, height)]


def _cover_interval(length: int, tile_size: int) -> list[tuple[int, int]]:
    tile_size = min(tile_size, length)
    count = math.ceil((length - tile_size) / (tile_size * (1 - MIN_OVERLAP))) + 1
    starts = np.linspace(0, length - tile_size, count).round().astype(int).tolist()
    return [(start, start + tile_size) for start in starts]


def crop_tile_detections(detections: Detections, tile: Tile, resolution: int) -> Detections:
    """Return the boxes that `tile` shows, in the pixels of its `resolution` x `resolution` image."""
    width, height = tile.size
    in_square = detections.translate(-tile.left, -tile.top).scale(1, width / height)
    return crop_detections(in_square, CropWindow(0, 0, width), resolution)[0]


def merge_tile_detections(
    tiles: Sequence[Tile], tile_detections: Sequence[Detections], resolution: int, frame_size: ImageSize
) -> Detections:
    """Return the frame's boxes. A truncated box is dropped, since another tile or a coarser scale shows it whole."""
    parts = []
    for tile, detections in zip(tiles, tile_detections, strict=True):
        is_inner_edge = np.array(tile) != (0, 0, *frame_size)
        edge_distances = np.abs(detections.xyxy / resolution - (0, 0, 1, 1))
        is_truncated = ((edge_distances < EDGE_MARGIN) & is_inner_edge).any(axis=1)
        width, height = tile.size
        in_frame_pixels = detections[~is_truncated].scale(width / resolution, height / resolution)
        parts.append(in_frame_pixels.translate(tile.left, tile.top))
    return filter_predictions(Detections.concatenate(parts), frame_size, 0, NMS_IOU)
