"""The crop dataset: square crops of a frame dataset, with their classes and boxes."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stylegan3_icso.data.crops import CropConfig, LabeledWindow, choose_class_windows, choose_windows, crop_detections
from stylegan3_icso.data.decode import DecodeError, Pixels
from stylegan3_icso.data.detections import Detections
from stylegan3_icso.data.frame_dataset import Frame, FrameDataset, FrameError, Result
from stylegan3_icso.data.perceptual_hash import THUMBNAIL_SIZE, PerceptualHashes, compute_perceptual_hashes
from stylegan3_icso.data.source_dataset import SourceImage
from stylegan3_icso.utils.errors import UserError

MAX_BYTES = 64 << 30  # of crops in memory
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
log = logging.getLogger(__name__)


@dataclass
class CropBatch:
    """N crops in memory."""

    pixels: NDArray[np.uint8]  # [N, C, H, W]
    names: list[str]  # of the files that the crops were read from
    labels: list[int | None]  # whole-image classes
    detections: list[Detections | None]  # in crop pixels; None if not annotated

    @classmethod
    def concatenate(cls, batches: Sequence["CropBatch"]) -> "CropBatch":
        """Join `batches` in order."""
        return cls(
            np.concatenate([batch.pixels for batch in batches]),
            [name for batch in batches for name in batch.names],
            [label for batch in batches for label in batch.labels],
            [detections for batch in batches for detections in batch.detections],
        )

    def __len__(self) -> int:
        return len(self.names)

    def select(self, indices: list[int]) -> "CropBatch":
        """Return the crops at `indices`."""
        return CropBatch(
            self.pixels[indices],
            [self.names[index] for index in indices],
            [self.labels[index] for index in indices],
            [self.detections[index] for index in indices],
        )

    def compute_digest(self) -> str:
        """Return the SHA-256 of the pixels and labels. Run records store it, so its definition is fixed."""
        digest = hashlib.sha256(np.ascontiguousarray(self.pixels).data)
        digest.update(repr(self.labels).encode())
        return digest.hexdigest()

    def compute_detections_digest(self) -> str:
        """Return the SHA-256 of the boxes and their class ids."""
        digest = hashlib.sha256()
        for detections in self.detections:
            values = None if detections is None else (detections.xyxy.round(2).tolist(), detections.class_id.tolist())
            digest.update(repr(values).encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class FrameThumbnail:
    """A whole frame at [THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3], for finding near-duplicates."""

    source: SourceImage
    pixels: Pixels


def convert_channels(pixels: Pixels, channels: int) -> Pixels:
    """Convert RGB `pixels` [H, W, 3] to [H, W, `channels`], where `channels` is 1 or 3."""
    if channels == 3:
        return pixels
    return (pixels @ _LUMA_WEIGHTS).round().astype(np.uint8)[..., None]


class CropDataset:
    """The crops of `frames` under `config`. Nothing is decoded until crops or thumbnails are requested."""

    def __init__(self, frames: FrameDataset, config: CropConfig, channels: int = 3) -> None:
        self.frames = frames
        self.config = config
        self.channels = channels
        self.root = frames.source.root
        self.class_names = list(config.crop_classes) or frames.source.class_names
        self.box_classes = frames.source.box_classes
        self._crop_class_ids = [self._find_box_class_id(name) for name in config.crop_classes]

    @property
    def names(self) -> list[str]:
        """The names of the image files and videos, relative to `root`."""
        return [str(image.entry.name) for image in self.frames.images]

    def select(self, names: Collection[str]) -> "CropDataset":
        """Return the subset of files with `names`."""
        selected = set(names)
        images = (image for image in self.frames.images if str(image.entry.name) in selected)
        return CropDataset(self.frames.select(images), self.config, self.channels)

    def load_frame(self, frame: Frame) -> list[LabeledWindow]:
        """Choose the windows of `frame`, and decode it at the lowest resolution that they and a thumbnail need."""
        labeled_windows = self.choose_windows(frame)
        min_window_size = min((window.size for window, _ in labeled_windows), default=min(frame.image.size))
        frame.image.load(max_reduction=min_window_size / max(self.config.resolution, 2 * THUMBNAIL_SIZE))
        return labeled_windows

    def map_frames(self, function: Callable[[Frame], Result]) -> Iterator[Result]:
        """Yield `function(frame)` for each frame. Unusable files are logged and skipped."""
        return self._skip_errors(self.frames.map_frames(function))

    def iterate_batches(self, max_images: int | None = None, batch_size: int = 256) -> Iterator[CropBatch]:
        """Yield the crops of all files, or of a fixed random sample of `max_images` files.

        A batch ends with the frame that fills it, so it can exceed `batch_size`. Unusable files are logged and skipped.
        """
        frames = self.frames
        if max_images and len(frames.images) > max_images:
            indices = np.random.default_rng(0).choice(len(frames.images), max_images, replace=False)
            frames = frames.select(frames.images[index] for index in sorted(indices))
        pending: list[CropBatch] = []
        pending_count = 0
        for batch in self._skip_errors(frames.map_frames(self._crop_frame)):
            pending.append(batch)
            pending_count += len(batch)
            if pending_count >= batch_size:
                yield CropBatch.concatenate(pending)
                pending = []
                pending_count = 0
        if pending_count:
            yield CropBatch.concatenate(pending)

    def read(self, max_images: int | None = None) -> CropBatch:
        """Return the crops of `iterate_batches` as one batch."""
        file_count = min(len(self.frames.images), max_images or len(self.frames.images))
        self._check_memory(file_count)
        resolution = self.config.resolution
        batches = [CropBatch(np.empty((0, self.channels, resolution, resolution), np.uint8), [], [], [])]
        crop_count = 0
        for batch in self.iterate_batches(max_images):
            batches.append(batch)
            crop_count += len(batch)
            self._check_memory(crop_count)
        return CropBatch.concatenate(batches)

    def make_thumbnails(self) -> list[FrameThumbnail]:
        """Return a thumbnail of each usable frame. They equal those from which `prepare` computes its split."""
        return list(self.map_frames(self._make_thumbnail))

    def compute_frame_hashes(self) -> tuple[list[str], PerceptualHashes]:
        """Return the file name and perceptual hash of each whole frame."""
        thumbnails = self.make_thumbnails()
        names = [str(thumbnail.source.entry.name) for thumbnail in thumbnails]
        return names, compute_perceptual_hashes([thumbnail.pixels for thumbnail in thumbnails])

    def _find_box_class_id(self, name: str) -> int:
        class_ids = {class_name: class_id for class_id, class_name in self.box_classes.items()}
        if name not in class_ids:
            available = f"its box classes are {', '.join(class_ids)}" if class_ids else "it has no annotations"
            raise UserError(f"{self.root}: has no box class {name!r} (--crop-classes); {available}")
        return class_ids[name]

    def choose_windows(self, frame: Frame) -> list[LabeledWindow]:
        """Return the windows of `frame`. No pixels are decoded."""
        config = self.config
        if config.crop_classes:
            # A frame without these classes stays in its split, so the split does not depend on the classes.
            if frame.detections is None:
                return []
            return choose_class_windows(
                frame.image.size, frame.detections, self._crop_class_ids, config.min_window_size
            )
        width, height = frame.image.size
        if self.frames.source.precropped and config.mode == "auto" and width == height:
            config = replace(config, mode="center")
        windows = choose_windows(frame.image.size, frame.detections, config)
        if not windows:
            raise DecodeError("has no annotated objects, which --crop objects requires")
        return [LabeledWindow(window, frame.source.label) for window in windows]

    def _make_thumbnail(self, frame: Frame) -> FrameThumbnail:
        self.load_frame(frame)
        return FrameThumbnail(frame.source, frame.image.make_thumbnail(THUMBNAIL_SIZE))

    def _crop_frame(self, frame: Frame) -> CropBatch:
        labeled_windows = self.load_frame(frame)
        windows = [window for window, _ in labeled_windows]
        resolution = self.config.resolution
        pixels = np.empty((len(windows), self.channels, resolution, resolution), np.uint8)
        for index, crop in enumerate(frame.image.extract_crops([window.xyxy for window in windows], resolution)):
            pixels[index] = convert_channels(crop, self.channels).transpose(2, 0, 1)
        detections = frame.detections
        return CropBatch(
            pixels,
            [str(frame.source.entry.name) for _ in windows],
            [label for _, label in labeled_windows],
            [None if detections is None else crop_detections(detections, window, resolution)[0] for window in windows],
        )

    def _skip_errors(self, results: Iterator[Result | FrameError]) -> Iterator[Result]:
        errors = []
        has_result = False
        for result in results:
            if isinstance(result, FrameError):
                errors.append(result)
            else:
                has_result = True
                yield result
        if errors and not has_result:
            raise self.frames.make_unusable_error(errors[0])
        if errors:
            first = errors[0]
            log.warning(
                "%s: skipped %d unusable images (%s: %s)",
                self.root,
                len(errors),
                first.source.entry.name,
                first.message,
            )

    def _check_memory(self, crop_count: int) -> None:
        if crop_count * self.channels * self.config.resolution**2 > MAX_BYTES:
            raise UserError(
                f"{self.root}: {crop_count:,} crops at {self.config.resolution} px exceed the memory limit of "
                f"{MAX_BYTES >> 30} GiB"
            )
