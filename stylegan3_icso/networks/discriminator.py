"""The StyleGAN2 discriminator, which StyleGAN3 uses unchanged. Activation gains are folded into the weights."""

import math
from collections import defaultdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan3_icso.networks.mapping import EqualizedLinear, MappingNetwork, apply_lrelu, create_normal_weight
from stylegan3_icso.networks.precision import FP32, PrecisionConfig
from stylegan3_icso.networks.spec import DiscriminatorSpec
from stylegan3_icso.ops.convolution import convolve, get_memory_format
from stylegan3_icso.ops.filtered_lrelu.dispatch import filtered_lrelu
from stylegan3_icso.ops.filtered_lrelu.plan import IDENTITY, LRELU_GAIN, SLOPE, Filter, Plan
from stylegan3_icso.ops.weight_scaling import scale_parameters

BLUR_TAPS = (1 / 8, 3 / 8, 3 / 8, 1 / 8)
FINAL_SIZE = 4  # of the feature map after the last block
_RESIDUAL_GAIN = math.sqrt(0.5)


# For each convolution's weight and bias, the value that its forward pass reads. A frozen network computes them once.
ScaledParameters = dict[Tensor, Tensor]


class EqualizedConv2d(nn.Module):
    """A convolution with an equalized learning rate, times `gain`. It is padded only if `stride` is 1."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, gain: float, stride: int = 1, bias: bool = True
    ) -> None:
        super().__init__()
        self.gain = gain
        self.stride = stride
        self.padding = kernel_size // 2 if stride == 1 else 0
        self.weight = create_normal_weight(out_channels, in_channels, kernel_size, kernel_size)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def get_parameter_gains(self) -> dict[Tensor, float]:
        """Return the factor of each parameter in `ScaledParameters`."""
        gains: dict[Tensor, float] = {self.weight: self.gain / math.sqrt(math.prod(self.weight.shape[1:]))}
        return gains if self.bias is None else gains | {self.bias: self.gain}

    def forward(self, x: Tensor, scaled: ScaledParameters) -> Tensor:
        """Convolve `x` [N, in_channels, H, W]."""
        bias = None if self.bias is None else scaled[self.bias]
        return convolve(x, scaled[self.weight], bias, self.stride, self.padding)

    def convolve_and_activate(self, x: Tensor, scaled: ScaledParameters, clamp: float) -> Tensor:
        """Return the clamped leaky ReLU of the convolution of `x`. `gain` must include LRELU_GAIN."""
        x = F.leaky_relu_(self(x, scaled), SLOPE)
        if math.isinf(clamp):
            return x
        limit = clamp * self.gain / LRELU_GAIN
        return F.hardtanh(x, -limit, limit, inplace=not x.requires_grad)


class DiscriminatorBlock(nn.Module):
    """Two convolutions that downsample by 2, with an optional skip connection."""

    def __init__(self, spec: DiscriminatorSpec, size: int, clamp: float) -> None:
        super().__init__()
        in_channels = spec.get_channels(size)
        out_channels = spec.get_channels(size // 2)
        self.clamp = clamp
        self.supports_fp16 = size << spec.num_fp16_resolutions > spec.resolution
        self.conv = EqualizedConv2d(in_channels, in_channels, 3, LRELU_GAIN)
        output_gain = _RESIDUAL_GAIN if spec.residual else 1.0
        self.down_conv = EqualizedConv2d(in_channels, out_channels, 3, LRELU_GAIN * output_gain, stride=2)
        self.skip = EqualizedConv2d(in_channels, out_channels, 1, output_gain, bias=False) if spec.residual else None
        blur = Filter.from_taps(BLUR_TAPS)
        self.blur_plan = Plan(size, size + 1, size, 1, 1, IDENTITY, blur, pad=0, start=-2, clamp=clamp)
        self.downsample_plan = Plan(size, size // 2, size, 1, 2, IDENTITY, blur, pad=0, start=-1, activate=False)

    def forward(self, x: Tensor, scaled: ScaledParameters) -> Tensor:
        """Map `x` [N, in_channels, size, size] to [N, out_channels, size / 2, size / 2]."""
        y = filtered_lrelu(self.conv(x, scaled), self.blur_plan)
        y = self.down_conv.convolve_and_activate(y, scaled, self.clamp)
        if self.skip is None:
            return y
        skipped = self.skip(filtered_lrelu(x, self.downsample_plan), scaled)
        # On CUDA `skipped` is a view, and the backward pass would copy it three times after an in-place addition.
        return y + skipped if y.requires_grad else y.add_(skipped)


class Discriminator(nn.Module):
    """Residual blocks, a minibatch standard deviation layer, and a class projection if the network is conditional."""

    def __init__(self, spec: DiscriminatorSpec) -> None:
        super().__init__()
        self.spec = spec
        self.clamp = math.inf if spec.clamp is None else spec.clamp
        final_channels = spec.get_channels(FINAL_SIZE)
        output_dim = (spec.embedding_dim or final_channels) if spec.num_classes else 1
        self.from_rgb = EqualizedConv2d(spec.image_channels, spec.get_channels(spec.resolution), 1, LRELU_GAIN)
        self.blocks: Any = nn.ModuleList(DiscriminatorBlock(spec, size, self.clamp) for size in spec.block_sizes)
        self.mapping = (
            MappingNetwork(0, spec.num_classes, output_dim, spec.num_mapping_layers, spec.mapping_lr_multiplier)
            if spec.num_classes
            else None
        )
        self.final_conv = EqualizedConv2d(final_channels + spec.minibatch_std_channels, final_channels, 3, LRELU_GAIN)
        self.dense = EqualizedLinear(final_channels * FINAL_SIZE**2, final_channels)
        self.out = EqualizedLinear(final_channels, output_dim)

    def prepare_weights(self, precision_config: PrecisionConfig) -> ScaledParameters:
        """Return the `scaled` argument of the other methods, which is valid until a parameter changes."""
        gains: dict[torch.dtype, dict[Tensor, float]] = defaultdict(dict)
        gains[torch.float32] |= self.final_conv.get_parameter_gains()
        gains[precision_config.get_dtype(self.spec.num_fp16_resolutions > 0)] |= self.from_rgb.get_parameter_gains()
        for block in self.blocks:
            for convolution in block.children():
                gains[precision_config.get_dtype(block.supports_fp16)] |= convolution.get_parameter_gains()
        scaled: ScaledParameters = {}
        for dtype, group in gains.items():
            scaled |= zip(group, scale_parameters(list(group), list(group.values()), dtype), strict=True)
        return scaled

    def forward_features(self, images: Tensor, scaled: ScaledParameters) -> Tensor:
        """Map `images` [N, C, H, W] to features [N, F, 4, 4], each independent of the rest of the batch."""
        x = images.to(scaled[self.from_rgb.weight].dtype, memory_format=get_memory_format(images))
        x = self.from_rgb.convolve_and_activate(x, scaled, self.clamp)
        for block in self.blocks:
            x = block(x.to(scaled[block.conv.weight].dtype), scaled)
        return x.float()

    def compute_minibatch_std(self, features: Tensor, batch_count: int = 1) -> Tensor:
        """Return the standard deviation [N, minibatch_std_channels] of `features` [N, F, 4, 4] in each image's group.

        `features` concatenates `batch_count` batches. With G groups in a batch, its image i belongs to group i % G.
        """
        batch_size = len(features) // batch_count
        std_channels = self.spec.minibatch_std_channels
        if not std_channels:
            return features.new_zeros(len(features), 0)
        group_size = min(self.spec.group_size or batch_size, batch_size)
        variance = features.unflatten(0, (batch_count, group_size, -1)).var(1, correction=0)  # [B, G, F, 4, 4]
        std = (variance + 1e-8).sqrt()
        return std.unflatten(2, (std_channels, -1)).mean((3, 4, 5)).repeat(1, group_size, 1).flatten(0, 1)

    def forward_head(
        self, features: Tensor, minibatch_std: Tensor, c: Tensor | None, scaled: ScaledParameters
    ) -> Tensor:
        """Return logits [N] for `features` [N, F, 4, 4], `minibatch_std` [N or 1, S] and `c` [N, num_classes]."""
        std_planes = minibatch_std[:, :, None, None].expand(len(features), -1, FINAL_SIZE, FINAL_SIZE)
        x = self.final_conv.convolve_and_activate(torch.cat([features, std_planes], dim=1), scaled, self.clamp)
        x = self.out(apply_lrelu(self.dense(x.flatten(1))))
        if self.mapping is None:
            return x[:, 0]
        return (x * self.mapping(None, c)).sum(1) / math.sqrt(x.shape[1])

    def forward(
        self, images: Tensor, c: Tensor | None = None, precision_config: PrecisionConfig = FP32, batch_count: int = 1
    ) -> Tensor:
        """Return logits [N] for `images` [N, C, H, W] as in training, where each depends on the rest of its group.

        `images` concatenates `batch_count` batches, whose logits are independent of each other.
        """
        scaled = self.prepare_weights(precision_config)
        features = self.forward_features(images, scaled)
        return self.forward_head(features, self.compute_minibatch_std(features, batch_count), c, scaled)
