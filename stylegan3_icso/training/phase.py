"""One optimizer update: gradient accumulation, all-reduce, loss scaling and rollback, all on the device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from stylegan3_icso.training.batches import Batch
from stylegan3_icso.training.buffers import BufferSnapshot
from stylegan3_icso.training.objective import LossOutput
from stylegan3_icso.training.optimizer import NamedOptimizer
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.loss_scaling import MIN_SCALE, LossScaler


class PhaseResult(NamedTuple):
    is_applied: Tensor  # boolean scalar; false if the update was skipped
    totals: dict[str, Tensor]  # for each statistic, its sum and count [2] over all ranks


@dataclass(kw_only=True)
class Phase:
    name: str
    optimizer: NamedOptimizer
    scaler: LossScaler
    compute_loss: Callable[[Batch], LossOutput]
    interval: int = 1  # steps
    running_buffers: Sequence[Tensor] = ()  # those that `compute_loss` updates in place
    update_context: Callable[[], AbstractContextManager[None]] = nullcontext  # entered with the final gradients

    def accumulate_gradients(self, batch: Batch, micro_batch_size: int) -> tuple[list[dict[str, Tensor]], Batch]:
        """Add the scaled gradient of the mean loss to `.grad`.

        Return the statistics of each micro-batch, and `batch` with the fields that this phase adds.
        """
        batch_size = len(batch.real)
        statistics = []
        batch_fields = []
        self.optimizer.set_requires_grad(True)
        try:
            for start in range(0, batch_size, micro_batch_size):
                output = self.compute_loss(batch.select_samples(slice(start, start + micro_batch_size)))
                self.scaler.scale_loss(output.loss.sum() / batch_size).backward()
                statistics.append({name: values.detach() for name, values in output.statistics.items()})
                batch_fields.append(output.batch_fields)
        finally:
            self.optimizer.set_requires_grad(False)
        added: dict[str, Any] = {name: torch.cat([fields[name] for fields in batch_fields]) for name in batch_fields[0]}
        return statistics, batch._replace(**added)

    def apply_gradients(
        self, statistics: list[dict[str, Tensor]], snapshot: BufferSnapshot, distributed: DistributedContext
    ) -> PhaseResult:
        """Average the result of `accumulate_gradients` over the ranks and update the parameters.

        If a statistic, gradient or running buffer is not finite on any rank, every rank keeps its parameters and
        optimizer state, and restores its running buffers from `snapshot`.
        """
        values = torch.cat([torch.stack(list(micro_batch.values())) for micro_batch in statistics], dim=1)  # [S, N]
        sums = values.sum(1)
        gradients = self.optimizer.get_gradients()
        distributed.all_reduce_mean([*gradients, *self.running_buffers, sums])

        is_forward_finite = parameters_to_vector([sums, *self.running_buffers]).sum().abs() < torch.inf
        is_applied = self.scaler.unscale_gradients(gradients) & is_forward_finite
        skip_totals = self._count_skipped_update(is_applied)
        with self.update_context():
            self.optimizer.update_parameters(self.scaler, is_applied)
        self.optimizer.clear_gradients()
        snapshot.restore_buffers(unless=is_applied)

        local_totals = torch.stack([sums, torch.full_like(sums, values.shape[1])], dim=1)
        totals = torch.where(is_applied, local_totals * distributed.world_size, 0)
        return PhaseResult(is_applied, dict(zip(statistics[0], totals, strict=True)) | skip_totals)

    def _count_skipped_update(self, is_applied: Tensor) -> dict[str, Tensor]:
        """A skip is a routine overflow while the loss scale can still fall, and a numerical failure otherwise."""
        is_skipped = is_applied.logical_not()
        if self.scaler.enabled:
            is_overflow = is_skipped & (self.scaler.scale > MIN_SCALE)
            flags = {"overflow_updates": is_overflow, "non_finite_updates": is_skipped ^ is_overflow}
        else:
            flags = {"non_finite_updates": is_skipped}
        skip_counts = torch.stack(list(flags.values())).float()
        totals = torch.stack([skip_counts, torch.ones_like(skip_counts)], dim=1)
        return dict(zip(flags, totals, strict=True))
