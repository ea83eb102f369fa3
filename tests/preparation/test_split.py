import json
import logging
import shutil
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse.csgraph import connected_components

import stylegan3_icso as icso
from stylegan3_icso.data.dataset_splits import open_dataset
from stylegan3_icso.data.near_duplicates import group_near_duplicates
from stylegan3_icso.data.perceptual_hash import compute_perceptual_hashes, match_hashes
from stylegan3_icso.data.split import choose_holdout_groups
from tests.preparation.helpers import read_manifest, read_sources_by_status, write_textures
from tests.support import make_texture

ROBOFLOW_HASH = "0123456789abcdef0123456789abcde"


def list_splits_by_key(directory, get_key):
    splits = defaultdict(set)
    for name, record in read_manifest(directory).items():
        splits[get_key(name)].add(record["fate"])
    return sorted(map(sorted, splits.values()))


def test_flips_and_adjacent_frames_share_a_split(tmp_path):
    for seed in range(10):
        scene = make_texture(seed, (200, 130), 12)
        scene.crop((0, 0, 192, 128)).save(tmp_path / f"{seed}-first.png")
        scene.crop((6, 2, 198, 130)).save(tmp_path / f"{seed}-next.jpg")
        scene.crop((0, 0, 192, 128)).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / f"{seed}-flipped.png")
    icso.prepare(tmp_path, tmp_path / "out", resolution=16, holdout=0.5, crop="tile", tile_size=64)
    splits = list_splits_by_key(tmp_path / "out", lambda name: name[0])
    assert (len(splits), splits.count(["holdout"]), splits.count(["train"])) == (10, 5, 5)


def test_split_by_folder_holds_out_whole_directories(tmp_path):
    for index in range(4):
        write_textures(tmp_path / "photos" / f"line {index}", range(3 * index, 3 * index + 3))
    summary = icso.prepare(tmp_path / "photos", tmp_path / "out", resolution=16, holdout=0.25, split_by="folder")
    splits = list_splits_by_key(tmp_path / "out", lambda name: name[:6])
    assert splits == [["holdout"], ["train"], ["train"], ["train"]]
    assert not summary["class_names"]


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1, max_size=12))
def test_groups_are_connected_components(items):
    seeds, keys = np.array(items).T
    thumbnails = [np.asarray(make_texture(seed, (24, 24), 2)) for seed in seeds]
    _, components = connected_components((seeds[:, None] == seeds) | (keys[:, None] == keys))
    expected = [components.tolist().index(component) for component in components]
    assert group_near_duplicates(thumbnails, keys.tolist()) == expected


@given(st.sets(st.integers(0, 9)), st.integers(0, 9))
def test_seen_groups_are_held_out_only_if_all_are_seen(seen_groups, seed):
    holdout_groups = choose_holdout_groups(range(10), [None] * 10, 0.3, seed, seen_groups)
    unseen_groups = set(range(10)) - seen_groups
    assert len(holdout_groups) == min(len(unseen_groups) or 10, 3)
    assert holdout_groups <= (unseen_groups or seen_groups)


def test_hashes_match_transformed_images_only():
    known = compute_perceptual_hashes([np.asarray(make_texture(0, (96, 96), 12)), np.zeros((8, 8, 3), np.uint8)])
    transformed = make_texture(0, (96, 96), 12).transpose(Image.Transpose.TRANSVERSE).resize((64, 64))
    images = [np.asarray(transformed), np.asarray(make_texture(1, (96, 96), 12)), np.zeros((8, 8, 3), np.uint8)]
    assert match_hashes(compute_perceptual_hashes(images), known).tolist() == [True, False, False]


@pytest.fixture
def split_dataset(tmp_path):
    root = tmp_path / "dataset"
    for directory, seeds in {"train": range(6), "valid": (6, 7), "test": (8, 9)}.items():
        write_textures(root / directory, seeds, label="0 0.5 0.5 0.5 0.5")
    return root


