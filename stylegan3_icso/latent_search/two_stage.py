"""The two stages of the set search, for images of one condition: evolve one population, then breed shards from it."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from stylegan3_icso.latent_search.archive import Archive
from stylegan3_icso.latent_search.budget import MIN_POPULATION_SIZE, BudgetPlan
from stylegan3_icso.latent_search.evaluator import CountingEvaluator, SearchResult
from stylegan3_icso.latent_search.kernel_embedding import KernelMeanEmbedding
from stylegan3_icso.latent_search.population import Population, breed_offspring
from stylegan3_icso.latent_search.set_objective import (
    EXCLUSION_VIOLATION,
    Candidates,
    SetObjective,
    compute_min_squared_distance,
    get_features,
)
from stylegan3_icso.latent_search.set_search import SetProblem, SetSearch
from stylegan3_icso.optimizers.optimizer import Optimizer
from stylegan3_icso.utils.device import copy_to_device

INITIAL_CANDIDATES_PER_MEMBER = 4


@dataclass(frozen=True)
class TwoStageSearch:
    """`optimizer_class` is None for best-of-n. Without a `target`, a shard's first candidates define it."""

    evaluator: CountingEvaluator
    objective: SetObjective
    target: KernelMeanEmbedding | None
    class_index: Tensor | None  # [1], on the CPU
    optimizer_class: type[Optimizer] | None
    rng: torch.Generator

    def start_evolution(self, z: Tensor, plan: BudgetPlan, parents: Tensor | None) -> SetSearch:
        """Select stage 1's first members from `z` [population_size, z_dim] and further Gaussian samples.

        With `parents` [M, D], the positions of images from an earlier search, their offspring replace those samples.
        """
        size = plan.population_size
        initial_count = min(INITIAL_CANDIDATES_PER_MEMBER * size, plan.evolution_call_count)
        positions = self._extend_with_samples(z, initial_count)
        if parents is not None:
            positions[size:] = breed_offspring(self.evaluator.space, parents, positions[size:], self.rng)
        search = self._start_search(positions, gaussian_count=initial_count if parents is None else size)
        search.archive = Archive(plan.archive_capacity)
        search.reduce_to(size)
        search.start_optimizer(plan.evolution_call_count - initial_count)
        return search

    def resume_evolution(self, state: dict[str, Tensor]) -> SetSearch:
        """Restore stage 1 from `SetSearch.state_dict`."""
        assert self.target and self.optimizer_class
        return SetSearch.from_state_dict(state, self._create_problem(self.target), self.optimizer_class, self.rng)

    def search_shard(
        self, z: Tensor, calls_per_image: int, population: Population | None, image_indices: Tensor
    ) -> SearchResult:
        """Run stage 2: return one position for each row of `z` [K, z_dim], for `calls_per_image` calls each.

        Candidates are offspring of `population`, and its archived candidates for `image_indices`. Without a
        population, they are Gaussian samples.
        """
        size = len(z)
        if calls_per_image == 0:
            return self._select_without_evaluation(z, population, image_indices)
        initial_count = min(INITIAL_CANDIDATES_PER_MEMBER, calls_per_image) * size
        positions = self._breed(population, self._extend_with_samples(z, initial_count))
        if population is None:
            search = self._start_search(positions, gaussian_count=initial_count)
        else:
            search = self._start_from_archive(population, image_indices)
            search.members = search.problem.evaluate(positions).concatenate(search.members)
        search.reduce_to(size)

        remaining_count = calls_per_image * size - initial_count
        if self.optimizer_class and size >= MIN_POPULATION_SIZE:
            search.start_optimizer(remaining_count)
            while not search.done:
                search.run_round()
        else:
            for _ in range(remaining_count // size):
                search.offer(self._breed(population, self.evaluator.space.sample(size, self.class_index, self.rng)))
        search.shuffle()
        return search.get_result()

    def _select_without_evaluation(
        self, z: Tensor, population: Population | None, image_indices: Tensor
    ) -> SearchResult:
        """Select among the archived candidates for `image_indices`, and fill any other rows with unevaluated ones."""
        positions = self._breed(population, self.evaluator.space.from_z(z, self.class_index))
        result = SearchResult.from_unevaluated(positions.clone())
        if population is None:
            return result
        search = self._start_from_archive(population, image_indices)
        if search.size > len(z):
            search.reduce_to(len(z))
            search.shuffle()
        is_excluded = search.members.violations[:, None] >= EXCLUSION_VIOLATION
        for values, selected_values in zip(result, search.get_result(), strict=True):
            values[: search.size] = torch.where(is_excluded, values[: search.size], selected_values)
        return result

    def _extend_with_samples(self, z: Tensor, count: int) -> Tensor:
        """Return `count` positions, of which the first are those of `z` and the others are new Gaussian samples."""
        new_z = torch.randn(count - len(z), z.shape[1], generator=self.rng)
        all_z = torch.cat([z, new_z.to(z.device)])
        return self.evaluator.space.from_z(all_z, self.class_index)

    def _breed(self, population: Population | None, gaussian_positions: Tensor) -> Tensor:
        if population is None:
            return gaussian_positions
        return breed_offspring(self.evaluator.space, population.parents, gaussian_positions, self.rng)

    def _start_search(self, positions: Tensor, gaussian_count: int) -> SetSearch:
        """Evaluate `positions`, whose first `gaussian_count` rows set the minimum distance, and make them members."""
        measurements = self.evaluator.evaluate_in_batches(self.objective, positions, self.class_index)
        target = self.target or KernelMeanEmbedding.from_features(get_features(measurements), "")
        members = Candidates.from_measurements(positions, measurements, target)
        min_squared_distance = compute_min_squared_distance(members.whitened_features[:gaussian_count])
        return SetSearch(self._create_problem(target), members, min_squared_distance, self.optimizer_class, self.rng)

    def _start_from_archive(self, population: Population, image_indices: Tensor) -> SetSearch:
        assert self.target
        device = self.evaluator.space.network.device
        members = population.get_candidates(image_indices, self.target, device)
        min_squared_distance = copy_to_device(population.min_squared_distance, device)
        problem = self._create_problem(self.target)
        return SetSearch(problem, members, min_squared_distance, self.optimizer_class, self.rng)

    def _create_problem(self, target: KernelMeanEmbedding) -> SetProblem:
        return SetProblem(self.evaluator, self.objective, target, self.class_index)
