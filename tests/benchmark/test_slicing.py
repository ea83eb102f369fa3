import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stylegan3_icso.benchmark.real_frames import RealFrames
from stylegan3_icso.benchmark.slicing import choose_tiles, crop_tile_detections, merge_tile_detections
from stylegan3_icso.data.crops import CropConfig
from stylegan3_icso.data.dataset_splits import open_dataset
from stylegan3_icso.data.detections import Detections
from stylegan3_icso.detection.external_predictor import CallablePredictor
from tests.detection.helpers import ColorDetector, find_mask_extent
from tests.support import write_annotated_images

CLASSES = {0: "pole", 1: "disc"}


@given(st.integers(8, 400), st.integers(8, 400), st.integers(16, 300))
def test_finest_tiles_cover_the_frame(width, height, tile_size):
    *tiles, whole_frame = choose_tiles((width, height), tile_size)
    assert whole_frame == (0, 0, width, height)
    is_covered = np.zeros((height, width), bool)
    for left, top, right, bottom in tiles:
        assert 0 <= left < right <= width
        assert 0 <= top < bottom <= height
        if max(right - left, bottom - top) <= tile_size:
            is_covered[top:bottom, left:right] = True
    assert is_covered.all() or not tiles


@given(st.integers(0, 999))
def test_perfect_tile_detections_merge_into_the_frames_box(seed):
    corners = np.sort(np.random.default_rng(seed).uniform(0, (600, 320), (2, 2)), axis=0)
    expected = Detections.from_arrays(corners + np.array([[0, 0], [20, 20]]), [3], [0.9])
    tiles = choose_tiles((640, 360), 128)
    tile_detections = [crop_tile_detections(expected, tile, 64) for tile in tiles]
    actual = merge_tile_detections(tiles, tile_detections, 64, (640, 360))
    np.testing.assert_allclose(actual.xyxy, expected.xyxy, atol=0.1)


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    directory = write_annotated_images(tmp_path_factory.mktemp("frames"), 6, size=(256, 128))
    dataset = open_dataset(directory, 64, crop_config=CropConfig(64, "tile", 64)).train
    return RealFrames(dataset, dataset, CLASSES)


def test_color_detector_scores_perfectly_on_whole_frames(frames):
    scores = frames.score_predictor(CallablePredictor(ColorDetector(), CLASSES))
    assert scores.ap50 == pytest.approx({"pole": 100, "disc": 100})
    assert scores.map50_by_size == pytest.approx({"medium": 100})


def test_training_tile_boxes_enclose_their_objects(frames):
    tiles = frames.read_training_tiles()
    assert any(len(detections) == 0 for detections in tiles.detections)
    assert tiles.class_ids == {0, 1}
    for image, detections in zip(tiles.images.to(torch.int32), tiles.detections, strict=True):
        for xyxy in detections[detections.class_id == 0].xyxy:
            assert xyxy.tolist() == pytest.approx(find_mask_extent(image[0] - image[1] > 170), abs=1.5)
