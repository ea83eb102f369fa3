import pytest
import torch

import stylegan3_icso as icso
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.spec import get_preset_specs
from stylegan3_icso.ops.filtered_lrelu.dispatch import GPU_KERNEL_VALIDATOR
from tests.simulated_cuda import simulate_cuda
from tests.simulated_cuda.stub_kernel import launch_stub_kernel
from tests.support import DATA, compute_relative_error


@pytest.mark.parametrize("name", ["r256-narrow", "t256-narrow"])
def test_synthesis_has_few_operator_calls_and_no_cuda_sync(name, monkeypatch):
    monkeypatch.setattr(GPU_KERNEL_VALIDATOR, "select_kernel", lambda *_: launch_stub_kernel)
    with simulate_cuda() as counts:
        network = icso.load_network(DATA / f"{name}.pkl", "cuda")
        w = network.map(torch.ones(2, network.z_dim))
        network.synthesize(w)
        with counts.measure() as batch, counts.forbid_synchronization():
            network.synthesize(w)
    assert 14 < batch.operator_count <= 173


def test_inference_path_matches_training_path():
    torch.manual_seed(0)
    generator = Generator(get_preset_specs("small", 32)[0])  # wide enough for the Winograd convolution
    w = torch.randn(2, generator.spec.w_dim)
    expected = generator(w[:, None].expand(-1, generator.spec.num_ws, -1))
    with torch.no_grad():
        assert compute_relative_error(generator(w), expected) < 1e-5
