"""The interface between the trainer and a discriminator, and its implementation for StyleGAN's."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from stylegan3_icso.networks.discriminator import Discriminator, EqualizedConv2d
from stylegan3_icso.networks.precision import PrecisionConfig


class TrainingDiscriminator(ABC):
    """One term of the adversarial loss. It returns a list of logits [N, patches], with one entry per head."""

    name: str  # the prefix of its tensors in the restart state
    module: nn.Module  # the part that is trained and saved
    has_gradient_penalty = False
    group_size = 1  # a micro-batch must be a multiple of this

    @abstractmethod
    def compute_logits(self, images: Tensor, c: Tensor | None) -> list[Tensor]:
        """Return the logits of `images` [N, C, H, W] with one-hot classes `c` [N, num_classes]. Changes no buffer."""

    @abstractmethod
    def compute_training_logits(self, images: Tensor, c: Tensor | None) -> list[Tensor]:
        """Return the logits of a generated and a real batch, concatenated in `images`. May update running buffers."""

    def get_trainable_parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters that the optimizer updates, by their names in `module`."""
        return dict(self.module.named_parameters())

    def get_running_buffers(self) -> list[Tensor]:
        """Return the buffers that `compute_training_logits` updates in place."""
        return []


class PixelDiscriminator(TrainingDiscriminator):
    """StyleGAN's discriminator, with its first `frozen_layer_count` convolutions frozen."""

    name = "discriminator"
    module: Discriminator
    has_gradient_penalty = True

    def __init__(self, module: Discriminator, precision_config: PrecisionConfig, frozen_layer_count: int = 0) -> None:
        self.module = module
        self.group_size = module.spec.group_size or 1
        self._precision_config = precision_config
        self._frozen_layer_count = frozen_layer_count

    def compute_logits(self, images: Tensor, c: Tensor | None) -> list[Tensor]:
        return [self.module(images, c, self._precision_config)[:, None]]

    def compute_training_logits(self, images: Tensor, c: Tensor | None) -> list[Tensor]:
        return [self.module(images, c, self._precision_config, batch_count=2)[:, None]]

    def get_trainable_parameters(self) -> dict[str, nn.Parameter]:
        convolutions = [
            layer
            for layer in self.module.modules()
            if isinstance(layer, EqualizedConv2d) and layer is not self.module.final_conv
        ]
        frozen = {parameter for layer in convolutions[: self._frozen_layer_count] for parameter in layer.parameters()}
        return {name: parameter for name, parameter in self.module.named_parameters() if parameter not in frozen}
