"""Losses on the center of a class crop, where its box is.

A defect covers at most a ninth of its crop, so losses over all tokens hardly depend on whether it is drawn.
"""

from torch import Tensor, nn

from stylegan3_icso.training import losses
from stylegan3_icso.training.frechet_loss import FrechetLoss
from stylegan3_icso.training.real_tokens import RealTokens, select_center_tokens
from stylegan3_icso.training.token_heads import TokenHeads

FRECHET_WEIGHT = 8
FRECHET_HALF_LIFE = 25  # images of one class
ADVERSARIAL_WEIGHT = 3


class CenterLoss(nn.Module):
    """Arguments are standardized `tokens` [N, S, T, D] of whole generated images, and one-hot classes `c` [N, K]."""

    def __init__(self, real: RealTokens) -> None:
        super().__init__()
        self._real = real
        block_count, _, channels = real.mean.shape
        self.heads = TokenHeads(block_count, channels, real.class_count)
        self.frechet_loss = FrechetLoss(real.centers.iterate_classes(), FRECHET_HALF_LIFE)

    def compute_generator_loss(self, tokens: Tensor, c: Tensor) -> Tensor:
        """Return the loss [N], and update the moments of `frechet_loss`."""
        centers = select_center_tokens(tokens)
        self.frechet_loss.update_moments(centers, c)
        adversarial_loss = losses.compute_real_loss(self.heads(centers, c)).mean(2).sum(1)
        return ADVERSARIAL_WEIGHT * adversarial_loss + FRECHET_WEIGHT * self.frechet_loss(centers, c)

    def compute_discriminator_loss(self, tokens: Tensor, c: Tensor, noise: Tensor) -> Tensor:
        """Return the heads' loss [N]. Uniform `noise` [N, L] selects the real tokens.

        Half of the negatives are real: tokens from anywhere in the crops, and the centers of other classes. The heads
        then recognize the class, and not only a real image.
        """
        real = self._real
        class_indices = c.argmax(1)
        real_negatives = [real.patches.sample_tokens(class_indices, noise)]
        if real.class_count > 1:
            other_indices = (class_indices + 1 + (noise[:, 0] * (real.class_count - 1)).long()) % real.class_count
            real_negatives.append(real.centers.sample_tokens(other_indices, noise))
        fake_loss, *real_negative_losses = (
            losses.compute_fake_loss(self.heads(negatives, c)).mean(2)
            for negatives in (select_center_tokens(tokens), *real_negatives)
        )
        negative_loss = (fake_loss + sum(real_negative_losses) / len(real_negative_losses)) / 2
        positives = real.centers.sample_tokens(class_indices, noise)
        return (negative_loss + losses.compute_real_loss(self.heads(positives, c)).mean(2)).sum(1)
