"""The real side of the benchmark: training tiles in memory, and evaluation frames that are read for each trial."""

import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from stylegan3_icso.benchmark.slicing import Tile, choose_tiles, crop_tile_detections, merge_tile_detections
from stylegan3_icso.data.crop_dataset import CropDataset, convert_channels
from stylegan3_icso.data.detections import ClassMap, Detections, ImageSize
from stylegan3_icso.data.frame_dataset import Frame
from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.detection.calibration import remap_class_ids
from stylegan3_icso.detection.mean_average_precision import DetectionScores, compute_average_precision
from stylegan3_icso.detection.predictor import Predictor
from stylegan3_icso.utils.seeding import derive_seed

MAX_OBJECT_TILES = 12  # per training frame
MAX_BACKGROUND_TILES = 2
Result = TypeVar("Result")


class _SlicedFrame(NamedTuple):
    size: ImageSize
    ground_truth: Detections
    tiles: list[Tile]
    images: Tensor  # uint8 [len(tiles), C, resolution, resolution]


class RealFrames:
    """The annotated frames of `train` and `evaluation`, with the boxes of `classes` only.

    Attributes:
        tile_size: Of the finest tiles, in frame pixels: the median window of the network's training crops.
    """

    def __init__(self, train: CropDataset, evaluation: CropDataset, classes: ClassMap) -> None:
        self._train = train
        self._evaluation = evaluation
        self._resolution = train.config.resolution
        self.classes = classes
        frame_windows = self._map_annotated_frames(train, train.choose_windows)
        window_sizes = [window.size for windows in frame_windows for window, _ in windows]
        self.tile_size = statistics.median_low(window_sizes or [train.config.min_window_size])

    def read_training_tiles(self) -> DetectionBatch:
        """Return a fixed sample of each training frame's tiles, which are those that `score_predictor` uses."""
        return DetectionBatch.concatenate(list(self._map_annotated_frames(self._train, self._sample_training_tiles)))

    def read_evaluation_boxes(self) -> list[Detections]:
        """Return the ground truth of each evaluation frame. No pixels are decoded."""
        return list(self._map_annotated_frames(self._evaluation, self._get_ground_truth))

    def score_predictor(self, predictor: Predictor) -> DetectionScores:
        """Score the whole evaluation frames. Size ranges apply to a box's size in a finest tile."""
        predictions = []
        ground_truth = []
        for frame in self._map_annotated_frames(self._evaluation, self._slice_frame):
            tile_detections = predictor.detect(frame.images)
            predictions.append(merge_tile_detections(frame.tiles, tile_detections, self._resolution, frame.size))
            ground_truth.append(frame.ground_truth)
        return compute_average_precision(predictions, ground_truth, self.classes, self._resolution / self.tile_size)

    @staticmethod
    def _map_annotated_frames(dataset: CropDataset, function: Callable[[Frame], Result]) -> Iterator[Result]:
        results = dataset.map_frames(lambda frame: None if frame.detections is None else function(frame))
        return (result for result in results if result is not None)

    def _get_ground_truth(self, frame: Frame) -> Detections:
        assert frame.detections is not None
        return remap_class_ids(frame.detections, self._train.box_classes, self.classes)

    def _slice_frame(self, frame: Frame) -> _SlicedFrame:
        tiles = choose_tiles(frame.image.size, self.tile_size)
        return _SlicedFrame(frame.image.size, self._get_ground_truth(frame), tiles, self._extract_tiles(frame, tiles))

    def _sample_training_tiles(self, frame: Frame) -> DetectionBatch:
        tiles = choose_tiles(frame.image.size, self.tile_size)
        ground_truth = self._get_ground_truth(frame)
        boxes = [crop_tile_detections(ground_truth, tile, self._resolution) for tile in tiles]
        rng = np.random.default_rng(derive_seed("training tiles", str(frame.source.entry.name), frame.index or 0))
        order = rng.permutation(len(tiles)).tolist()
        # Tiles with more classes come first, so that the limit keeps those that show a rare class.
        order.sort(key=lambda index: -len(set(boxes[index].class_id.tolist())))
        indices = [index for index in order if len(boxes[index])][:MAX_OBJECT_TILES]
        indices += [index for index in order if not len(boxes[index])][:MAX_BACKGROUND_TILES]
        images = self._extract_tiles(frame, [tiles[index] for index in indices])
        return DetectionBatch(images, [boxes[index] for index in indices])

    def _extract_tiles(self, frame: Frame, tiles: list[Tile]) -> Tensor:
        frame.image.load(max_reduction=min(min(tile.size) for tile in tiles) / self._resolution)
        crops = frame.image.extract_crops([*tiles], self._resolution)
        pixels = np.stack([convert_channels(crop, self._train.channels) for crop in crops])
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)
