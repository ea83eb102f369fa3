"""Architecture specifications of the generator and the discriminator."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

# Each limit is at least twice the value of the largest published StyleGAN3.
MAX_RESOLUTION = 4096
MAX_WIDTH = 4096
MAX_LAYERS = 64
MAX_CLASSES = 10_000
MAX_PARAMETERS = 500_000_000
MAX_ACTIVATION = 1 << 30  # values in one layer's output for one image
MAX_UPSAMPLING = 8

# The schedule often lands exactly on a rounding boundary, such as a stopband of 64 in layer 9 at 256 px.
# Rounding to this many digits first removes the floating-point error that would otherwise decide the result.
_SCHEDULE_DIGITS = 9


@dataclass(frozen=True)
class Signal:
    """A feature map as a band-limited signal. Frequencies are in cycles per image width."""

    channels: int
    size: int
    sampling_rate: int
    cutoff: float
    half_width: float


def _check_ranges(spec: Any, **ranges: tuple[float, float]) -> None:
    integer_fields = {field.name for field in dataclasses.fields(spec) if field.type == "int"}
    for name, (minimum, maximum) in ranges.items():
        value = getattr(spec, name)
        value_type = int if name in integer_fields else int | float
        if not isinstance(value, value_type) or not minimum <= value <= maximum:
            raise ValueError(f"{name} is {value!r:.40}, outside the supported range {minimum} to {maximum}")


def _check_common_fields(spec: GeneratorSpec | DiscriminatorSpec) -> None:
    _check_ranges(
        spec,
        resolution=(4, MAX_RESOLUTION),
        image_channels=(1, 3),
        num_classes=(0, MAX_CLASSES),
        channel_base=(1, 1 << 26),
        channel_max=(1, MAX_WIDTH),
        num_mapping_layers=(1, MAX_LAYERS),
        mapping_lr_multiplier=(1e-6, 1),
        num_fp16_resolutions=(0, MAX_LAYERS),
    )
    if spec.clamp is not None:
        _check_ranges(spec, clamp=(1e-3, 1e9))
    if spec.image_channels == 2:
        raise ValueError("image_channels is 2; expected 1 or 3")


@dataclass(frozen=True)
class GeneratorSpec:
    """A StyleGAN3 generator (StyleGAN3 paper, section 3.2 and appendix F).

    `sampling_rates` and `layer_channels` have one entry per layer, ToRGB included. If empty they are derived from the
    other fields. A checkpoint states them, so its architecture never depends on how a schedule was rounded.
    """

    resolution: int
    image_channels: int = 3
    num_classes: int = 0
    z_dim: int = 512
    w_dim: int = 512
    num_mapping_layers: int = 2
    mapping_lr_multiplier: float = 0.01
    channel_base: int = 32768
    channel_max: int = 512
    num_layers: int = 14
    num_critical_layers: int = 2
    kernel_size: int = 3
    radial: bool = False
    margin: int = 10
    filter_size: int = 6
    oversampling: int = 2
    first_cutoff: float = 2.0
    first_stopband: float = 2**2.1
    last_stopband_ratio: float = 2**0.3
    output_scale: float = 0.25
    clamp: float | None = 256.0
    num_fp16_resolutions: int = 4
    sampling_rates: tuple[int, ...] = ()
    layer_channels: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        _check_common_fields(self)
        _check_ranges(
            self,
            z_dim=(1, MAX_WIDTH),
            w_dim=(1, MAX_WIDTH),
            num_layers=(2, MAX_LAYERS),
            kernel_size=(1, 7),
            margin=(0, 64),
            filter_size=(2, 16),
            oversampling=(1, 4),
            first_cutoff=(0.1, self.resolution / 2),
            first_stopband=(0.1, MAX_RESOLUTION),
            last_stopband_ratio=(1, 16),
            output_scale=(1e-6, 1e6),
        )
        _check_ranges(self, num_critical_layers=(0, self.num_layers - 1))
        object.__setattr__(self, "sampling_rates", tuple(self.sampling_rates) or self._derive_sampling_rates())
        object.__setattr__(self, "layer_channels", tuple(self.layer_channels) or self._derive_layer_channels())
        self._check_layers()

    @property
    def num_ws(self) -> int:
        """The number of per-layer latents: one for the input, one for each layer and one for ToRGB."""
        return self.num_layers + 2

    @cached_property
    def signals(self) -> tuple[Signal, ...]:
        """The output signal of each layer, ToRGB last."""
        signals = []
        layers = zip(self.layer_channels, self.sampling_rates, self._cutoffs, self._stopbands, strict=True)
        for index, (channels, sampling_rate, cutoff, stopband) in enumerate(layers):
            has_margin = index < self.num_layers - 1
            size = sampling_rate + 2 * self.margin if has_margin else self.resolution
            half_width = max(stopband, sampling_rate / 2) - cutoff
            signals.append(Signal(channels, size, sampling_rate, cutoff, half_width))
        return tuple(signals)

    @property
    def _cutoffs(self) -> list[float]:
        return self._interpolate_geometrically(self.first_cutoff, self.resolution / 2)

    @property
    def _stopbands(self) -> list[float]:
        return self._interpolate_geometrically(self.first_stopband, self.resolution / 2 * self.last_stopband_ratio)

    def _interpolate_geometrically(self, first: float, last: float) -> list[float]:
        """Return one value per layer. The critically sampled layers and ToRGB all have the value `last`."""
        step_count = self.num_layers - self.num_critical_layers
        return [first * (last / first) ** min(index / step_count, 1) for index in range(self.num_layers + 1)]

    def _derive_sampling_rates(self) -> tuple[int, ...]:
        octaves = [math.log2(min(2 * stopband, self.resolution)) for stopband in self._stopbands]
        return tuple(2 ** max(math.ceil(round(octave, _SCHEDULE_DIGITS)), 0) for octave in octaves)

    def _derive_layer_channels(self) -> tuple[int, ...]:
        widths = [min(self.channel_base / 2 / cutoff, self.channel_max) for cutoff in self._cutoffs[:-1]]
        return (*(round(round(width, _SCHEDULE_DIGITS)) for width in widths), self.image_channels)

    def _check_layers(self) -> None:
        for name, maximum in (("sampling_rates", MAX_RESOLUTION), ("layer_channels", MAX_WIDTH)):
            values = getattr(self, name)
            in_range = all(isinstance(value, int) and 1 <= value <= maximum for value in values)
            if len(values) != self.num_layers + 1 or not in_range:
                raise ValueError(f"{name} is {values!r:.80}; expected {self.num_layers + 1} values from 1 to {maximum}")
        parameter_count = self.num_mapping_layers * self.w_dim * (self.w_dim + self.z_dim)
        for source, target in pairwise(self.signals):
            parameter_count += source.channels * (target.channels * self.kernel_size**2 + self.w_dim)
            if target.channels * target.size**2 > MAX_ACTIVATION:
                raise ValueError(f"a layer has {target.channels} channels at {target.size} px")
            factor, remainder = divmod(target.sampling_rate, source.sampling_rate)
            if remainder or factor > MAX_UPSAMPLING:
                raise ValueError(f"a layer resamples from rate {source.sampling_rate} to {target.sampling_rate}")
        if parameter_count > MAX_PARAMETERS:
            raise ValueError(f"the generator has more than {MAX_PARAMETERS:,} parameters")


@dataclass(frozen=True)
class DiscriminatorSpec:
    """A StyleGAN2 discriminator."""

    resolution: int
    image_channels: int = 3
    num_classes: int = 0
    channel_base: int = 32768
    channel_max: int = 512
    residual: bool = True
    group_size: int = 4  # of the minibatch standard deviation; 0 is the full batch
    minibatch_std_channels: int = 1
    embedding_dim: int = 0  # of the class projection; 0 is the width of the last block
    num_mapping_layers: int = 8
    mapping_lr_multiplier: float = 0.01
    clamp: float | None = 256.0
    num_fp16_resolutions: int = 4

    def __post_init__(self) -> None:
        _check_common_fields(self)
        _check_ranges(self, group_size=(0, 4096), minibatch_std_channels=(0, 64), embedding_dim=(0, MAX_WIDTH))
        if self.resolution.bit_count() != 1 or self.resolution < 8:
            raise ValueError(f"resolution is {self.resolution}; expected a power of two, at least 8")
        input_channels = self.get_channels(self.resolution)
        if not 0 < input_channels * self.resolution**2 <= MAX_ACTIVATION:
            raise ValueError(f"the discriminator has {input_channels} channels at {self.resolution} px")
        taps_per_block = 9 + 9 + 1  # two 3x3 convolutions and the skip connection
        if sum(taps_per_block * self.get_channels(size // 2) ** 2 for size in self.block_sizes) > MAX_PARAMETERS:
            raise ValueError(f"the discriminator has more than {MAX_PARAMETERS:,} parameters")

    @property
    def block_sizes(self) -> list[int]:
        """The input size of each block, from `resolution` down to 8."""
        return [self.resolution >> level for level in range(self.resolution.bit_length() - 3)]

    def get_channels(self, size: int) -> int:
        """Return the channel count of the feature map that is `size` pixels wide."""
        return min(self.channel_base // size, self.channel_max)


def get_preset_specs(
    config: str, resolution: int, num_classes: int = 0, image_channels: int = 3
) -> tuple[GeneratorSpec, DiscriminatorSpec]:
    """Return the published "t" or "r" architecture, or a short and narrow T: "slim", "wide" or "small"."""
    common: dict[str, Any] = {"resolution": resolution, "num_classes": num_classes, "image_channels": image_channels}
    if config in ("slim", "wide"):
        width = 2 if config == "wide" else 1
        # A high first cutoff provides fine periodic structure, such as an insulator's sheds, from the first step.
        first_cutoff = min(resolution / 6.4, 10.0)
        generator = GeneratorSpec(
            **common,
            z_dim=64,
            w_dim=128,
            channel_base=width * (16 if resolution <= 64 else 32) * resolution,
            channel_max=width * min(max(resolution * 3 // 4, 48), 256),
            num_layers=round(2.4 * math.log2(resolution / 2 / first_cutoff)) + 1,
            num_critical_layers=1,
            margin=1,
            first_cutoff=first_cutoff,
            first_stopband=1.2 * first_cutoff,
            last_stopband_ratio=1.0,
        )
        channel_max = 64 if resolution <= 64 else 128
        return generator, DiscriminatorSpec(
            **common, channel_base=channel_max * resolution // 8, channel_max=channel_max
        )
    if config == "small":
        generator = GeneratorSpec(
            **common,
            z_dim=64,
            w_dim=128,
            channel_base=16 * resolution,
            channel_max=80,
            num_layers=resolution.bit_length() - 1,
            margin=3,
            first_cutoff=4.0,
            first_stopband=2**3.1,
        )
        return generator, DiscriminatorSpec(**common, channel_base=16 * resolution, channel_max=96)
    channel_base = 16384 if resolution <= 256 else 32768
    if config == "r":
        generator = GeneratorSpec(**common, channel_base=2 * channel_base, channel_max=1024, kernel_size=1, radial=True)
    else:
        generator = GeneratorSpec(**common, channel_base=channel_base)
    return generator, DiscriminatorSpec(**common, channel_base=channel_base)
