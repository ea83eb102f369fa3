"""The fast recipe's initial generator."""

import torch
import torch.nn.functional as F

from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.training.latent_centering import LatentCentering

ROTATION_WEIGHT_STD = 0.3
TRANSLATION_WEIGHT_STD = 0.1
STYLE_WEIGHT_STD = 0.5
MIN_FREQUENCY = 0.4  # cycles per image
FREQUENCY_EXPONENT = 1.5  # of a uniform sample; above 1 favors the low frequencies that form the layout


@torch.no_grad()
def initialize_for_fast_recipe(generator: Generator) -> None:
    """Give the untrained `generator` frequencies at all scales, a pose that depends on z, and mean styles of 1."""
    layer = generator.input
    layer.affine.weight[:2].normal_(std=ROTATION_WEIGHT_STD)
    layer.affine.weight[2:].normal_(std=TRANSLATION_WEIGHT_STD)
    fractions = torch.rand(len(layer.frequencies), 1) ** FREQUENCY_EXPONENT
    radii = MIN_FREQUENCY + (layer.signal.cutoff - MIN_FREQUENCY) * fractions
    layer.frequencies.copy_(F.normalize(layer.frequencies) * radii)
    for styled_layer in [*generator.layers, generator.to_rgb]:
        styled_layer.affine.weight.mul_(STYLE_WEIGHT_STD)
    centering = LatentCentering(generator)
    centering.shift_biases(-centering.compute_offsets())
