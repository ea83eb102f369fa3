import pytest
import torch

import stylegan3_icso as icso
from stylegan3_icso.latent_search.extractor import create_default_search_extractor
from stylegan3_icso.utils.seeding import create_rng


def run_on_one_and_two_threads(function):
    initial_thread_count = torch.get_num_threads()
    results = []
    try:
        for thread_count in (1, 2):
            torch.set_num_threads(thread_count)
            results.append(function())
    finally:
        torch.set_num_threads(initial_thread_count)
    return results


def test_threaded_kernels_match_one_thread():
    network = icso.load_network("demo", "cpu", "fp32")
    z = torch.randn(5, network.z_dim, generator=create_rng(0))
    images = run_on_one_and_two_threads(lambda: network.synthesize(network.map(z)))
    torch.testing.assert_close(*images, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("resolution", "image_count"), [(64, 1), (64, 8), (64, 16), (256, 2)])
def test_search_features_do_not_depend_on_the_thread_count(resolution, image_count):
    extractor = create_default_search_extractor(resolution, torch.device("cpu"), "fp32", None)
    images = torch.randint(256, (image_count, 3, resolution, resolution), dtype=torch.uint8, generator=create_rng(0))
    assert torch.equal(*run_on_one_and_two_threads(lambda: extractor(images)))
