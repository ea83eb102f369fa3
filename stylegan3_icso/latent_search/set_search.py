"""Evolves a set of latents under the set objective. Both stages of the search run this loop."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from stylegan3_icso.checkpoints.native import add_prefix, strip_prefix
from stylegan3_icso.latent_search.archive import Archive, ArchiveEntries
from stylegan3_icso.latent_search.evaluator import CountingEvaluator, SearchResult
from stylegan3_icso.latent_search.kernel_embedding import KernelMeanEmbedding
from stylegan3_icso.latent_search.set_objective import EXCLUSION_VIOLATION, Candidates, SetObjective
from stylegan3_icso.ops.matmul import compute_squared_distances
from stylegan3_icso.optimizers.herding import select_by_herding
from stylegan3_icso.optimizers.optimizer import Optimizer
from stylegan3_icso.optimizers.pareto import compute_dominance
from stylegan3_icso.utils.device import copy_to_device

ELITE_FRACTION = 0.1
MUTATION_WEIGHT = 0.3  # without new Gaussian latents, a population converges to a few lineages
ARCHIVED_FRACTION = 0.5  # of the candidates that a round eliminates
DUPLICATE_DISTANCE_RATIO = 0.85  # of the distance below which two images conflict
PARETO_SHORTLIST_RATIO = 1.5  # least-dominated candidates per member that a multi-objective optimizer prefers


@dataclass(frozen=True)
class SetProblem:
    """The objective and target for images of one condition."""

    evaluator: CountingEvaluator
    objective: SetObjective
    target: KernelMeanEmbedding
    class_index: Tensor | None  # [1], on the CPU

    @property
    def mean_embedding(self) -> Tensor:
        return self.target.get_mean_embedding(None if self.class_index is None else int(self.class_index))

    def evaluate(self, positions: Tensor) -> Candidates:
        """Spend one generator call on each row of `positions` [N, D]."""
        measurements = self.evaluator.evaluate_in_batches(self.objective, positions, self.class_index)
        return Candidates.from_measurements(positions, measurements, self.target)


class SetSearch:
    """A set of `size` members. Each round evaluates new candidates, and selects the survivors by kernel herding.

    Two images conflict if their squared distance in whitened features is below the scalar `min_squared_distance`.
    If `archive` is set, it receives the best of the eliminated candidates, so it never holds a member.
    """

    def __init__(
        self,
        problem: SetProblem,
        members: Candidates,
        min_squared_distance: Tensor,
        optimizer_class: type[Optimizer] | None,
        rng: torch.Generator,
    ) -> None:
        self.problem = problem
        self.members = members
        self.min_squared_distance = min_squared_distance
        self.archive: Archive | None = None
        self._optimizer_class = optimizer_class
        self._rng = rng
        self._optimizer: Optimizer | None = None

    @property
    def size(self) -> int:
        return len(self.members.positions)

    @property
    def done(self) -> bool:
        return self._optimizer is None or self._optimizer.done

    def reduce_to(self, size: int) -> None:
        """Keep the best subset of `size` members."""
        self.members = self.members.select(self._select_survivors(self.members, size))

    def offer(self, positions: Tensor) -> Tensor:
        """Evaluate `positions` [K, D], and keep the best subset. Return its indices [size] in members + positions."""
        pool = self.members.concatenate(self.problem.evaluate(positions))
        survivor_indices = self._select_survivors(pool, self.size)
        self.members = pool.select(survivor_indices)
        return survivor_indices

    def start_optimizer(self, call_count: int) -> None:
        """Schedule `call_count` generator calls for `run_round`."""
        assert self._optimizer_class
        if call_count:
            elite_count = max(round(ELITE_FRACTION * self.size), 1)
            positions = self.members.positions[None]
            self._optimizer = self._optimizer_class(positions, self._get_costs(), call_count, self._rng, elite_count)

    def run_round(self) -> None:
        """Offer the optimizer's next candidates, each mutated and scaled to the norm of its parent."""
        assert self._optimizer
        children = self._optimizer.ask()[0]
        parents = self.members.positions[self._optimizer.parent_indices[0]]
        space = self.problem.evaluator.space
        mutations = space.sample(len(children), self.problem.class_index, self._rng)
        survivor_indices = self.offer(space.mutate_(children, parents, mutations, MUTATION_WEIGHT))
        self._optimizer.set_survivors(survivor_indices[None], self._get_costs())

    def finish_archive(self) -> ArchiveEntries:
        """Add the members to the archive, and return its entries."""
        assert self.archive
        features = self.members.whitened_features
        is_duplicate = self._find_duplicates(compute_squared_distances(features, features))
        exclusions = EXCLUSION_VIOLATION * is_duplicate.tril(-1).any(1)
        self.archive.add(self.members._replace(violations=self.members.violations + exclusions))
        return self.archive.get_entries()

    def shuffle(self) -> None:
        """Herding orders the members by typicality. After shuffling, any slice is an unbiased sample of the set."""
        order = torch.randperm(self.size, generator=self._rng)
        self.members = self.members.select(copy_to_device(order, self.members.positions.device))

    def get_result(self) -> SearchResult:
        return SearchResult(self.members.positions, -self.members.compute_costs(self.problem.mean_embedding, self.size))

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state between two rounds."""
        assert self._optimizer and self.archive
        members = {name: values.contiguous() for name, values in self.members._asdict().items()}
        return {
            "min_squared_distance": self.min_squared_distance,
            "archive_capacity": torch.tensor(self.archive.capacity),
            **add_prefix("members", members),
            **add_prefix("archive", self.archive.get_entries()._asdict()),
            **add_prefix("optimizer", self._optimizer.state_dict()),
        }

    @classmethod
    def from_state_dict(
        cls, state: dict[str, Tensor], problem: SetProblem, optimizer_class: type[Optimizer], rng: torch.Generator
    ) -> SetSearch:
        """The inverse of `state_dict`. It also restores the state of `rng`."""
        device = problem.evaluator.space.network.device
        members = Candidates(**_load_tensors("members", state, device))
        search = cls(problem, members, state["min_squared_distance"].to(device), optimizer_class, rng)
        search.archive = Archive(int(state["archive_capacity"]))
        search.archive.add(ArchiveEntries(**_load_tensors("archive", state, device)))
        optimizer_state = strip_prefix("optimizer", state)
        search.start_optimizer(int(optimizer_state["max_evaluations"]))
        assert search._optimizer
        search._optimizer.load_state_dict(optimizer_state)
        return search

    def _find_duplicates(self, squared_distances: Tensor) -> Tensor:
        return squared_distances < DUPLICATE_DISTANCE_RATIO**2 * self.min_squared_distance

    def _get_costs(self) -> Tensor:
        assert self._optimizer_class
        costs = self.members.compute_costs(self.problem.mean_embedding, self.size)
        return self._optimizer_class.scalarize_costs(costs[None])

    def _select_survivors(self, pool: Candidates, count: int) -> Tensor:
        mean_embedding = self.problem.mean_embedding
        rewards = pool.compute_rewards(mean_embedding)
        if self._optimizer_class and self._optimizer_class.is_multi_objective:
            # Dominator counts need no loop over fronts, and so no host synchronization.
            dominator_counts = compute_dominance(pool.compute_costs(mean_embedding, count)[None])[0].sum(0)
            shortlist_size = min(round(PARETO_SHORTLIST_RATIO * count), len(rewards))
            rewards = rewards - (dominator_counts > dominator_counts.sort().values[shortlist_size - 1]).float()
        squared_distances = compute_squared_distances(pool.whitened_features, pool.whitened_features)
        conflicts = squared_distances < self.min_squared_distance
        survivor_indices = select_by_herding(pool.embeddings, rewards, conflicts, count)
        if self.archive:
            is_duplicate = self._find_duplicates(squared_distances)
            self.archive.add(_select_for_archive(pool, survivor_indices, is_duplicate, mean_embedding))
        return survivor_indices


def _select_for_archive(
    pool: Candidates, survivor_indices: Tensor, is_duplicate: Tensor, mean_embedding: Tensor
) -> Candidates:
    """Return the lowest-cost eliminated candidates.

    Shards cannot compare their candidates with each other, so a near duplicate of a survivor or of a better
    candidate is excluded here.
    """
    survivor_similarity = pool.embeddings @ pool.embeddings[survivor_indices].mean(0)
    costs = (survivor_similarity - pool.compute_rewards(mean_embedding)).index_fill_(0, survivor_indices, -torch.inf)
    ranks = costs.argsort(stable=True).argsort()
    exclusions = EXCLUSION_VIOLATION * (is_duplicate & (ranks[:, None] > ranks)).any(1)
    eliminated_indices = (costs + exclusions).argsort(stable=True)[len(survivor_indices) :]
    archived_count = math.ceil(ARCHIVED_FRACTION * len(eliminated_indices))
    return pool._replace(violations=pool.violations + exclusions).select(eliminated_indices[:archived_count])


def _load_tensors(prefix: str, state: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: values.to(device) for name, values in strip_prefix(prefix, state).items()}
