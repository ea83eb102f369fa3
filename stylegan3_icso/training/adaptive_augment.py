"""The controller that sets the augmentation probability from the discriminator's overfitting."""

import torch
from torch import Tensor, nn

from stylegan3_icso.training.recipe import Recipe

MAX_PROBABILITY = 0.8
ADJUSTMENT_INTERVAL = 4  # steps


def compute_probability_step(recipe: Recipe, step_index: int) -> float:
    """Return the size of the adjustment that follows step `step_index`, or 0 if none does."""
    if (step_index + 1) % ADJUSTMENT_INTERVAL:
        return 0.0
    return ADJUSTMENT_INTERVAL * recipe.batch / 1000 / recipe.augment_kimg


class AugmentController(nn.Module):
    """Raises `probability` while the mean sign of the real logits is above `target`, and lowers it otherwise."""

    probability: Tensor
    sign_totals: Tensor  # [2]: the sum and count of signs since the last adjustment

    def __init__(self, target: float, max_probability: float = MAX_PROBABILITY) -> None:
        super().__init__()
        self.target = target
        self.max_probability = max_probability
        self.register_buffer("probability", torch.zeros([]))
        self.register_buffer("sign_totals", torch.zeros(2))

    def update_probability(self, sign_totals: Tensor, probability_step: Tensor) -> None:
        """Add one step's `sign_totals` [2], then adjust by the scalar `probability_step` unless that is 0."""
        self.sign_totals += sign_totals
        sign_sum, sign_count = self.sign_totals
        direction = (sign_sum / sign_count - self.target).nan_to_num().sign()  # 0 if every update was skipped
        self.probability.addcmul_(direction, probability_step).clamp_(0, self.max_probability)
        self.sign_totals *= probability_step == 0
