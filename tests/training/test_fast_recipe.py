import copy

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st

from stylegan3_icso.features.backbone import Backbone, BackboneConfig
from stylegan3_icso.features.weights import DINO_NAME
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.network import from_uint8
from stylegan3_icso.networks.spec import get_preset_specs
from stylegan3_icso.training.batches import sample_batch
from stylegan3_icso.training.center_loss import CenterLoss
from stylegan3_icso.training.frechet_loss import COVARIANCE_EPSILON, FrechetLoss
from stylegan3_icso.training.initialization import initialize_for_fast_recipe
from stylegan3_icso.training.latent_centering import LatentCentering
from stylegan3_icso.training.real_tokens import RealTokens, extract_tokens, select_center_tokens
from stylegan3_icso.training.recipe import FAST, Recipe
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.muon import Muon, orthogonalize_matrices
from stylegan3_icso.utils.seeding import create_rng
from tests.simulated_cuda import simulate_cuda
from tests.training.support import PIXELS, copy_state, find_changed_names, load_trainer, run_steps

FAST_FIELDS = {
    "name": FAST,
    "reuse_fakes": True,
    "generator_momentum": 0.5,
    "generator_rate": 0.02,
    "rate_decay_steps": 20,
}
BACKBONE_CONFIG = BackboneConfig(DINO_NAME, 32, (0,))


@pytest.fixture(scope="module")
def backbone():
    return Backbone(BACKBONE_CONFIG)


def compute_frechet_distance(real, fake):
    real_covariance, fake_covariance = (np.cov(x.T, bias=True) + COVARIANCE_EPSILON * np.eye(4) for x in (real, fake))
    cross_term = scipy.linalg.sqrtm(real_covariance @ fake_covariance).real
    return np.square(real.mean(0) - fake.mean(0)).sum() + np.trace(real_covariance + fake_covariance - 2 * cross_term)


@pytest.mark.parametrize("class_index", [0, 1])
def test_displacement_is_the_gradient_of_the_frechet_distance(class_index):
    rng = np.random.default_rng(0)
    *real, fake = (rng.normal(size=(30, 4)) @ rng.normal(size=(4, 4)) + rng.normal(size=4) for _ in range(3))
    loss = FrechetLoss([torch.from_numpy(tokens)[None].float() for tokens in real], half_life=1e-3)
    tokens = torch.from_numpy(fake).float().view(3, 1, 10, 4)
    class_indices = torch.full([3], class_index)
    other_mean = loss.mean[1 - class_index].clone()
    loss.update_moments(tokens, torch.eye(2)[class_indices])
    loss.update_transport(class_index)
    gradient = loss.compute_displacements(tokens, torch.eye(2)[class_indices]).reshape(30, 4).numpy() * 2 / 30

    for direction in rng.normal(size=(3, 30, 4)):
        after, before = (compute_frechet_distance(real[class_index], fake + step * direction) for step in (1e-5, -1e-5))
        assert (gradient * direction).sum() == pytest.approx((after - before) / 2e-5, abs=5e-3)
    assert torch.equal(loss.mean[1 - class_index], other_mean)


@given(st.integers(0, 99), st.integers(1, 12), st.integers(1, 12))
def test_orthogonalized_matrix_keeps_the_singular_vectors(seed, rows, columns):
    left, _, right = torch.linalg.svd(torch.randn(rows, columns, generator=create_rng(seed)), full_matrices=False)
    singular_values = torch.logspace(0, -2, len(right))
    in_basis = left.T @ orthogonalize_matrices((left * singular_values @ right)[None])[0] @ right.T
    torch.testing.assert_close(in_basis, torch.eye(len(right)), rtol=0, atol=0.35)
    torch.testing.assert_close(in_basis, in_basis.diag().diag(), rtol=0, atol=1e-3)


