"""The StyleGAN3 generator (Karras et al. 2021, "Alias-Free Generative Adversarial Networks").

Styles scale activations and not weights, so every convolution is an ordinary one. Each layer's fused filter also
applies that layer's demodulation and the next layer's style.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan3_icso.networks.filters import design_low_pass_filter
from stylegan3_icso.networks.mapping import EqualizedLinear, MappingNetwork, create_normal_weight
from stylegan3_icso.networks.precision import FP32, PrecisionConfig
from stylegan3_icso.networks.spec import GeneratorSpec, Signal
from stylegan3_icso.networks.styles import Style, StyleAffines
from stylegan3_icso.ops.convolution import convolve, get_memory_format, pad_channels
from stylegan3_icso.ops.filtered_lrelu.autograd import Modulation
from stylegan3_icso.ops.filtered_lrelu.dispatch import filtered_lrelu
from stylegan3_icso.ops.filtered_lrelu.plan import LRELU_GAIN, Filter, Plan, create_centered_plan
from stylegan3_icso.ops.weight_scaling import normalize_filters


class LayerWeights(NamedTuple):
    """One layer's parameters in the form that its forward pass reads. On CUDA, channels are padded with zeros."""

    convolution: Tensor  # [out, in, K, K], each filter of unit norm, in the activation dtype
    squared: Tensor  # [out, in]: the squares of `convolution`, summed over its taps
    bias: Tensor  # [out]


class SynthesisWeights(NamedTuple):
    """Everything in a forward pass that depends only on the parameters. A frozen network computes it once."""

    style_affines: StyleAffines
    layers: list[LayerWeights]


class SynthesisInput(nn.Module):
    """Fourier features, rotated and translated by the first latent and then by the caller's transform."""

    frequencies: Tensor
    phases: Tensor
    transform: Tensor

    def __init__(self, w_dim: int, signal: Signal) -> None:
        super().__init__()
        self.signal = signal
        self.affine = EqualizedLinear(w_dim, 4)
        self.weight = create_normal_weight(signal.channels, signal.channels)
        frequencies = torch.empty(signal.channels, 2)
        phases = torch.empty(signal.channels)
        if not phases.is_meta:
            nn.init.zeros_(self.affine.weight)
            self.affine.bias.data[0] = 1  # the identity pose
            radii = signal.cutoff * torch.rand(signal.channels, 1).sqrt()  # uniform over the disk
            frequencies = F.normalize(frequencies.normal_()) * radii
            phases.uniform_(-0.5, 0.5)
        self.register_buffer("frequencies", frequencies)
        self.register_buffer("phases", phases)
        self.register_buffer("transform", torch.empty(3, 3) if phases.is_meta else torch.eye(3))

    def forward(self, w: Tensor, transform: Tensor | None, style: Tensor, dtype: torch.dtype) -> Tensor:
        """Return features [N, C, size, size] times `style` [N, C], for `w` [N, w_dim] and `transform` [N, 3, 3]."""
        x = self._sample_waves(self._transform_waves(w, transform))
        x = x.permute(0, 3, 1, 2).to(dtype, memory_format=get_memory_format(x))
        weight = (self.weight / math.sqrt(self.signal.channels))[:, :, None, None]
        return convolve(x, pad_channels(weight, 0)) * style[:, :, None, None].to(dtype)

    def _transform_waves(self, w: Tensor, transform: Tensor | None) -> Tensor:
        """Return each wave's phase as a linear form [N, C, 3] in the output coordinates (x, y, 1)."""
        pose = self.affine(w)
        cos, sin, shift_x, shift_y = (pose / pose[:, :2].norm(dim=1, keepdim=True)).T[:, :, None]
        frequency_x, frequency_y = self.frequencies.T
        rotated_x = frequency_x * cos + frequency_y * sin
        rotated_y = frequency_y * cos - frequency_x * sin
        waves = torch.stack([rotated_x, rotated_y, -rotated_x * shift_x - rotated_y * shift_y], dim=2)
        return waves @ (self.transform if transform is None else transform)

    def _sample_waves(self, waves: Tensor) -> Tensor:
        """Evaluate `waves` [N, C, 3] on the pixel grid [N, size, size, C], attenuating those that would alias."""
        signal = self.signal
        nyquist = signal.sampling_rate / 2
        amplitudes = ((nyquist - waves[:, :, :2].norm(dim=2)) / (nyquist - signal.cutoff)).clamp(0, 1)[:, None]
        pixel_indices = torch.arange(signal.size, device=waves.device)[:, None]
        coordinates = (pixel_indices - (signal.size - 1) / 2) / signal.sampling_rate
        angles_x = math.tau * (coordinates * waves[:, None, :, 0])  # [N, size, C]
        angles_y = math.tau * (coordinates * waves[:, None, :, 1] + (waves[:, :, 2] + self.phases)[:, None])
        # The angle-sum identity needs 4 * size sines per wave, where the direct form needs size ** 2.
        x = (angles_y.sin() * amplitudes)[:, :, None] * angles_x.cos()[:, None]
        return x.addcmul_((angles_y.cos() * amplitudes)[:, :, None], angles_x.sin()[:, None])


