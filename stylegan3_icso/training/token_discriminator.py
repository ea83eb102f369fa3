"""The losses of the fast recipe on the tokens of a frozen DINO ViT: adversarial heads, and the Frechet distance."""

from torch import Tensor, nn

from stylegan3_icso.features.backbone import Backbone
from stylegan3_icso.training import losses
from stylegan3_icso.training.center_loss import CenterLoss
from stylegan3_icso.training.frechet_loss import FrechetLoss
from stylegan3_icso.training.real_tokens import RealTokens, extract_tokens
from stylegan3_icso.training.token_heads import TokenHeads

HEAD_LEARNING_RATE = 0.002
PATCH_FRECHET_WEIGHT = 8
PATCH_HALF_LIFE_STEPS = 3  # with a longer one, the generator cycles through the modes instead of covering them
# The mean token of each image has its own loss, or some images would show only background and others only objects.
IMAGE_FRECHET_WEIGHT = 6
IMAGE_HALF_LIFE = 100  # images
TRANSPORT_INTERVAL = 5  # steps; each update is of one class
MAX_CLASSES = 50  # the time and memory of the Frechet loss are linear in the classes


class TokenDiscriminator:
    """`module` is the part that is trained and saved. A class argument `c` is one-hot [N, K], or None."""

    name = "token_discriminator"

    def __init__(self, backbone: Backbone, real: RealTokens, local_batch_size: int, has_center_loss: bool) -> None:
        self._backbone = backbone
        self._real = real
        self._class_count = real.class_count
        self._heads = TokenHeads(len(backbone.channels), backbone.channels[0], self._class_count)
        self._patch_loss = FrechetLoss(real.patches.iterate_classes(), PATCH_HALF_LIFE_STEPS * local_batch_size)
        self._image_loss = FrechetLoss(real.image_means, IMAGE_HALF_LIFE)
        self.module = nn.ModuleDict(
            {"heads": self._heads, "patch_loss": self._patch_loss, "image_loss": self._image_loss}
        )
        self._frechet_losses = [self._patch_loss, self._image_loss]
        self._center_loss = CenterLoss(real) if has_center_loss else None
        if self._center_loss:
            self.module["center_loss"] = self._center_loss
            self._frechet_losses.append(self._center_loss.frechet_loss)

    def extract_tokens(self, images: Tensor) -> Tensor:
        """Return the standardized tokens [N, S, T, D] of `images` [N, C, H, W]."""
        return self._real.standardize(extract_tokens(self._backbone, images))

    def compute_generator_losses(self, tokens: Tensor, c: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the heads' loss [N] for generated `tokens`, and the other losses. Updates `get_running_buffers()`."""
        c = _fill_classes(c, tokens)
        image_means = tokens.mean(2, keepdim=True)
        self._patch_loss.update_moments(tokens, c)
        self._image_loss.update_moments(image_means, c)
        patch_loss = PATCH_FRECHET_WEIGHT * self._patch_loss(tokens, c)
        image_loss = IMAGE_FRECHET_WEIGHT * self._image_loss(image_means, c)
        adversarial_loss = losses.compute_real_loss(self._heads(tokens, c)).mean(2).sum(1)
        other_loss = patch_loss + image_loss
        if self._center_loss:
            other_loss = other_loss + self._center_loss.compute_generator_loss(tokens, c)
        return adversarial_loss, other_loss

    def compute_discriminator_loss(self, tokens: Tensor, c: Tensor | None, noise: Tensor) -> Tensor:
        """Return the heads' loss [N] on generated `tokens`, and on real ones that uniform `noise` [N, L] selects."""
        c = _fill_classes(c, tokens)
        fake_losses = losses.compute_fake_loss(self._heads(tokens, c))
        real_tokens = self._real.patches.sample_tokens(c.argmax(1), noise)
        real_losses = losses.compute_real_loss(self._heads(real_tokens, c))
        loss = (fake_losses.mean(2) + real_losses.mean(2)).sum(1)
        if self._center_loss:
            loss = loss + self._center_loss.compute_discriminator_loss(tokens, c, noise)
        return loss

    def update_transport_if_due(self, step_index: int) -> None:
        """Recompute the transport maps of each class in turn."""
        update_index, remainder = divmod(step_index, TRANSPORT_INTERVAL)
        if remainder == 0:
            for loss in self._frechet_losses:
                loss.update_transport(update_index % self._class_count)

    def get_running_buffers(self) -> list[Tensor]:
        """Return the buffers that `compute_generator_losses` updates in place."""
        return [buffer for loss in self._frechet_losses for buffer in (loss.mean, loss.second_moment)]


def _fill_classes(c: Tensor | None, tokens: Tensor) -> Tensor:
    return tokens.new_ones(len(tokens), 1) if c is None else c
