"""Write the crops, split directories, manifest and contact sheet of a prepared directory."""

import itertools
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from stylegan3_icso.data.crop_dataset import CropDataset
from stylegan3_icso.data.crops import CropWindow, crop_detections
from stylegan3_icso.data.decode import Pixels
from stylegan3_icso.data.detections import Detections, ImageSize
from stylegan3_icso.data.draw import draw_detection_grid
from stylegan3_icso.data.encode import encode_image, make_image_grid
from stylegan3_icso.data.formats.coco import build_coco_document
from stylegan3_icso.data.frame_dataset import Frame
from stylegan3_icso.data.perceptual_hash import THUMBNAIL_SIZE, compute_perceptual_hashes
from stylegan3_icso.data.prepared_directory import ANNOTATIONS_NAME, LABELS_NAME, MANIFEST_NAME
from stylegan3_icso.data.source_dataset import SourceImage
from stylegan3_icso.data.split import SplitAssignment
from stylegan3_icso.utils.atomic_io import write_atomically, write_bytes, write_json
from stylegan3_icso.utils.thread_pool import map_in_threads

CONTACT_SHEET_NAME = "contact-sheet.png"
CONTACT_SHEET_CROPS = 100
CONTACT_SHEET_CELL_SIZE = 128
FILES_PER_DIRECTORY = 1000
_HASH_CHUNK_SIZE = 1024


@dataclass(slots=True)
class StoredCrop:
    """A crop on disk."""

    file: str  # relative to the output directory
    window: CropWindow
    label: int | None
    detections: Detections | None  # in crop pixels


@dataclass(frozen=True, slots=True)
class StoredFrame:
    """A frame whose crops are on disk."""

    source: SourceImage
    index: int | None  # in the video
    size: ImageSize
    detections: Detections | None  # in frame pixels
    omitted_box_count: int  # of the boxes that are in no crop
    pixels: Pixels  # the thumbnail
    crops: list[StoredCrop]


