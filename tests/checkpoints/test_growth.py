import pytest
import torch

from stylegan3_icso.checkpoints.growth import grow_networks
from stylegan3_icso.checkpoints.loading import read_checkpoint
from stylegan3_icso.networks.discriminator import Discriminator
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.spec import get_preset_specs
from stylegan3_icso.nvlabs.modules import to_nvidia
from stylegan3_icso.training.initialization import initialize_for_fast_recipe
from tests.support import CONDITIONAL, DATA, compute_relative_error, requires_nvidia


def create_slim_networks(resolution):
    torch.manual_seed(0)
    generator_spec, discriminator_spec = get_preset_specs("slim", resolution)
    generator = Generator(generator_spec).requires_grad_(False)
    initialize_for_fast_recipe(generator)
    return generator, Discriminator(discriminator_spec)


def compute_second_layer_output(generator, w):
    outputs = []
    generator.layers[1].register_forward_hook(lambda module, arguments, output: outputs.append(output))
    generator(w)
    return outputs[0]


def test_grown_generator_computes_nearly_the_same_coarse_features():
    generator, discriminator = create_slim_networks(64)
    grown, _ = grow_networks(generator, discriminator, 128)
    w = generator.mapping(torch.randn(2, 64), None)
    expected, actual = (compute_second_layer_output(module, w) for module in (generator, grown))
    assert torch.cosine_similarity(actual[:, : expected.shape[1]].flatten(), expected.flatten(), 0) > 0.9


@pytest.mark.parametrize("path", [CONDITIONAL, DATA / "t256-narrow.pkl"], ids=lambda path: path.stem)
def test_grown_networks_run_at_the_new_resolution(path):
    checkpoint = read_checkpoint(path)
    spec = checkpoint.generator.spec
    generator, discriminator = grow_networks(checkpoint.generator, checkpoint.discriminator, 2 * spec.resolution)
    c = torch.eye(spec.num_classes)[:1] if spec.num_classes else None
    with torch.no_grad():
        images = generator(generator.mapping(torch.ones(1, spec.z_dim), c))
        assert discriminator(images, c).isfinite().all()
    assert images.shape[-1] == 2 * spec.resolution
    assert torch.equal(generator.layers[1].weight, checkpoint.generator.layers[1].weight)
    assert torch.equal(discriminator.blocks[-1].conv.weight, checkpoint.discriminator.blocks[-1].conv.weight)


@requires_nvidia
@pytest.mark.parametrize(("initial_resolution", "resolution"), [(64, 64), (32, 128)])
def test_nvidia_modules_give_the_same_images(initial_resolution, resolution):
    generator, _ = grow_networks(*create_slim_networks(initial_resolution), resolution)
    z = torch.randn(1, 64)
    with torch.no_grad():
        actual = generator(generator.mapping(z, None))
        assert compute_relative_error(actual, to_nvidia(generator)(z, None)) < 1e-3
