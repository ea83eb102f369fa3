"""Adapts a trained network to a higher resolution, keeping its coarse layers."""

import dataclasses
import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from stylegan3_icso.networks.discriminator import Discriminator
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.spec import DiscriminatorSpec, GeneratorSpec

MIN_FINEST_CHANNELS = 32  # growth does not narrow the finest layer below this width


@torch.no_grad()
def grow_networks(
    generator: Generator, discriminator: Discriminator, resolution: int
) -> tuple[Generator, Discriminator]:
    """Return networks for `resolution`, which is at least that of `generator`. The added layers are random."""
    if resolution == generator.spec.resolution:
        return generator, discriminator
    return _grow_generator(generator, resolution), _grow_discriminator(discriminator, resolution)


def _grow_generator(generator: Generator, resolution: int) -> Generator:
    spec = generator.spec
    grown = Generator(_grow_generator_spec(spec, resolution))
    grown.mapping.load_state_dict(generator.mapping.state_dict())
    grown.w_avg.copy_(generator.w_avg)
    _copy_overlap(grown.input, generator.input.state_dict())
    # Of the critically sampled layers, only the first has a counterpart with the same cutoff.
    reused_count = min(spec.num_layers - spec.num_critical_layers + 1, spec.num_layers)
    for grown_layer, layer in zip(grown.layers[:reused_count], generator.layers, strict=False):
        # Zero weights on added input channels keep the layer's function.
        grown_layer.weight[: len(layer.weight)] = 0
        tensors = {name: tensor for name, tensor in layer.state_dict().items() if not name.endswith("_filter")}
        _copy_overlap(grown_layer, tensors)
    return grown


def _grow_generator_spec(spec: GeneratorSpec, resolution: int) -> GeneratorSpec:
    """Continue the geometric progression of cutoffs, so that NVIDIA's constructor can still build the result."""
    step_count = spec.num_layers - spec.num_critical_layers
    octave_count = max(math.log2(spec.resolution / 2 / spec.first_cutoff), 1)
    added_count = max(round(step_count / octave_count * math.log2(resolution / spec.resolution)), 1)
    return dataclasses.replace(
        spec,
        resolution=resolution,
        num_layers=spec.num_layers + added_count,
        channel_base=_grow_channel_base(spec, resolution),
        sampling_rates=(),
        layer_channels=(),
    )


def _grow_discriminator(discriminator: Discriminator, resolution: int) -> Discriminator:
    spec = discriminator.spec
    channel_base = _grow_channel_base(spec, resolution)
    grown = Discriminator(dataclasses.replace(spec, resolution=resolution, channel_base=channel_base))
    for grown_block, block in zip(reversed(grown.blocks), reversed(discriminator.blocks), strict=False):
        _copy_overlap(grown_block, block.state_dict())
    head_tensors = {
        name: tensor
        for name, tensor in discriminator.state_dict().items()
        if not name.startswith(("from_rgb", "blocks"))
    }
    _copy_overlap(grown, head_tensors)
    return grown


def _grow_channel_base(spec: GeneratorSpec | DiscriminatorSpec, resolution: int) -> int:
    finest_channels = min(spec.channel_base // spec.resolution, MIN_FINEST_CHANNELS)
    return max(spec.channel_base, finest_channels * resolution)


def _copy_overlap(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Copy the leading block that each of `tensors` shares with the tensor of that name in `module`."""
    destinations = module.state_dict()
    for name, source in tensors.items():
        destination = destinations[name]
        overlap = tuple(slice(min(sizes)) for sizes in zip(source.shape, destination.shape, strict=True))
        destination[overlap] = source[overlap]
