"""Makes the new classes of a trained generator differ in w, while their images stay nearly the same.

The mapping network learns slowly, so classes with equal w still look alike after several kimg. The affine layers learn
quickly, but a class offset that they do not expect ruins its images.
"""

import math

import torch
import torch.nn.functional as F

from stylegan3_icso.networks.generator import Generator

OFFSET_STD = 0.6  # of the first mapping layer's class weights, relative to a new network's
SAMPLE_COUNT = 4096
RIDGE = 1e-3  # relative to the mean variance of w


@torch.no_grad()
def separate_classes(generator: Generator) -> None:
    """Randomize the class weights of the mapping network, then refit the affine layers to their previous outputs."""
    spec = generator.spec
    z = torch.randn(SAMPLE_COUNT, spec.z_dim)
    c = F.one_hot(torch.arange(SAMPLE_COUNT) % spec.num_classes, spec.num_classes).float()
    previous_w = generator.mapping(z, c)
    class_weight = generator.mapping.layers[0].get_parameter("weight")[:, spec.z_dim :]
    class_weight.normal_(std=OFFSET_STD / spec.mapping_lr_multiplier)
    w = generator.mapping(z, c)
    generator.w_avg.copy_(w.mean(0))

    # Ridge regression: previous_w is approximately w @ projection + offset.
    centered_w = w - w.mean(0)
    gram = centered_w.T @ centered_w
    gram += RIDGE * gram.diagonal().mean() * torch.eye(spec.w_dim)
    projection = torch.linalg.solve(gram, centered_w.T @ previous_w)
    offset = previous_w.mean(0) - w.mean(0) @ projection
    for layer in [generator.input, *generator.layers, generator.to_rgb]:
        affine = layer.affine
        affine.bias += affine.weight @ offset / math.sqrt(spec.w_dim)
        affine.weight.copy_(affine.weight @ projection.T)
