import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import stylegan3_icso as icso
from stylegan3_icso.features.weights import RESNET18_NAME
from stylegan3_icso.latent_search.archive import Archive, ArchiveEntries
from stylegan3_icso.latent_search.budget import MAX_POPULATION_SIZE, get_default_budget, plan_budget
from stylegan3_icso.latent_search.config import OPTIMIZER_NAMES, SearchRequest
from stylegan3_icso.latent_search.extractor import create_search_extractor, get_search_backbone
from stylegan3_icso.latent_search.kernel_embedding import KernelMeanEmbedding
from stylegan3_icso.latent_search.sampling import Sampler, stack_conditions
from stylegan3_icso.latent_search.spaces import LatentSpace
from stylegan3_icso.metrics.distances import compute_frechet_distance
from stylegan3_icso.networks.metadata import CheckpointMetadata
from stylegan3_icso.networks.plugin import PluginNetwork
from stylegan3_icso.optimizers.registry import OPTIMIZER_CLASSES
from stylegan3_icso.options import search as search_options
from stylegan3_icso.training.real_tokens import get_token_backbone_config
from stylegan3_icso.utils.device import use_one_thread
from stylegan3_icso.utils.seeding import create_rng
from tests.latent_search.toy_problem import (
    Z_DIM,
    create_sampler,
    evolve_populations,
    extract_pixels,
    generate_images,
    sample_dataset,
    sample_real_z,
)
from tests.simulated_cuda import simulate_cuda
from tests.support import CONDITIONAL


def compute_holdout_distance(latents):
    return compute_frechet_distance(sample_real_z(1000, 1), latents.z)


def compute_neighbor_distances(z):
    return torch.cdist(z, z).fill_diagonal_(torch.inf).amin(1)


def assert_states_equal(actual, expected):
    assert actual.keys() == expected.keys()
    assert all(torch.equal(actual[name], expected[name]) for name in expected)


def test_options_list_every_optimizer():
    assert set(search_options.EVOLUTIONARY) == set(OPTIMIZER_CLASSES)
    assert set(search_options.OPTIMIZERS) == set(OPTIMIZER_NAMES)
    assert SearchRequest.from_options(search_options.SearchOptions()) == SearchRequest()


def test_embeddings_approximate_the_gaussian_kernel():
    features = torch.randn(200, 30, generator=create_rng(0))
    target = KernelMeanEmbedding.from_features(features, "")
    whitened_features = target.whiten(features)
    embeddings = target.embed(whitened_features)
    expected = (-torch.cdist(whitened_features, whitened_features).square() / 2).exp()
    assert (embeddings @ embeddings.T - expected).abs().max() < 0.04