@pytest.mark.parametrize("holdout", [0, 0.5])
def test_user_split_is_kept(split_dataset, tmp_path, holdout):
    summary = icso.prepare(split_dataset, tmp_path / "out", resolution=16, holdout=holdout)
    sources = read_sources_by_status(tmp_path / "out")
    assert sources["train"] == {f"train/{seed}.png" for seed in range(6)}
    assert sources["holdout"] == {"valid/6.png", "valid/7.png"}
    assert sources["test"] == {"test/8.png", "test/9.png"}
    assert summary["crops"] == {split: len(list(tmp_path.glob(f"out/{split}/*/*.png"))) for split in summary["crops"]}
    assert summary["split_source"]


def test_holdout_is_sampled_from_train_without_validation_split(split_dataset, tmp_path):
    shutil.rmtree(split_dataset / "valid")
    icso.prepare(split_dataset, tmp_path / "out", resolution=16, holdout=0.5)
    sources = read_sources_by_status(tmp_path / "out")
    assert [name.split("/")[0] for name in sources["holdout"]] == ["train", "train", "train"]
    assert sources["test"] == {"test/8.png", "test/9.png"}


def test_split_directory_given_alone_is_a_dataset(split_dataset):
    splits = open_dataset(split_dataset / "valid", 16)
    assert splits.train.names == ["6.png", "7.png"]
    assert splits.holdout is None


def test_duplicates_across_splits_are_dropped_from_training_and_reported(split_dataset, tmp_path, caplog):
    make_texture(6).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(split_dataset / "train" / "flipped.jpg")
    make_texture(8).resize((192, 128)).save(split_dataset / "train" / f"pole.rf.{ROBOFLOW_HASH}0.jpg")
    make_texture(20).save(split_dataset / "train" / f"pole.rf.{ROBOFLOW_HASH}1.jpg")  # an augmented copy of it
    make_texture(9).save(split_dataset / "valid" / "in_test.png")
    expected = {
        "train/flipped.jpg": "valid/6.png",
        f"train/pole.rf.{ROBOFLOW_HASH}0.jpg": "test/8.png",
        f"train/pole.rf.{ROBOFLOW_HASH}1.jpg": "test/8.png",
    }
    with caplog.at_level(logging.WARNING):
        summary = icso.prepare(split_dataset, tmp_path / "out", resolution=16)
        splits = open_dataset(split_dataset, 16)
    assert summary["duplicates"] == expected
    assert summary["holdout_duplicates"] == {"valid/in_test.png": "test/9.png"}
    assert read_sources_by_status(tmp_path / "out")["duplicate"] == set(expected)
    assert len(list(tmp_path.glob("out/**/*.png"))) == 6 + 3 + 2 + 1  # the last is the contact sheet
    assert splits.train.names == [f"train/{seed}.png" for seed in range(6)]
    assert caplog.text.count("Dropped 3 training images") == 2


def test_training_split_of_only_duplicates_is_an_error(tmp_path):
    write_textures(tmp_path / "dataset" / "train", [0])
    write_textures(tmp_path / "dataset" / "test", [0])
    with pytest.raises(icso.UserError, match=r"no usable training image.*train/0\.png matches test/0\.png"):
        icso.prepare(tmp_path / "dataset", tmp_path / "out", resolution=16)
    assert not (tmp_path / "out").exists()


def test_preparing_a_prepared_directory_keeps_split_and_boxes(split_dataset, tmp_path):
    first = icso.prepare(split_dataset, tmp_path / "first", resolution=32)
    second = icso.prepare(tmp_path / "first", tmp_path / "second", resolution=16, holdout=0.9)
    assert second["crops"] == first["crops"] == {"train": 6, "holdout": 2, "test": 2}
    boxes = [
        json.loads((tmp_path / name / "test" / "annotations.json").read_text())["annotations"][0]["bbox"]
        for name in ("first", "second")
    ]
    assert boxes[0] == pytest.approx([2 * value for value in boxes[1]], abs=0.03)