class PreparedWriter:
    """Writes the crops of `dataset` into `directory`, which is a staging directory."""

    def __init__(self, directory: Path, dataset: CropDataset) -> None:
        self._directory = directory
        self._dataset = dataset
        self._file_numbers = itertools.count()

    def store_frame(self, frame: Frame) -> StoredFrame:
        """Write the crops of `frame` under temporary names, since the split is not yet known. Thread-safe."""
        resolution = self._dataset.config.resolution
        windows = self._dataset.load_frame(frame)
        images = frame.image.extract_crops([window.xyxy for window, _ in windows], resolution, use_simd=True)
        is_in_crop = np.zeros(len(frame.detections or ()), bool)
        crops = []
        for (window, label), pixels in zip(windows, images, strict=True):
            crop = StoredCrop(f"{next(self._file_numbers)}.png", window, label, None)
            (self._directory / crop.file).write_bytes(encode_image(pixels))
            if frame.detections is not None:
                crop.detections, is_kept = crop_detections(frame.detections, window, resolution)
                is_in_crop |= is_kept
            crops.append(crop)
        return StoredFrame(
            source=frame.source,
            index=frame.index,
            size=frame.image.size,
            detections=frame.detections,
            omitted_box_count=int((~is_in_crop).sum()),
            pixels=frame.image.make_thumbnail(THUMBNAIL_SIZE),
            crops=crops,
        )

    def delete_crops(self, frames: Sequence[StoredFrame]) -> None:
        """Delete the files of `frames`."""
        for frame in frames:
            for crop in frame.crops:
                (self._directory / crop.file).unlink()

    def write_split(self, split: str, frames: Sequence[StoredFrame]) -> None:
        """Move the crops of `frames` into NVIDIA's dataset layout, and write their classes and boxes."""
        directory = self._directory / split
        directory.mkdir()
        labels: list[tuple[str, int | None]] = []
        detections_by_file = {}
        for frame in frames:
            for crop in frame.crops:
                directory_index, file_index = divmod(len(labels), FILES_PER_DIRECTORY)
                if file_index == 0:
                    (directory / f"{directory_index:05d}").mkdir()
                name = f"{directory_index:05d}/img{len(labels):08d}.png"
                os.rename(f"{self._directory}/{crop.file}", f"{directory}/{name}")
                crop.file = f"{split}/{name}"
                labels.append((name, crop.label))
                if crop.detections is not None:
                    detections_by_file[name] = crop.detections
        class_names = self._dataset.class_names
        if labels:
            write_json(directory / LABELS_NAME, {"labels": labels if class_names else None, "class_names": class_names})
        if detections_by_file:
            resolution = self._dataset.config.resolution
            document = build_coco_document(detections_by_file, self._dataset.box_classes, (resolution, resolution))
            write_json(directory / ANNOTATIONS_NAME, document, indent=None)

    def write_manifest(
        self, frames: Sequence[StoredFrame], errors: dict[PurePosixPath, str], assignment: SplitAssignment
    ) -> dict[str, int]:
        """Write one record for every input file, images first. Return the number of files by status."""
        file_counts: dict[str, int] = defaultdict(int)
        with write_atomically(self._directory / MANIFEST_NAME) as path, path.open("w", encoding="utf-8") as manifest:
            for record in self._iterate_records(frames, errors, assignment):
                file_counts[record["fate"]] += 1
                manifest.write(json.dumps(record) + "\n")
        return dict(file_counts)

    def write_contact_sheet(self, frames: Sequence[StoredFrame]) -> None:
        """Write a grid of evenly spaced crops of `frames` with their boxes. It includes a crop of every box class."""
        crops = [crop for frame in frames for crop in frame.crops]
        index_by_class: dict[int, int] = {}
        for index, crop in enumerate(crops):
            if crop.detections:
                index_by_class |= dict.fromkeys(crop.detections.class_id.tolist(), index)
        indices = set(list(index_by_class.values())[:CONTACT_SHEET_CROPS])
        other_indices = [index for index in range(len(crops)) if index not in indices]
        sample_count = min(CONTACT_SHEET_CROPS - len(indices), len(other_indices))
        indices.update(other_indices[step * len(other_indices) // sample_count] for step in range(sample_count))
        selected = [crops[index] for index in sorted(indices)]
        if index_by_class:
            images = list(map_in_threads(self._read_crop, selected))
            grid = draw_detection_grid(images, [crop.detections for crop in selected], self._dataset.box_classes)
        else:
            grid = make_image_grid(list(map_in_threads(self._read_contact_sheet_cell, selected)))
        write_bytes(self._directory / CONTACT_SHEET_NAME, encode_image(grid))

    def _read_crop(self, crop: StoredCrop) -> Pixels:
        return np.asarray(Image.open(self._directory / crop.file))

    def _read_contact_sheet_cell(self, crop: StoredCrop) -> Pixels:
        image = Image.open(self._directory / crop.file)
        return np.asarray(image.reduce(math.ceil(image.width / CONTACT_SHEET_CELL_SIZE)))

    def _iterate_records(
        self, frames: Sequence[StoredFrame], errors: dict[PurePosixPath, str], assignment: SplitAssignment
    ) -> Iterator[dict[str, Any]]:
        frames_by_name = defaultdict(list)
        hashes_by_name = defaultdict(list)
        for start in range(0, len(frames), _HASH_CHUNK_SIZE):
            chunk = frames[start : start + _HASH_CHUNK_SIZE]
            for frame, value in zip(chunk, compute_perceptual_hashes([item.pixels for item in chunk]), strict=True):
                frames_by_name[frame.source.entry.name].append(frame)
                hashes_by_name[frame.source.entry.name].append(value.tobytes().hex())
        source = self._dataset.frames.source
        for image in source.images:
            name = image.entry.name
            record: dict[str, Any] = {"source": str(name), "fate": assignment.splits.get(name, "skipped")}
            if name in errors:
                record["reason"] = errors[name]
            if match := assignment.duplicates.get(name):
                record["fate"] = "duplicate"
                record["reason"] = f"near-duplicate of the {assignment.splits[match]} image {match}"
                record["duplicate_of"] = str(match)
            elif name in assignment.splits:
                record["group"] = assignment.groups.get(name)
                record["class"] = None if image.label is None else source.class_names[image.label]
                record["fingerprints"] = hashes_by_name[name]
                record["crops"] = [
                    self._encode_crop(crop, frame.index) for frame in frames_by_name[name] for crop in frame.crops
                ]
            yield record
        for file in source.other_files:
            yield {"source": str(file.name), "fate": file.status, "reason": file.reason}

    def _encode_crop(self, crop: StoredCrop, frame_index: int | None) -> dict[str, Any]:
        record: dict[str, Any] = {"file": crop.file, "window": crop.window.xyxy, "boxes": None}
        if crop.detections is not None:
            classes = self._dataset.box_classes
            record["boxes"] = [
                {"label": classes[class_id], "class_id": class_id, "box": xyxy}
                for class_id, xyxy in zip(crop.detections.class_id.tolist(), crop.detections.xyxy.tolist(), strict=True)
            ]
        if self._dataset.config.crop_classes and crop.label is not None:
            record["class"] = self._dataset.class_names[crop.label]
        if frame_index is not None:
            record["frame"] = frame_index
        return record