def test_muon_matches_torch():
    shapes = {"first": (6, 16), "other shape": (16, 16), "second": (6, 16)}
    actual, expected = (
        {name: torch.nn.Parameter(torch.zeros(shape)) for name, shape in shapes.items()} for _ in range(2)
    )
    muon = Muon(actual, 0.1, 0.5)
    oracle = torch.optim.Muon(expected.values(), 0.1 * 4, weight_decay=0, momentum=0.5, nesterov=False)
    rng = create_rng(0)
    for _ in range(3):
        for index, (name, shape) in enumerate(shapes.items()):
            actual[name].grad = expected[name].grad = 100**index * torch.randn(shape, generator=rng)
        muon.update_parameters(torch.tensor(True))
        oracle.step()
    for name in shapes:
        assert (actual[name] - expected[name]).norm() < 0.05 * expected[name].norm()  # the oracle computes in bf16


def test_sampled_real_tokens_belong_to_their_class(backbone):
    labels = torch.tensor([0, 2] * 5)
    real = RealTokens(backbone, PIXELS, labels, 3, mirror=False)
    all_tokens = real.standardize(extract_tokens(backbone, from_uint8(PIXELS)))[:, 0]
    noise = torch.linspace(0, 1, 50).expand(2, -1)
    for label, sampled in zip((0, 2), real.patches.sample_tokens(torch.tensor([0, 2]), noise)[:, 0], strict=True):
        distances = torch.cdist(sampled, all_tokens[labels == label].flatten(0, 1))
        assert distances.amin(1).max() < 0.1
        assert distances.amin(0).max() < 0.1


@pytest.mark.parametrize("num_classes", [0, 3])
def test_centered_training_equals_training_with_a_centered_architecture(num_classes):
    torch.manual_seed(0)
    actual = Generator(get_preset_specs("slim", 16, num_classes)[0])
    torch.manual_seed(1)
    initialize_for_fast_recipe(actual)
    centering = LatentCentering(actual)
    expected = copy.deepcopy(actual)
    expected_centering = LatentCentering(expected)
    expected_centering.shift_biases(expected_centering.compute_offsets())
    assert expected.layers[0].affine.bias.tolist() == pytest.approx([1] * len(expected.layers[0].affine.bias))
    z = torch.randn(3, actual.spec.z_dim)
    c = torch.eye(3) if num_classes else None
    actual_optimizer, expected_optimizer = (torch.optim.SGD(module.parameters(), 20) for module in (actual, expected))
    history = []
    for _ in range(2):
        actual_images = actual(centering.center_gradient(actual.mapping(z, c)))
        expected_images = expected(expected.mapping(z, c) - expected_centering._compute_mean())
        torch.testing.assert_close(actual_images, expected_images, rtol=0, atol=1e-4)
        history.append(actual_images.detach())
        (actual_images.square().mean() + expected_images.square().mean()).backward()
        with centering.reparameterize():
            actual_optimizer.step()
        expected_optimizer.step()
    assert (history[1] - history[0]).abs().max() > 0.01


@pytest.mark.parametrize(("size", "expected_indices"), [(2, [0, 1, 2, 3]), (3, [4]), (6, [14, 15, 20, 21])])
def test_center_tokens_are_the_middle_third(size, expected_indices):
    assert select_center_tokens(torch.arange(size**2).view(1, 1, -1, 1)).flatten().tolist() == expected_indices


