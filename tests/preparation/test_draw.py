import numpy as np

from stylegan3_icso.data.detections import Detections
from stylegan3_icso.data.draw import draw_detection_grid

IMAGE = np.zeros((192, 192, 3), np.uint8)


def create_boxes(class_ids):
    xyxy = [[4 + 16 * index, 50, 14 + 16 * index, 60] for index in range(len(class_ids))]
    return Detections.from_arrays(np.array(xyxy), np.array(class_ids), np.ones(len(class_ids)))


def test_class_names_are_below_the_images_and_not_on_them():
    grids = [draw_detection_grid([IMAGE], [create_boxes([3])], {3: name}) for name in ("pole", "insulator")]
    np.testing.assert_array_equal(grids[0][:192], grids[1][:192])
    assert grids[0][50, 4].any()
    assert (grids[0][192:] != grids[1][192:]).any()


def test_each_of_many_classes_has_its_own_color():
    grid = draw_detection_grid([IMAGE], [create_boxes(range(11))], dict.fromkeys(range(11), "name"))
    assert len({tuple(grid[50, 4 + 16 * index]) for index in range(11)}) == 11


def test_grid_without_boxes_has_no_legend():
    assert draw_detection_grid([IMAGE], [None], {0: "pole"}).shape == IMAGE.shape
