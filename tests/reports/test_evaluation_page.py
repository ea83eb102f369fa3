import pytest

from stylegan3_icso.reports.evaluation_page import describe_distance_ratio


@pytest.mark.parametrize(
    ("ratio", "image_count", "expected"),
    [
        (1.1, 100, "are close to"),
        (1.7, 100, "noticeably different"),
        (2.1, 100, "far from"),
        (1.1, 40, "too few images"),
        (1.7, 40, "too few images"),
        (2.1, 40, "far from"),
    ],
)
def test_small_sets_support_only_the_verdict_far(ratio, image_count, expected):
    assert expected in describe_distance_ratio(ratio, image_count)
