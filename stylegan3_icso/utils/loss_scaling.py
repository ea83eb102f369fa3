"""Loss scaling, which keeps fp16 gradients above the underflow threshold (Micikevicius et al. 2018).

All state is on the device and no function here synchronizes with the host. `torch.amp.GradScaler` does not cover
input gradients or a second derivative, and does not return its overflow flag.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

DEFAULT_INITIAL_SCALE = 2.0**10
DEFAULT_GROWTH_INTERVAL = 250
MIN_SCALE = 1.0
MAX_SCALE = 2.0**24
INPUT_GRADIENT_SCALE = 2.0**8


def get_input_gradient_scale(precision: str) -> float:
    """Return the `scale` for `compute_input_gradient` of a sum of discriminator logits at `precision`.

    It is a constant, so that the gradient of one sample does not depend on which samples were processed earlier.
    """
    return INPUT_GRADIENT_SCALE if precision == "fp16" else 1.0


def compute_input_gradient(
    outputs: Tensor, inputs: Tensor, scale: Tensor | float = 1.0, create_graph: bool = False
) -> Tensor:
    """Return the gradient of `outputs.sum()` with respect to float32 `inputs`, in the shape of `inputs`.

    The backward pass runs on values multiplied by `scale`, and the result is divided by it. Elements that overflowed
    are not finite.
    """
    if not isinstance(scale, Tensor) and scale == 1:
        return torch.autograd.grad(outputs.sum(), inputs, create_graph=create_graph)[0]
    scaled_sum = outputs.float().sum() * scale
    return torch.autograd.grad(scaled_sum, inputs, create_graph=create_graph)[0] / scale


class LossScaler:
    """A dynamic scale: halved after a non-finite gradient, doubled after `growth_interval` finite ones.

    With `enabled=False` nothing is scaled, and updates with a non-finite gradient are still skipped.

        scaler.scale_loss(loss).backward()
        is_finite = scaler.unscale_gradients(gradients)
        ...  # optionally clip the gradients
        scaler.step_optimizer(optimizer, is_finite)
    """

    def __init__(
        self,
        device: torch.device,
        enabled: bool,
        initial_scale: float = DEFAULT_INITIAL_SCALE,
        growth_interval: int = DEFAULT_GROWTH_INTERVAL,
    ) -> None:
        self.enabled = enabled
        self.growth_interval = growth_interval
        self.scale = torch.full([], initial_scale, dtype=torch.float32, device=device)
        self._finite_step_count = torch.zeros([], dtype=torch.int32, device=device)

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Return `loss` multiplied by the current scale."""
        return loss.float() * self.scale if self.enabled else loss

    def get_inner_scale(self) -> Tensor | float:
        """Return the `scale` for an input gradient that the loss contains, such as that of a gradient penalty.

        The second backward pass carries the outer scale divided by the inner one, so the square root gives both
        passes the same factor, and an overflow in either lowers both.
        """
        return self.scale.sqrt() if self.enabled else 1.0

    def unscale_gradients(self, gradients: Sequence[Tensor]) -> Tensor:
        """Divide float32 `gradients` by the scale in place. Return a boolean scalar: whether their norm is finite."""
        if self.enabled:
            torch._foreach_mul_(list(gradients), self.scale.reciprocal())
        return torch.nn.utils.get_total_norm(gradients) < torch.inf

    def step_optimizer(self, optimizer: torch.optim.Optimizer, is_finite: Tensor) -> None:
        """Step the fused `optimizer` if the boolean scalar `is_finite` is true, then update the scale."""
        if not optimizer.defaults.get("fused"):
            raise ValueError("optimizer must have fused=True: only fused optimizers skip an update on the device")
        found_inf = is_finite.logical_not().float()
        optimizer.found_inf = found_inf  # type: ignore[attr-defined]
        optimizer.step()
        if self.enabled:
            torch._amp_update_scale_(self.scale, self._finite_step_count, found_inf, 2.0, 0.5, self.growth_interval)
            self.scale.clamp_(MIN_SCALE, MAX_SCALE)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the scale and the number of finite updates since it last changed."""
        return {"scale": self.scale, "finite_step_count": self._finite_step_count}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict`."""
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
