import json
import logging
import re

import numpy as np
import pytest
from PIL import Image

import stylegan3_icso as icso
from stylegan3_icso.nvlabs.checkout import import_nvidia_module
from tests.preparation.helpers import read_manifest, read_pixels, write_textures
from tests.support import (
    SHARED,
    inject_write_error,
    make_disk_full_error,
    read_directory_files,
    requires_nvidia,
    requires_shared,
)


@pytest.fixture
def conditional_directory(tmp_path):
    write_textures(tmp_path / "photos" / "wood", range(3))
    write_textures(tmp_path / "photos" / "concrete", range(3, 5))
    icso.prepare(tmp_path / "photos", tmp_path / "out", resolution=16, holdout=0)
    return tmp_path / "out" / "train"


def test_subdirectories_become_classes_and_survive_a_second_preparation(conditional_directory, tmp_path):
    labels = json.loads((conditional_directory / "dataset.json").read_text())["labels"]
    assert [label for _, label in labels] == [0, 0, 1, 1, 1]
    summary = icso.prepare(conditional_directory, tmp_path / "second", resolution=8, holdout=0)
    assert summary["class_images"] == {"concrete": {"train": 2, "holdout": 0}, "wood": {"train": 3, "holdout": 0}}


@requires_nvidia
def test_nvidia_dataset_class_reads_the_layout(conditional_directory):
    dataset_class = import_nvidia_module("training.dataset").ImageFolderDataset
    dataset = dataset_class(str(conditional_directory), use_labels=True)
    assert (len(dataset), dataset.image_shape, dataset.label_dim) == (5, [3, 16, 16], 2)


def test_manifest_lists_every_file(tmp_path):
    root = write_textures(tmp_path / "photos", range(2), label="0 0.5 0.5 0.5 0.5")
    for name in ("flight.srt", "DJI_0001.DNG", "corrupt.jpg"):
        (root / name).write_text("content")
    summary = icso.prepare(root, tmp_path / "out", resolution=16, holdout=0)
    manifest = read_manifest(tmp_path / "out")
    assert manifest.keys() == {path.name for path in root.iterdir()}
    assert all(record.get("crops") or record["reason"] for record in manifest.values())
    assert summary["files"] == {"train": 2, "skipped": 2, "annotation": 2, "ignored": 1}
    assert summary == json.loads((tmp_path / "out" / "prepared.json").read_text())


def test_summary_shows_format_split_and_class_counts(tmp_path, caplog):
    write_textures(tmp_path / "photos/train", range(3), (64, 64), "0 0.25 0.5 0.25 0.5\n0 0.75 0.5 0.25 0.5")
    write_textures(tmp_path / "photos/val", [3], (64, 64), "1 0.5 0.5 0.75 0.5")
    (tmp_path / "photos" / "data.yaml").write_text("train: train\nval: val\nnames: [pole, insulator]")
    with caplog.at_level(logging.INFO, "stylegan3_icso"):
        icso.prepare(tmp_path / "photos", tmp_path / "out", resolution=64, crop="center")
    text = re.sub(r" +", " ", caplog.text)
    assert "Annotations: YOLO" in text
    assert "Split: from data.yaml" in text
    assert "0 pole 6 (3) 0 (0) 16 x 32 px" in text
    assert "1 insulator 0 (0) 1 (1) 48 x 32 px" in text
    assert "enlarges" not in text


@pytest.mark.parametrize(
    ("options", "box_size"), [({"crop": "center"}, 24), ({"crop": "tile", "tile_size": 480}, 24), ({}, 4)], ids=str
)
def test_suggested_flags_enlarge_a_small_class(tmp_path, caplog, options, box_size):
    label = f"0 0.5 0.5 0.7 0.7\n1 0.45 0.45 {box_size / 480} {box_size / 480}"
    root = write_textures(tmp_path / "photos", range(2), (480, 480), label)
    large, small = icso.prepare(root, tmp_path / "first", resolution=64, **options)["box_classes"]
    assert large["suggested_flags"] is None
    assert small["median_size"][0] < 4
    assert small["suggested_flags"] in caplog.text
    mode, tile_size = re.fullmatch(r"--crop (\w+)(?: --tile-size (\d+))?", small["suggested_flags"]).groups()
    options |= {"crop": mode} | ({"tile_size": int(tile_size)} if tile_size else {})
    _, enlarged = icso.prepare(root, tmp_path / "second", resolution=64, **options)["box_classes"]
    assert enlarged["median_size"][0] >= 10
    assert enlarged["suggested_flags"] is None


