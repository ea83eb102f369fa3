"""Adapts a trained network to another number of classes."""

import dataclasses
import math

import torch
from torch import Tensor

from stylegan3_icso.networks.discriminator import Discriminator
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.mapping import normalize_rms


@torch.no_grad()
def change_num_classes(
    generator: Generator, discriminator: Discriminator, num_classes: int
) -> tuple[Generator, Discriminator]:
    """Return networks in which every class initially generates the images of `generator` for its mean class."""
    spec = generator.spec
    if spec.num_classes == num_classes:
        return generator, discriminator
    new_generator = Generator(dataclasses.replace(spec, num_classes=num_classes))
    new_discriminator = Discriminator(dataclasses.replace(discriminator.spec, num_classes=num_classes))

    first_layer = generator.mapping.layers[0].state_dict()
    effective_weight = first_layer["weight"] / math.sqrt(first_layer["weight"].shape[1])
    bias = first_layer["bias"]
    if generator.mapping.embed:
        mean_embedding = normalize_rms(generator.mapping.embed(torch.eye(spec.num_classes))).mean(0)
        bias = bias + effective_weight[:, spec.z_dim :] @ mean_embedding
    weight = torch.zeros_like(new_generator.mapping.layers[0].get_parameter("weight"))
    weight[:, : spec.z_dim] = effective_weight[:, : spec.z_dim] * math.sqrt(weight.shape[1])

    generator_tensors = _exclude_prefixes(generator.state_dict(), "mapping.embed.")
    generator_tensors |= {"mapping.layers.0.weight": weight, "mapping.layers.0.bias": bias}
    new_generator.load_state_dict(new_generator.state_dict() | generator_tensors)
    discriminator_tensors = _exclude_prefixes(discriminator.state_dict(), "mapping.", "out.")
    new_discriminator.load_state_dict(new_discriminator.state_dict() | discriminator_tensors)
    return new_generator, new_discriminator


def _exclude_prefixes(tensors: dict[str, Tensor], *prefixes: str) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(prefixes)}
