"""The default engine: our own modules behind the `Network` interface."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from stylegan3_icso.networks.discriminator import FINAL_SIZE, Discriminator, ScaledParameters
from stylegan3_icso.networks.generator import Generator, SynthesisWeights
from stylegan3_icso.networks.metadata import CheckpointMetadata
from stylegan3_icso.networks.network import Network, choose_batch_size
from stylegan3_icso.networks.precision import EXACT, PRECISION_CONFIGS, PrecisionConfig
from stylegan3_icso.utils.device import disable_tf32


class BuiltinNetwork(Network):
    """Wraps a `Generator` and a `Discriminator`, and moves them to `device` in place.

    Derived weights are cached, so create another instance after any parameter changes.
    """

    engine = "builtin"

    def __init__(
        self,
        generator: Generator,
        discriminator: Discriminator | None,
        device: torch.device,
        precision: str,
        metadata: CheckpointMetadata | None = None,
    ) -> None:
        super().__init__(device, precision, metadata)
        self.generator = generator.to(device)
        self.discriminator = discriminator.to(device) if discriminator else None
        self._synthesis_weights: dict[torch.dtype, SynthesisWeights] = {}
        self._discriminator_weights: dict[torch.dtype, ScaledParameters] = {}
        spec = generator.spec
        self.z_dim = spec.z_dim
        self.w_dim = spec.w_dim
        self.num_ws = spec.num_ws
        self.num_classes = spec.num_classes
        self.resolution = spec.resolution
        self.channels = spec.image_channels
        self.is_rotation_equivariant = spec.radial
        self.batch_size = choose_batch_size(max(signal.channels * signal.size**2 for signal in spec.signals), device)

    @property
    def _precision_config(self) -> PrecisionConfig:
        return EXACT if self._exact_filters else PRECISION_CONFIGS[self.precision]

    def _map(self, z: Tensor, c: Tensor | None, psi: float) -> Tensor:
        w = self.generator.mapping(z, c)
        return w if psi == 1 else self.generator.w_avg.lerp(w, psi)

    def _synthesize(self, w: Tensor, transform: Tensor | None) -> Tensor:
        config = self._precision_config
        if config.dtype not in self._synthesis_weights:
            with torch.inference_mode(False), torch.no_grad():
                self._synthesis_weights[config.dtype] = self.generator.prepare_weights(config)
        with disable_tf32():
            return self.generator(w, transform, config, weights=self._synthesis_weights[config.dtype])

    def _get_discriminator_weights(self) -> ScaledParameters:
        assert self.discriminator
        config = self._precision_config
        if config.dtype not in self._discriminator_weights:
            with torch.inference_mode(False), torch.no_grad():
                self._discriminator_weights[config.dtype] = self.discriminator.prepare_weights(config)
        return self._discriminator_weights[config.dtype]

    def _select_discriminator_precision(self) -> AbstractContextManager[None]:
        """Allow TF32 in the fp32 blocks if other blocks use fp16 or bf16, which have at most TF32's precision."""
        dtypes = {weight.dtype for weight in self._get_discriminator_weights().values()}
        return disable_tf32() if dtypes == {torch.float32} else nullcontext()

    def _extract_features(self, images: Tensor) -> Tensor:
        assert self.discriminator
        with self._select_discriminator_precision():
            return self.discriminator.forward_features(images, self._get_discriminator_weights())

    def _discriminate(self, images: Tensor, c: Tensor | None) -> Tensor:
        assert self.discriminator
        minibatch_std = self._get_constant_minibatch_std(
            self._compute_minibatch_std, self.discriminator.spec.group_size
        )
        with self._select_discriminator_precision():
            features = self._extract_features(images)
            return self.discriminator.forward_head(features, minibatch_std, c, self._get_discriminator_weights())

    def _compute_minibatch_std(self, images: Tensor) -> Tensor:
        assert self.discriminator
        features = self.extract_discriminator_features(images).unflatten(1, (-1, FINAL_SIZE, FINAL_SIZE))
        return self.discriminator.compute_minibatch_std(features)