def test_center_heads_recognize_the_class_of_real_centers():
    backbone = Backbone(BackboneConfig(DINO_NAME, 48, (0,)))
    labels = torch.arange(len(PIXELS)) % 2
    pixels = PIXELS.clone()
    pixels[labels == 0, 0, 11:21, 11:21] = 255
    pixels[labels == 1, 2, 11:21, 11:21] = 255
    real = RealTokens(backbone, pixels, labels, 2, mirror=False)
    torch.manual_seed(0)
    center_loss = CenterLoss(real)
    tokens = real.standardize(extract_tokens(backbone, from_uint8(pixels)))
    c = torch.eye(2)[labels]
    optimizer = torch.optim.Adam(center_loss.parameters(), 0.01)
    for _ in range(40):  # the fake tokens are the real ones, so only the real negatives can teach the class
        optimizer.zero_grad()
        center_loss.compute_discriminator_loss(tokens, c, torch.rand(len(c), 36)).mean().backward()
        optimizer.step()
    own_logits, other_logits = (center_loss.heads(select_center_tokens(tokens), classes) for classes in (c, 1 - c))
    assert (own_logits > other_logits + 1).all()

    (gradient,) = torch.autograd.grad(center_loss.compute_generator_loss(tokens.requires_grad_(), c).sum(), tokens)
    assert gradient.abs().sum((0, 1, 3)).nonzero().flatten().tolist() == [4]


@pytest.mark.parametrize("center_loss", [False, True])
def test_resumed_training_equals_uninterrupted_training(tiny_checkpoint, backbone, center_loss):
    fields = FAST_FIELDS | {"center_loss": center_loss}
    uninterrupted, resumed = (load_trainer(tiny_checkpoint, backbone, **fields) for _ in range(2))
    resumed.load_state_dict(copy_state(run_steps(uninterrupted, 2)))
    run_steps(resumed, 3)
    run_steps(uninterrupted, 3)
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)


def test_step_runs_the_generator_once(tiny_checkpoint, backbone):
    trainer = load_trainer(tiny_checkpoint, backbone, penalty="wgan-gp", **FAST_FIELDS)
    outputs = []
    trainer.generator.register_forward_hook(lambda module, arguments, output: outputs.append(output))
    run_steps(trainer, 1)
    assert len(outputs) == 1


def test_non_finite_step_changes_no_state(tiny_checkpoint, backbone):
    trainer = run_steps(load_trainer(tiny_checkpoint, backbone, center_loss=True, **FAST_FIELDS), 1)
    state_before = copy_state(trainer)
    batch = trainer.sample_batch(PIXELS, None)
    batch.generator_z[0] = torch.nan
    trainer.run_step(batch)
    assert find_changed_names(state_before, copy_state(trainer)) == {"step_count", "statistics.non_finite_updates"}


def test_token_losses_move_the_generator_toward_the_real_images(tiny_checkpoint, backbone):
    trainer = load_trainer(tiny_checkpoint, backbone, gamma=0, augment=False, **FAST_FIELDS)
    generator = trainer.generator
    z = torch.randn(16, generator.spec.z_dim, generator=create_rng(0))

    def compute_mean_error():  # the standardized real tokens have a mean of zero
        return trainer.token_discriminator.extract_tokens(generator(generator.mapping(z, None))).mean((0, 2)).norm()

    initial_error = compute_mean_error()
    run_steps(trainer, 80)
    assert compute_mean_error() < 0.8 * initial_error


def test_fp16_step_synchronizes_only_for_the_transport_map(tiny_checkpoint):
    backbone = Backbone(BACKBONE_CONFIG, torch.float16)
    with simulate_cuda() as counts:
        trainer = load_trainer(tiny_checkpoint, backbone, "cuda:0", precision="fp16", center_loss=True, **FAST_FIELDS)
        state_before = copy_state(run_steps(trainer, 1))
        with counts.forbid_synchronization():
            run_steps(trainer, 1)
        assert "generator.layers.0.weight" in find_changed_names(state_before, copy_state(trainer))


def test_rare_class_fills_half_of_the_balanced_batches():
    labels = torch.tensor([0] * 9 + [1])
    spec = get_preset_specs("slim", 32, 2)[0]
    recipe = Recipe(400, 1.0, balance_classes=True, mirror=False)
    batch = sample_batch(PIXELS, labels, 0, recipe, spec, torch.device("cpu"), DistributedContext())
    assert batch.c[:, 1].sum() == pytest.approx(200, abs=30)
    assert (batch.real[batch.c[:, 1] == 1] == from_uint8(PIXELS[9])).all()
