"""A training step as a list of phases, and the state from which the next step can be reproduced."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from stylegan3_icso.checkpoints.native import add_prefix, strip_prefix
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.training.adaptive_augment import MAX_PROBABILITY, AugmentController
from stylegan3_icso.training.batches import Batch, sample_batch
from stylegan3_icso.training.buffers import BufferSnapshot
from stylegan3_icso.training.discriminators import TrainingDiscriminator
from stylegan3_icso.training.ema import GeneratorEma
from stylegan3_icso.training.latent_centering import LatentCentering
from stylegan3_icso.training.objective import AdversarialObjective
from stylegan3_icso.training.optimizer import NamedOptimizer
from stylegan3_icso.training.phase import Phase, PhaseResult
from stylegan3_icso.training.recipe import FAST, NVIDIA, Recipe
from stylegan3_icso.training.statistics import RunningStatistics
from stylegan3_icso.training.token_discriminator import HEAD_LEARNING_RATE, TokenDiscriminator
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.loss_scaling import LossScaler

ADAM_BETA2 = 0.99
MAX_CPU_ACTIVATION_VALUES = 10**8
PENALTY_INITIAL_LOSS_SCALE = 2.0**14  # shared between the two backward passes
PENALTY_GROWTH_INTERVAL = 50  # updates of the penalty phase

LatentSearch = Callable[[Tensor, Tensor | None, int], Tensor]  # (z, c, step index) to the improved z


class Trainer:
    """Trains `generator` against `discriminators`. `latent_search` improves the latents of the discriminator phase."""

    def __init__(
        self,
        generator: Generator,
        discriminators: Sequence[TrainingDiscriminator],
        recipe: Recipe,
        device: torch.device,
        distributed: DistributedContext = DistributedContext(),  # noqa: B008
        latent_search: LatentSearch | None = None,
        token_discriminator: TokenDiscriminator | None = None,
    ) -> None:
        self.generator = generator.to(device).requires_grad_(False)
        self.discriminators = discriminators
        self.token_discriminator = token_discriminator
        for module in self._get_discriminator_modules().values():
            module.to(device).requires_grad_(False)
        self.recipe = recipe
        self.device = device
        self.distributed = distributed
        self.latent_search = latent_search
        self.step_count = 0
        self.micro_batch_limit = 0  # set after an OutOfMemoryError; 0 means none
        self._latent_centering = LatentCentering(generator) if recipe.name == FAST else None
        self.ema = GeneratorEma(generator)
        max_probability = 1.0 if recipe.name == NVIDIA else MAX_PROBABILITY
        self.augment_controller = AugmentController(recipe.augment_target, max_probability).to(device)
        self.statistics = RunningStatistics().to(device)
        self.optimizers = self._create_optimizers()
        self.phases = {phase.name: phase for phase in self._create_phases()}
        self._group_size = math.lcm(*(discriminator.group_size for discriminator in discriminators))
        self._max_micro_batch_size = self._get_max_micro_batch_size()

    @property
    def images_seen(self) -> int:
        return self.step_count * self.recipe.batch

    @property
    def micro_batch_size(self) -> int:
        """The number of samples per forward pass: a multiple of every discriminator's group size."""
        size = self._max_micro_batch_size
        if self.micro_batch_limit:
            size = min(size, self.micro_batch_limit)
        return max(size // self._group_size, 1) * self._group_size

    def sample_batch(self, pixels: Tensor, labels: Tensor | None) -> Batch:
        """Return this rank's input for the next step, from uint8 `pixels` [M, C, H, W] and class `labels` [M]."""
        spec = self.generator.spec
        return sample_batch(pixels, labels, self.step_count, self.recipe, spec, self.device, self.distributed)

    def run_step(self, batch: Batch) -> None:
        """Run the phases that are due, then update the EMA and the augmentation probability.

        Only an update of the token discriminator's transport map synchronizes with the host. Without
        `latent_search`, the other operators depend only on which phases are due and on whether `batch.blur_taps` is
        None.
        """
        if decay_steps := self.recipe.rate_decay_steps:
            learning_rate = self.recipe.generator_rate / math.sqrt(1 + self.step_count / decay_steps)
            self.optimizers["generator"].set_learning_rate(learning_rate)
        results = {}
        for name, phase in self.phases.items():
            if self.step_count % phase.interval:
                continue
            if name == "discriminator" and self.latent_search:
                z = self.latent_search(batch.discriminator_z, batch.c, self.step_count)
                batch = batch._replace(discriminator_z=z, fake=None)
            results[name], batch = self._run_phase(phase, batch)
            self.statistics.add_totals(results[name].totals)
        self.ema.update_average(batch.ema_weight * results["generator"].is_applied)
        if self.recipe.augment:
            sign_totals = results["discriminator"].totals["real_sign"]
            self.augment_controller.update_probability(sign_totals, batch.probability_step)
        if self.token_discriminator:
            self.token_discriminator.update_transport_if_due(self.step_count)
        self.step_count += 1

    def pop_statistics(self) -> dict[str, float]:
        """Return the means since the last call, and the current augmentation probability and loss scales."""
        values = self.statistics.pop_means()
        values["augment_probability"] = float(self.augment_controller.probability)
        for name, phase in self.phases.items():
            if phase.scaler.enabled:
                values[f"{name}_loss_scale"] = float(phase.scaler.scale)
        return values

    def state_dict(self) -> dict[str, Tensor]:
        """Return the restart state. Its tensors share memory with the trainer."""
        state = {"step_count": torch.tensor(self.step_count), "micro_batch_limit": torch.tensor(self.micro_batch_limit)}
        for prefix, component in self._get_stateful_components().items():
            state |= add_prefix(prefix, component.state_dict())
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict`."""
        self.step_count = int(state["step_count"])
        self.micro_batch_limit = int(state["micro_batch_limit"])
        for prefix, component in self._get_stateful_components().items():
            component.load_state_dict(strip_prefix(prefix, state))

    def _get_discriminator_modules(self) -> dict[str, nn.Module]:
        modules = {discriminator.name: discriminator.module for discriminator in self.discriminators}
        if self.token_discriminator:
            modules[self.token_discriminator.name] = self.token_discriminator.module
        return modules

    def _get_stateful_components(self) -> dict[str, Any]:
        return {
            "generator": self.generator,
            "generator_ema": self.ema.module,
            "augment_controller": self.augment_controller,
            "statistics": self.statistics,
            **self._get_discriminator_modules(),
            **{f"optimizer.{role}": optimizer for role, optimizer in self.optimizers.items()},
            **{f"loss_scaler.{name}": phase.scaler for name, phase in self.phases.items()},
        }

    def _create_optimizers(self) -> dict[str, NamedOptimizer]:
        """Parameters have the names of their tensors in the restart state."""
        recipe = self.recipe
        generator_parameters = dict(self.generator.named_parameters("generator"))
        muon_names = []
        if recipe.name == FAST:
            layer_names = ["input", *(f"layers.{index}" for index in range(len(self.generator.layers)))]
            muon_names = [f"generator.{name}.weight" for name in layer_names]
        discriminator_parameters = {
            f"{discriminator.name}.{name}": parameter
            for discriminator in self.discriminators
            for name, parameter in discriminator.get_trainable_parameters().items()
        }
        # The lazy penalty adds updates, so the learning rate and beta2 are corrected (StyleGAN2, appendix B).
        lazy_ratio = recipe.penalty_interval / (recipe.penalty_interval + 1)
        discriminator_rate = recipe.discriminator_rate * lazy_ratio
        head_rates = {}
        if token_discriminator := self.token_discriminator:
            head_parameters = dict(token_discriminator.module.named_parameters(token_discriminator.name))
            discriminator_parameters |= head_parameters
            head_rates = dict.fromkeys(head_parameters, HEAD_LEARNING_RATE)
        return {
            "generator": NamedOptimizer(
                generator_parameters, recipe.generator_rate, (recipe.generator_momentum, ADAM_BETA2), muon_names
            ),
            "discriminator": NamedOptimizer(
                discriminator_parameters, discriminator_rate, (0.0, ADAM_BETA2**lazy_ratio), other_rates=head_rates
            ),
        }

    def _create_phases(self) -> list[Phase]:
        recipe = self.recipe
        objective = AdversarialObjective(
            self.generator,
            self.discriminators,
            recipe,
            self.augment_controller.probability,
            self.distributed.world_size,
            self.token_discriminator,
            self._latent_centering,
        )
        create_scaler = partial(LossScaler, self.device, recipe.precision == "fp16")
        phases = [
            Phase(
                name="generator",
                optimizer=self.optimizers["generator"],
                scaler=create_scaler(),
                compute_loss=objective.compute_generator_loss,
                running_buffers=objective.get_generator_phase_buffers(),
                update_context=self._latent_centering.reparameterize if self._latent_centering else nullcontext,
            ),
            Phase(
                name="discriminator",
                optimizer=self.optimizers["discriminator"],
                scaler=create_scaler(),
                compute_loss=objective.compute_discriminator_loss,
                running_buffers=objective.get_discriminator_phase_buffers(),
            ),
        ]
        if recipe.gamma and any(discriminator.has_gradient_penalty for discriminator in self.discriminators):
            scaler = create_scaler(PENALTY_INITIAL_LOSS_SCALE, PENALTY_GROWTH_INTERVAL)
            penalty_phase = Phase(
                name="penalty",
                optimizer=self.optimizers["discriminator"],
                scaler=scaler,
                compute_loss=partial(objective.compute_penalty_loss, scaler=scaler),
                interval=recipe.penalty_interval,
            )
            phases.append(penalty_phase)
        return phases

    def _run_phase(self, phase: Phase, batch: Batch) -> tuple[PhaseResult, Batch]:
        """Only the gradient computation is retried after an OutOfMemoryError, since it calls no collective."""
        snapshot = BufferSnapshot(phase.running_buffers)
        while True:
            try:
                statistics, next_batch = phase.accumulate_gradients(batch, self.micro_batch_size)
            except torch.OutOfMemoryError:
                snapshot.restore_buffers()
                phase.optimizer.clear_gradients()
                if self.micro_batch_size == self._group_size:
                    raise
                self.micro_batch_limit = self.micro_batch_size // 2
            else:
                return phase.apply_gradients(statistics, snapshot, self.distributed), next_batch

    def _get_max_micro_batch_size(self) -> int:
        """A CPU process is killed without an OutOfMemoryError, so its activations are limited to about 1 GB."""
        local_batch_size = self.recipe.batch // self.distributed.world_size
        if self.device.type != "cpu":
            return local_batch_size
        values_per_sample = sum(signal.channels * signal.size**2 for signal in self.generator.spec.signals)
        return min(local_batch_size, MAX_CPU_ACTIVATION_VALUES // values_per_sample)
