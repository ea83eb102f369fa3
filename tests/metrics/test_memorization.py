import numpy as np
import torch

from stylegan3_icso.metrics.memorization import MemorizationDetector, make_thumbnails
from tests.simulated_cuda import simulate_cuda
from tests.support import make_texture


def make_images(seeds):
    pixels = np.stack([np.asarray(make_texture(seed, (64, 64))) for seed in seeds])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


def match_queries(device, ignored=None):
    """Match a copy of real image 3, a mirrored copy of 5, a shifted copy of 7 and an unrelated image."""
    real = make_images(range(20)).to(device)
    detector = MemorizationDetector(make_thumbnails(real))
    queries = torch.stack([real[3], real[5].flip(2), real[7].roll((3, -2), (1, 2)), make_images([99])[0].to(device)])
    return detector.match(make_thumbnails(queries), ignored)


def test_mirrored_and_shifted_copies_are_matched():
    matches = match_queries("cpu")
    assert matches.real_index[:3].tolist() == [3, 5, 7]
    assert matches.similarity[:3].min() > 0.93
    assert matches.similarity[3] < 0.5


def test_ignored_real_images_are_not_matched():
    ignored = torch.zeros(4, 20, dtype=torch.bool)
    ignored[0, 3] = True
    assert match_queries("cpu", ignored).similarity[0] < 0.5


def test_cuda_search_synchronizes_only_to_return_its_result():
    expected = match_queries("cpu")
    with simulate_cuda() as counts:
        real = make_images(range(20)).to("cuda")
        detector = MemorizationDetector(make_thumbnails(real))
        with counts.measure() as search:
            detector.match(make_thumbnails(real).repeat(15, 1, 1))
        actual = match_queries("cuda")
    assert search.operator_count > 100
    assert search.synchronization_count == 2
    torch.testing.assert_close(tuple(actual), tuple(expected))
