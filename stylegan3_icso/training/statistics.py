"""Running means of training statistics, accumulated on the device."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

STATISTIC_NAMES = (  # keys of log.jsonl
    "generator_loss",
    "discriminator_loss",
    "penalty",
    "token_loss",
    "real_logit",
    "fake_logit",
    "real_sign",
    "non_finite_updates",
    "overflow_updates",
)


class RunningStatistics(nn.Module):
    """Holds one buffer [2], a sum and a count, for each of STATISTIC_NAMES."""

    def __init__(self) -> None:
        super().__init__()
        for name in STATISTIC_NAMES:
            self.register_buffer(name, torch.zeros(2))

    def add_totals(self, totals: Mapping[str, Tensor]) -> None:
        """Add a sum and a count [2] to each named statistic."""
        torch._foreach_add_([self.get_buffer(name) for name in totals], list(totals.values()))

    def pop_means(self) -> dict[str, float]:
        """Return the mean of each statistic that has values, and reset all. Synchronizes with the host."""
        buffers = [self.get_buffer(name) for name in STATISTIC_NAMES]
        totals = torch.stack(buffers).tolist()
        torch._foreach_zero_(buffers)
        return {name: total / count for name, (total, count) in zip(STATISTIC_NAMES, totals, strict=True) if count}
