"""Muon (Jordan et al. 2024): momentum whose update to each weight matrix is orthogonalized.

`torch.optim.Muon` accepts only 2-D parameters, computes in bf16, and cannot skip an update without synchronizing.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of the odd quintic that is applied to each singular value


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return `matrices` [B, M, N] with their singular values moved to about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-20)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon:
    """Updates weights [out, in, ...] by steps whose root mean square is about `learning_rate`."""

    def __init__(self, named_parameters: Mapping[str, nn.Parameter], learning_rate: float, momentum: float) -> None:
        self.learning_rate = learning_rate
        self._named_parameters = named_parameters
        self._momentum = momentum
        self._averages = {name: torch.zeros_like(parameter) for name, parameter in named_parameters.items()}
        self._names_by_shape: dict[torch.Size, list[str]] = {}
        for name, parameter in named_parameters.items():
            self._names_by_shape.setdefault(parameter.shape, []).append(name)

    @torch.no_grad()
    def update_parameters(self, is_applied: Tensor) -> None:
        """Take a step along the gradients, unless the boolean scalar `is_applied` is false."""
        for name, parameter in self._named_parameters.items():
            assert parameter.grad is not None
            average = self._averages[name]
            torch.where(is_applied, parameter.grad.lerp(average, self._momentum), average, out=average)
        for shape, names in self._names_by_shape.items():
            directions = orthogonalize_matrices(torch.stack([self._averages[name] for name in names]).flatten(2))
            steps = directions * (is_applied * self.learning_rate * math.sqrt(max(directions.shape[1:])))
            for name, step in zip(names, steps, strict=True):
                self._named_parameters[name].sub_(step.view(shape))

    def state_dict(self) -> dict[str, Tensor]:
        """Return the average gradient of each parameter, as `<name>.momentum`."""
        return {f"{name}.momentum": average for name, average in self._averages.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict` from `state`, which can have other entries too."""
        for name, average in self.state_dict().items():
            average.copy_(state[name])