def test_class_embeddings_round_trip_through_metadata():
    features = torch.randn(40, 6, generator=create_rng(0))
    metadata = CheckpointMetadata()
    KernelMeanEmbedding.from_features(features, "hash", torch.arange(40) // 20 * 2, 3).store_in_metadata(metadata)
    target = KernelMeanEmbedding.from_metadata(metadata, torch.device("cpu"))
    embeddings = target.embed(target.whiten(features))
    assert target.weights_hash == "hash"
    torch.testing.assert_close(target.get_mean_embedding(2), embeddings[20:].mean(0))
    torch.testing.assert_close(target.get_mean_embedding(1), embeddings.mean(0))


@given(st.integers(10, 100_000), st.integers(2, 300))
def test_budget_plan_uses_the_budget_exactly(image_count, budget):
    plan = plan_budget(image_count, budget)
    assert plan.evolution_call_count + plan.shard_calls_per_image * image_count == (budget - 1) * image_count
    assert plan.population_size <= min(image_count, plan.evolution_call_count, MAX_POPULATION_SIZE)


def test_default_budget_of_a_large_dataset_is_at_most_eight():
    assert get_default_budget(50_000) <= get_default_budget(5000) <= 8
    assert SearchRequest(budget=32).resolve("icso", True, 5000).budget == 32


@pytest.mark.parametrize("objective", ["set", "paper"])
@pytest.mark.parametrize("optimizer", OPTIMIZER_NAMES)
def test_generator_call_count_equals_budget_on_a_conditional_network(optimizer, objective):
    network = icso.load_network(CONDITIONAL, "cpu")
    config = SearchRequest(objective, space="w+", budget=7).resolve(optimizer, True, 12)
    target = KernelMeanEmbedding.from_features(255 * torch.rand(20, 48, generator=create_rng(0)), "")
    sampler = Sampler(network, config, lambda images: extract_pixels(images[:, :, ::8, ::8]), target)
    conditions = stack_conditions(12, torch.tensor([2] + [0] * 10 + [2]), None)
    call_counts = []
    w = sample_dataset(sampler, 12, 2, conditions, call_counts.append).w
    assert sum(call_counts) == 12 * (config.budget - 1)
    assert w.isfinite().all()
    assert len(w.unique(dim=0)) == 12


@pytest.mark.parametrize(
    ("optimizer", "budget"), [*((name, 8) for name in OPTIMIZER_CLASSES), ("icso", 2), ("icso", 3), ("icso", 5)]
)
def test_reported_calls_equal_generator_calls_and_no_image_repeats(optimizer, budget):
    batch_sizes = []

    def generate_and_count(z):
        batch_sizes.append(len(z))
        return generate_images(z)

    sampler = create_sampler(optimizer, budget, generate_and_count)
    batch_sizes.clear()
    call_counts = []
    latents = sample_dataset(sampler, 130, 3, progress_callback=call_counts.append)
    assert sum(batch_sizes) == sum(call_counts) == 130 * (budget - 1)
    assert len(latents.z.unique(dim=0)) == 130
    assert (latents.objective_values is not None) == (optimizer == "lgsea")


@pytest.mark.parametrize("optimizer", OPTIMIZER_CLASSES)
def test_shards_have_no_near_duplicates_of_each_other(optimizer):
    z = sample_dataset(create_sampler(optimizer, 10), 200, 10).z
    real_spacing = compute_neighbor_distances(sample_real_z(200, 1)).quantile(0.05)
    assert compute_neighbor_distances(z).quantile(0.05) > 0.8 * real_spacing


def test_second_stage_breeds_with_the_calls_that_the_first_leaves(monkeypatch):
    monkeypatch.setattr("stylegan3_icso.latent_search.budget.MAX_EVOLUTION_CALL_COUNT", 600)
    monkeypatch.setattr("stylegan3_icso.latent_search.budget.MAX_ARCHIVE_CAPACITY", 20)
    assert plan_budget(100, 13).shard_calls_per_image == 6
    call_counts = []
    searched = sample_dataset(create_sampler("icso", 13), 100, 2, progress_callback=call_counts.append)
    best_of_n = sample_dataset(create_sampler("best-of-n", 13), 100, 2)
    assert sum(call_counts) == 100 * 12
    assert compute_holdout_distance(searched) < 0.9 * compute_holdout_distance(best_of_n)


def test_archive_keeps_the_latest_entries():
    archive = Archive(5)
    for batch in torch.arange(12.0).split(3):
        archive.add(ArchiveEntries(batch, batch, batch))
    assert archive.get_entries().positions.tolist() == [7, 8, 9, 10, 11]


def test_icso_beats_best_of_n_and_keeps_shards_apart():
    gaussian, best_of_n, searched = (
        sample_dataset(create_sampler(optimizer, 8), 400, 4) for optimizer in ("gaussian", "best-of-n", "icso")
    )
    assert compute_holdout_distance(best_of_n) < 0.8 * compute_holdout_distance(gaussian)
    assert compute_holdout_distance(searched) < 0.8 * compute_holdout_distance(best_of_n)
    real_spacing = compute_neighbor_distances(sample_real_z(400, 1)).quantile(0.05)
    assert compute_neighbor_distances(searched.z).quantile(0.05) > 0.9 * real_spacing


def test_parents_improve_a_short_search_and_are_not_repeated():
    parents = sample_dataset(create_sampler("icso", 16), 100, 1)
    sampler = create_sampler("icso", 5)
    warm_started = sample_dataset(sampler, 60, 1, parents=(parents, None))
    assert compute_holdout_distance(warm_started) < 0.8 * compute_holdout_distance(sample_dataset(sampler, 60, 1))
    assert torch.cdist(warm_started.z, parents.z).min() > 2


@pytest.mark.parametrize("budget", [1, 3, 7])
def test_resampling_uses_its_own_budget_and_no_member(budget):
    sampler = create_sampler("icso", 12)
    conditions = stack_conditions(40, None, None)
    populations = evolve_populations(sampler, conditions)
    call_counts = []
    z = torch.randn(3, Z_DIM, generator=create_rng(0))
    latents = sampler.sample(
        z, conditions[:3], create_rng(1), populations, progress_callback=call_counts.append, budget=budget
    )
    assert sum(call_counts) == 3 * (budget - 1)
    assert torch.cdist(latents.z, populations["populations.-1.-1.positions"]).min() > 2


def test_search_without_a_target_has_no_first_stage():
    sampler = dataclasses.replace(create_sampler("icso", 7), target=None)
    assert evolve_populations(sampler, stack_conditions(30, None, None)) == {}
    call_counts = []
    assert len(sample_dataset(sampler, 30, 2, progress_callback=call_counts.append).z.unique(dim=0)) == 30
    assert sum(call_counts) == 30 * 6


def test_each_image_satisfies_the_constraint_of_its_own_condition():
    def score_candidates(target_class_index, images):
        """Class k is shown if pixel k is dark, which is rare among the real images."""
        pixels = extract_pixels(images)
        return pixels, (pixels[:, target_class_index] > 110).float()

    sampler = create_sampler("icso", 10, score_candidates=score_candidates)
    target_class_indices = torch.arange(80) % 2
    z = sample_dataset(sampler, 80, 2, stack_conditions(80, None, target_class_indices)).z
    assert (z.gather(1, target_class_indices[:, None]) < -0.5).all()


def test_nonfinite_images_are_not_selected():
    def generate_with_overflow(z):
        return generate_images(z.where(z[:, :1] < 0.5, torch.nan))

    assert (sample_dataset(create_sampler("icso", 8, generate_with_overflow), 40, 1).z[:, 0] < 0.5).all()


@pytest.mark.parametrize("optimizer", OPTIMIZER_CLASSES)
def test_first_stage_resumes_from_any_round(optimizer):
    sampler = create_sampler(optimizer, 8)
    conditions = stack_conditions(30, None, torch.arange(30) % 2)
    states = []
    expected = evolve_populations(
        sampler, conditions, round_callback=lambda get_state: states.append(safetensors.torch.save(get_state()))
    )
    assert len(states) >= 6
    for state in (states[0], states[2], states[-2]):
        call_counts = []
        resume_state = safetensors.torch.load(state)
        actual = evolve_populations(
            sampler, conditions, resume_state=resume_state, progress_callback=call_counts.append
        )
        assert_states_equal(actual, expected)
        assert call_counts[0] == resume_state["call_count"]
        assert sum(call_counts) == 30 * 7


@dataclasses.dataclass
class ThreadRank:
    """A `DistributedContext` whose ranks are threads."""

    rank: int
    world_size: int
    barrier: threading.Barrier
    values: list

    def all_gather_object(self, value):
        self.values[self.rank] = value
        self.barrier.wait()
        gathered = list(self.values)
        self.barrier.wait()
        return gathered


def test_ranks_divide_the_first_stage_and_get_the_single_rank_result():
    conditions = stack_conditions(100, None, None)
    expected_calls = []
    expected = evolve_populations(create_sampler("icso", 9), conditions, progress_callback=expected_calls.append)
    barrier = threading.Barrier(3, timeout=60)
    values = [None] * 3

    def run_rank(rank):
        batch_sizes = []
        call_counts = []
        sampler = create_sampler("icso", 9, lambda z: batch_sizes.append(len(z)) or generate_images(z))
        batch_sizes.clear()
        distributed = ThreadRank(rank, 3, barrier, values)
        actual = evolve_populations(sampler, conditions, distributed=distributed, progress_callback=call_counts.append)
        assert_states_equal(actual, expected)
        assert sum(call_counts) == sum(expected_calls)
        return sum(batch_sizes)

    with ThreadPoolExecutor(3) as executor:
        local_call_counts = list(executor.map(run_rank, range(3)))
    assert sum(local_call_counts) == sum(expected_calls)
    assert min(local_call_counts) > 0


@pytest.mark.parametrize("name", ["w", "w+"])
def test_positions_round_trip_through_w(name):
    space = LatentSpace(icso.load_network(CONDITIONAL, "cpu"), name, psi=0.7)
    class_indices = torch.tensor([0, 2, 1])
    z = torch.randn(3, space.network.z_dim, generator=create_rng(0))
    positions = space.from_z(z, class_indices)
    w = space.to_w(positions, class_indices)
    torch.testing.assert_close(w if name == "w" else w[:, -1], space.network.map(z, class_indices, 0.7))
    torch.testing.assert_close(space.from_w(w, class_indices), positions)


@pytest.mark.parametrize("optimizer", ["icso", "cso", "pso", "best-of-n"])
def test_search_has_no_cuda_synchronization(optimizer):
    with simulate_cuda() as counts:
        network = PluginNetwork(generate_images, None, torch.Size([Z_DIM]), None, torch.device("cuda"))
        target = KernelMeanEmbedding.from_features(255 * torch.rand(20, Z_DIM).to("cuda"), "")
        sampler = Sampler(network, SearchRequest(budget=8).resolve(optimizer, True, 70), extract_pixels, target)
        with counts.forbid_synchronization():
            assert sample_dataset(sampler, 70, 2).w.is_cuda


@pytest.mark.parametrize("resolution", [32, 64, 256])
def test_default_features_are_not_those_that_training_optimizes(resolution):
    config = get_search_backbone(resolution)
    assert config.name != RESNET18_NAME
    assert config.use_class_token
    assert not get_token_backbone_config(resolution).use_class_token


def test_stored_weights_hash_selects_the_backbone():
    network = icso.load_network(CONDITIONAL, "cpu")
    weights_hash = "resnet18.a1_in1k@96px:1221d8aed63a"
    assert create_search_extractor(network, weights_hash=weights_hash).weights_hash == weights_hash


def test_target_embedding_is_independent_of_the_thread_count():
    features = torch.randn(40, 1152, generator=create_rng(0))
    expected = KernelMeanEmbedding.from_features(features, "")
    with use_one_thread():
        actual = KernelMeanEmbedding.from_features(features, "")
    assert torch.equal(actual.whiten(features), expected.whiten(features))