def test_boxes_in_no_crop_are_reported(tmp_path, caplog):
    root = write_textures(tmp_path / "photos", [0], label="0 0.05 0.5 0.1 0.5")
    assert icso.prepare(root, tmp_path / "out", resolution=64, crop="center")["omitted_boxes"] == 1
    assert "Boxes in no crop: 1; --crop objects" in caplog.text


def test_contact_sheet_shows_boxes_and_crops_do_not(tmp_path):
    Image.new("RGB", (192, 192)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.5 0.25")
    icso.prepare(tmp_path, tmp_path / "out", resolution=192)
    is_drawn = read_pixels(tmp_path / "out" / "contact-sheet.png").any(axis=2)
    assert np.flatnonzero(is_drawn[96]).tolist() == [48, 49, 143, 144]
    assert np.flatnonzero(is_drawn[:, 130]).tolist() == [72, 73, 119, 120]
    assert not read_pixels(tmp_path / "out" / "train" / "00000" / "img00000000.png").any()


def test_existing_output_is_not_overwritten(annotated_image_directory, prepared_directory):
    expected = read_directory_files(prepared_directory)
    with pytest.raises(icso.UserError, match="not empty"):
        icso.prepare(annotated_image_directory, prepared_directory)
    assert read_directory_files(prepared_directory) == expected


def test_failure_leaves_no_output(annotated_image_directory, tmp_path, monkeypatch):
    with pytest.raises(icso.UserError, match="no supported image"):
        icso.prepare(tmp_path, tmp_path / "out")
    inject_write_error(monkeypatch, "manifest", make_disk_full_error())
    with pytest.raises(icso.UserError, match="No space"):
        icso.prepare(annotated_image_directory, tmp_path / "out", resolution=8)
    assert not list(tmp_path.iterdir())


def test_write_error_in_a_worker_is_not_a_skipped_image(annotated_image_directory, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise make_disk_full_error()

    monkeypatch.setattr("pathlib.Path.write_bytes", raise_disk_full)
    with pytest.raises(icso.UserError, match="cannot write: No space"):
        icso.prepare(annotated_image_directory, tmp_path / "out", resolution=8)


@requires_shared
@pytest.mark.parametrize(
    ("name", "label"), [("poles-yolo", "Electric Pole"), ("towers-voc", "insulator"), ("insulators-coco", "broken")]
)
def test_public_annotated_datasets(tmp_path, name, label):
    summary = icso.prepare(SHARED / "data" / name, tmp_path, resolution=16, crop="center")
    assert label in summary["box_labels"]
    assert not summary["errors"]
    assert not summary["class_names"]
    assert len(json.loads((tmp_path / "train" / "annotations.json").read_text())["images"]) == summary["crops"]["train"]


def test_crop_classes_label_each_crop_and_keep_the_split(annotated_image_directory, tmp_path):
    options = {"resolution": 16, "holdout": 0.25, "tile_size": 16}
    summary = icso.prepare(annotated_image_directory, tmp_path / "discs", crop_classes=["disc"], **options)
    icso.prepare(annotated_image_directory, tmp_path / "all", **options)
    manifest, expected_manifest = (read_manifest(tmp_path / name) for name in ("discs", "all"))
    assert {name: record["fate"] for name, record in manifest.items()} == {
        name: record["fate"] for name, record in expected_manifest.items()
    }
    assert sum(summary["crops"].values()) == sum(summary["class_images"]["disc"].values()) == 16
    for crop in (crop for record in manifest.values() for crop in record.get("crops", [])):
        (left, _, right, _), *_ = (box["box"] for box in crop["boxes"] if box["label"] == "disc")
        assert crop["class"] == "disc"
        assert right - left == pytest.approx(16 / 3, abs=0.1)


def test_crop_classes_are_numbered_in_the_given_order(annotated_image_directory, tmp_path):
    icso.prepare(annotated_image_directory, tmp_path, resolution=16, holdout=0, crop_classes=["disc", "pole"])
    document = json.loads((tmp_path / "train" / "dataset.json").read_text())
    assert document["class_names"] == ["disc", "pole"]
    assert np.bincount([label for _, label in document["labels"]]).tolist() == [16, 48]


def test_unknown_or_empty_crop_class_is_rejected(tmp_path):
    root = write_textures(tmp_path / "photos", range(2), label="0 0.5 0.5 0.5 0.5")
    (root / "data.yaml").write_text("names: [pole, nest]")
    for name, message in (("wire", "has no box class 'wire'.*pole, nest"), ("nest", "no training image with a box")):
        with pytest.raises(icso.UserError, match=message):
            icso.prepare(root, tmp_path / "out", resolution=16, crop_classes=[name])
        assert not (tmp_path / "out").exists()