class ModulatedConv2d(nn.Module):
    """The parameters of a modulated convolution. Its input is already multiplied by its style."""

    magnitude_ema: Tensor

    def __init__(self, w_dim: int, in_channels: int, out_channels: int, kernel_size: int, clamp: float | None) -> None:
        super().__init__()
        self.clamp = math.inf if clamp is None else clamp
        self.affine = EqualizedLinear(w_dim, in_channels, bias=1)
        self.weight = create_normal_weight(out_channels, in_channels, kernel_size, kernel_size)
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self.register_buffer("magnitude_ema", torch.ones([]))  # mean square of the input before its style

    @torch.no_grad()
    def update_magnitude_ema(self, x: Tensor, style: Tensor, decay: float) -> None:
        """Update `magnitude_ema` from `x` [N, C, H, W], which includes the factor `style` [N, C]."""
        channels = self.weight.shape[1]  # without padding
        norms = torch.linalg.vector_norm(x, dim=(2, 3), dtype=torch.float32) / style
        total_norm = torch.linalg.vector_norm(norms[:, :channels])
        value_count = x[:, :channels].numel()
        self.magnitude_ema.mul_(decay).addcmul_(total_norm, total_norm, value=(1 - decay) / value_count)


class ToRGBLayer(ModulatedConv2d):
    """The final 1x1 convolution, without demodulation or filtering."""

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` [N, in_channels, H, W] to float32 [N, image_channels, H, W]."""
        weight = self.weight * (self.magnitude_ema * self.weight.shape[1]).rsqrt()
        x = convolve(x, pad_channels(weight, 1)).float() + self.bias[:, None, None]
        return x.clamp(-self.clamp, self.clamp)


class SynthesisLayer(ModulatedConv2d):
    """A modulated convolution followed by the filtered leaky ReLU."""

    up_filter: Tensor
    down_filter: Tensor

    def __init__(self, spec: GeneratorSpec, source: Signal, target: Signal, is_critically_sampled: bool) -> None:
        super().__init__(spec.w_dim, source.channels, target.channels, spec.kernel_size, spec.clamp)
        upsampled_rate = target.sampling_rate * spec.oversampling
        self.in_size = source.size + spec.kernel_size - 1
        self.out_size = target.size
        self.up = upsampled_rate // source.sampling_rate
        self.down = spec.oversampling
        up_taps = spec.filter_size * self.up if self.up > 1 else 1
        down_taps = spec.filter_size * self.down if self.down > 1 else 1
        is_radial = spec.radial and not is_critically_sampled
        self.register_buffer("up_filter", design_low_pass_filter(source, up_taps, upsampled_rate))
        self.register_buffer("down_filter", design_low_pass_filter(target, down_taps, upsampled_rate, is_radial))
        self._plans: dict[float, Plan] = {}

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        self._plans = {}
        super()._load_from_state_dict(*arguments, **keywords)

    def get_plan(self, filter_tolerance: float) -> Plan:
        """Return this layer's filter plan, with the downsampling filter truncated at `filter_tolerance`."""
        if filter_tolerance not in self._plans:
            up_filter = Filter.from_taps(self.up_filter.tolist(), gain=self.up**2 * LRELU_GAIN)
            down_filter = Filter.from_taps(self.down_filter.tolist(), tolerance=filter_tolerance)
            self._plans[filter_tolerance] = create_centered_plan(
                self.in_size, self.out_size, self.up, self.down, up_filter, down_filter, self.clamp
            )
        return self._plans[filter_tolerance]

    def forward(
        self, x: Tensor, weights: LayerWeights, demodulation: Tensor, next_style: Style, filter_tolerance: float
    ) -> Tensor:
        """Map `x` [N, in, H, W], which includes this layer's style, to [N, out, H', W'] times `next_style`."""
        x = convolve(x, weights.convolution, padding=self.weight.shape[-1] - 1)
        scale = demodulation * self.magnitude_ema.rsqrt()
        return filtered_lrelu(x, self.get_plan(filter_tolerance), Modulation(scale, weights.bias, next_style.values))


def _compute_demodulations(styles: Sequence[Style], layers: Sequence[LayerWeights]) -> Sequence[Tensor]:
    """Return each layer's factors [N, out] that restore unit variance after its style and convolution."""
    variances = [style.squared @ layer.squared.T for style, layer in zip(styles, layers, strict=True)]
    return (torch.cat(variances, dim=1) + 1e-12).rsqrt().split([len(layer.squared) for layer in layers], dim=1)


class Generator(nn.Module):
    """The mapping network and the synthesis layers. Calling the module runs synthesis only."""

    w_avg: Tensor

    def __init__(self, spec: GeneratorSpec) -> None:
        super().__init__()
        self.spec = spec
        targets = spec.signals[:-1]
        sources = (targets[0], *targets[:-1])
        first_critical_index = spec.num_layers - spec.num_critical_layers
        self.mapping = MappingNetwork(
            spec.z_dim, spec.num_classes, spec.w_dim, spec.num_mapping_layers, spec.mapping_lr_multiplier
        )
        self.register_buffer("w_avg", torch.zeros(spec.w_dim))
        self.input = SynthesisInput(spec.w_dim, sources[0])
        self.layers: Any = nn.ModuleList(
            SynthesisLayer(spec, source, target, is_critically_sampled=index >= first_critical_index)
            for index, (source, target) in enumerate(zip(sources, targets, strict=True))
        )
        self.to_rgb = ToRGBLayer(spec.w_dim, targets[-1].channels, spec.image_channels, 1, spec.clamp)

    def prepare_weights(self, precision_config: PrecisionConfig) -> SynthesisWeights:
        """Return the `weights` argument of `forward`, which is valid until a parameter changes."""
        dtype = self._get_dtype(precision_config)
        style_affines = StyleAffines([layer.affine for layer in [*self.layers, self.to_rgb]])
        # Normalizing keeps fp16 outputs in range. Demodulation cancels it, so the norms need no gradient.
        filters = normalize_filters([pad_channels(layer.weight, 0, 1) for layer in self.layers], dtype)
        layers = [
            LayerWeights(convolution, squared, pad_channels(layer.bias, 0))
            for layer, (convolution, squared) in zip(self.layers, filters, strict=True)
        ]
        return SynthesisWeights(style_affines, layers)

    def _get_dtype(self, precision_config: PrecisionConfig) -> torch.dtype:
        # One clamp bounds every layer, so if the last layers were trained in fp16 the first ones fit its range too.
        return precision_config.get_dtype(self.spec.num_fp16_resolutions > 0)

    def forward(
        self,
        w: Tensor,
        transform: Tensor | None = None,
        precision_config: PrecisionConfig = FP32,
        magnitude_decay: float | None = None,
        weights: SynthesisWeights | None = None,
    ) -> Tensor:
        """Return images [N, C, H, W] for `w` [N, w_dim] or [N, num_ws, w_dim], and `transform` [N, 3, 3].

        With `magnitude_decay`, each layer's `magnitude_ema` is updated before it is used.
        """
        weights = weights or self.prepare_weights(precision_config)
        filter_tolerance = precision_config.filter_tolerance
        is_per_layer = w.ndim == 3
        styles = weights.style_affines.compute_styles(w[:, 1:] if is_per_layer else w)
        demodulations = _compute_demodulations(styles[:-1], weights.layers)
        x = self.input(w[:, 0] if is_per_layer else w, transform, styles[0].values, self._get_dtype(precision_config))
        for index, layer in enumerate([*self.layers, self.to_rgb]):
            if magnitude_decay is not None:
                layer.update_magnitude_ema(x, styles[index].values, magnitude_decay)
            if layer is not self.to_rgb:
                x = layer(x, weights.layers[index], demodulations[index], styles[index + 1], filter_tolerance)
        return (self.to_rgb(x) * self.spec.output_scale).contiguous()
