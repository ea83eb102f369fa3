"""Locate and read the output of `prepare`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from stylegan3_icso.data.detections import ClassMap, Detections
from stylegan3_icso.data.perceptual_hash import HASH_BYTES, PerceptualHashes
from stylegan3_icso.data.prepare_config import PrepareConfig
from stylegan3_icso.data.source_dataset import Annotation, AnnotationLayer, SourceDataset, SourceImage, Split
from stylegan3_icso.data.sources import IMAGE_SUFFIXES, PREPARED_MARKER, RUN_MARKER, list_files
from stylegan3_icso.data.split import SPLITS
from stylegan3_icso.migrations.prepared import migrate_category_ids, migrate_summary
from stylegan3_icso.utils.atomic_io import read_json, wrap_os_errors
from stylegan3_icso.utils.errors import UserError, summarize_error

FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.jsonl"
LABELS_NAME = "dataset.json"
ANNOTATIONS_NAME = "annotations.json"
_TRAINING_COMMANDS = ("finetune", "coegan")


def is_training_run(path: Path) -> bool:
    """Return whether `path` is the output directory of `finetune` or `coegan`."""
    if not (path / RUN_MARKER).is_file():
        return False
    try:
        record = read_json(path / RUN_MARKER)
    except UserError:  # other programs also write a run.json
        return False
    return isinstance(record, dict) and record.get("command") in _TRAINING_COMMANDS


def find_prepared_root(path: Path) -> Path | None:
    """Return the prepared directory that `path` is, is the `train` directory of, or (as a run) was trained on."""
    candidates = [path]
    if path.absolute().name == "train":
        candidates.append(path.parent if path.name else path.absolute().parent)
    if is_training_run(path):
        candidates += _list_run_data_paths(path)
    return next((candidate for candidate in candidates if (candidate / PREPARED_MARKER).is_file()), None)


def find_run_source(prepared_root: Path) -> Path | None:
    """Return the raw dataset that a training run prepared into `prepared_root`, if it still exists."""
    run = prepared_root.absolute().parent
    if not is_training_run(run):
        return None
    record = read_json(run / RUN_MARKER)
    candidates = _resolve_stored_path(run, record, record.get("options", {}).get("data"))
    return next((path for path in candidates if path.exists() and not find_prepared_root(path)), None)


def _list_run_data_paths(run: Path) -> list[Path]:
    record = read_json(run / RUN_MARKER)
    stored = record.get("prepared") or record.get("options", {}).get("data")
    paths = [run / "data", *_resolve_stored_path(run, record, stored)]
    return [path.parent if path.name == "train" else path for path in paths]


def _resolve_stored_path(run: Path, record: dict[str, Any], stored: str | None) -> list[Path]:
    """Return the locations that the path `stored` in the `record` of `run` may have now."""
    options = record.get("options", {})
    paths = []
    if stored:
        # A relative path is relative to the working directory of the run, which its relative `out` reveals.
        output_parts = Path(options.get("out", "")).parts
        run_parts = run.absolute().parts
        if output_parts and run_parts[-len(output_parts) :] == output_parts:
            paths.append(Path(*run_parts[: -len(output_parts)], stored))
        paths += [Path(stored), run.parent / Path(stored).name]
    return paths


@contextmanager
def _wrap_format_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        cause = f"{type(error).__name__}: {summarize_error(error)}"
        raise UserError(f"{path}: is not in the format that prepare writes ({cause}); run prepare again") from error


class PreparedDirectory:
    """The settings, classes and files of the prepared directory at `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        stored = read_json(path / PREPARED_MARKER)
        with _wrap_format_errors(path / PREPARED_MARKER):
            self._format_version = stored["format_version"]
            if self._format_version > FORMAT_VERSION:
                raise UserError(f"{path}: has format version {self._format_version}; upgrade stylegan3-icso")
            summary = migrate_summary(stored)
            self.config = PrepareConfig.from_json(summary["options"])
            self.crop_counts: dict[str, int] = {"test": 0} | summary["crops"]
            self.box_classes: ClassMap = dict(zip(summary["box_class_ids"], summary["box_labels"], strict=True))
            self.split_source: str | None = summary.get("split_source")

    def check_resolution(self, resolution: int) -> None:
        """Raise `UserError` if the crops would have to be upsampled to `resolution`."""
        if self.config.resolution < resolution:
            raise UserError(
                f"{self.path}: was prepared at {self.config.resolution} px; "
                f"prepare it again with --resolution {resolution}"
            )

    def read_split(self, split: Split, with_classes: bool) -> SourceDataset | None:
        """Return the files that are now in the directory of `split`, or None if there are none."""
        directory = self.path / split
        files = list_files(directory) if directory.is_dir() else []
        entries = [entry for entry in files if entry.suffix in IMAGE_SUFFIXES and not entry.is_hidden]
        if not entries:
            return None
        labels, class_names = self._read_labels(directory / LABELS_NAME) if with_classes else ({}, [])
        annotations = self._read_annotations(directory / ANNOTATIONS_NAME)
        images = [
            SourceImage(entry, None, labels.get(str(entry.name)), annotations.get(str(entry.name))) for entry in entries
        ]
        return SourceDataset(
            root=directory,
            images=images,
            other_files=[],
            class_names=class_names,
            box_classes=self.box_classes,
            formats=[],
            split_source=None,
            precropped=True,
            warnings=[],
        )

    def read_all_splits(self, with_classes: bool, with_annotations: bool) -> SourceDataset:
        """Return the directory as a dataset that has a user's split, so that preparing it again keeps the split."""
        parts = {split: part for split in sorted(SPLITS) if (part := self.read_split(split, with_classes))}
        if "train" not in parts:
            raise UserError(f"{self.path / 'train'}: contains no images; run prepare again")
        images = [
            SourceImage(
                replace(image.entry, name=split / image.entry.name),
                split,
                image.label,
                image.annotation if with_annotations else None,
            )
            for split, part in parts.items()
            for image in part.images
        ]
        is_annotated = any(image.annotation for image in images)
        return replace(
            parts["train"],
            root=self.path,
            images=images,
            box_classes=self.box_classes if is_annotated else {},
            formats=["COCO"] if is_annotated else [],
            split_source=PREPARED_MARKER,
        )

    def read_frame_hashes(self, split: Split) -> tuple[list[str], PerceptualHashes]:
        """Return the file name and perceptual hash of each source frame of `split`."""
        names = []
        hashes = bytearray()
        with self._read_manifest(split) as records:
            for record in records:
                names += [record["source"] for _ in record["fingerprints"]]
                hashes += bytes.fromhex("".join(record["fingerprints"]))
            return names, np.frombuffer(hashes, np.uint8).reshape(len(names), HASH_BYTES)

    def read_crop_sources(self, split: Split) -> dict[str, str]:
        """Return the source file of each crop, by the crop's name in the directory of `split`."""
        with self._read_manifest(split) as records:
            return {
                crop["file"].removeprefix(f"{split}/"): record["source"]
                for record in records
                for crop in record["crops"]
            }

    def read_crop_groups(self, split: Split, names: Sequence[str]) -> list[int]:
        """Return for each of the crops `names` the index of the first one from the same group of near-duplicates."""
        with self._read_manifest(split) as records:
            groups = {crop["file"]: record["group"] for record in records for crop in record["crops"]}
        first_indices: dict[object, int] = {}
        return [
            first_indices.setdefault(groups.get(f"{split}/{name}", name), index) for index, name in enumerate(names)
        ]

    @contextmanager
    def _read_manifest(self, split: Split) -> Iterator[Iterator[dict[str, Any]]]:
        path = self.path / MANIFEST_NAME
        with wrap_os_errors(path, "read"), _wrap_format_errors(path), path.open("rb") as lines:
            yield (record for record in map(json.loads, lines) if record["fate"] == split)

    @staticmethod
    def _read_labels(path: Path) -> tuple[dict[str, int], list[str]]:
        if not path.is_file():
            return {}, []
        document = read_json(path)
        with _wrap_format_errors(path):
            labels = dict(document["labels"] or [])
            class_names = list(document.get("class_names", [])) if labels else []
            class_count = max(labels.values(), default=-1) + 1
            return labels, class_names + [str(index) for index in range(len(class_names), class_count)]

    def _read_annotations(self, path: Path) -> dict[str, Annotation]:
        """Read a split's COCO file. Classes that the user has added to it are added to `box_classes`."""
        if not path.is_file():
            return {}
        document = read_json(path)
        with _wrap_format_errors(path):
            categories = {category["id"]: category["name"] for category in document["categories"]}
            class_ids = migrate_category_ids(self._format_version, categories, list(self.box_classes.values()))
            self.box_classes |= {class_ids[category_id]: name for category_id, name in categories.items()}
            rows_by_image = defaultdict(list)
            for item in document["annotations"]:
                left, top, width, height = item["bbox"]
                class_id = class_ids[item["category_id"]]
                rows_by_image[item["image_id"]].append((left, top, left + width, top + height, class_id))
            annotations = {}
            for image in document["images"]:
                rows = np.array(rows_by_image[image["id"]], float).reshape(-1, 5)
                detections = Detections.from_arrays(rows[:, :4], rows[:, 4])
                annotations[image["file_name"]] = Annotation((AnnotationLayer(PurePosixPath(path.name), detections),))
            return annotations
