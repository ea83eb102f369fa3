"""Small classifiers of single tokens, for the adversarial losses of the fast recipe."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan3_icso.ops.filtered_lrelu.plan import SLOPE

HEAD_CHANNELS = 128


def _create_uniform_parameter(*shape: int, fan_in: int) -> nn.Parameter:
    bound = 1 / math.sqrt(fan_in)
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class TokenHeads(nn.Module):
    """One two-layer perceptron for each block. The output layer is the sum of a shared part and the class's own."""

    def __init__(self, block_count: int, channels: int, num_classes: int) -> None:
        super().__init__()
        self.weight = _create_uniform_parameter(block_count, channels, HEAD_CHANNELS, fan_in=channels)
        self.bias = _create_uniform_parameter(block_count, 1, HEAD_CHANNELS, fan_in=channels)
        self.shared_output = _create_uniform_parameter(block_count, HEAD_CHANNELS, 1, fan_in=HEAD_CHANNELS)
        self.class_outputs = nn.Parameter(torch.zeros(num_classes, block_count, HEAD_CHANNELS, 1))
        self.output_bias = nn.Parameter(torch.zeros(block_count, 1, 1))

    def forward(self, tokens: Tensor, c: Tensor) -> Tensor:
        """Return logits [N, S, T] for `tokens` [N, S, T, D] with one-hot classes `c` [N, K]."""
        hidden = F.leaky_relu(torch.einsum("nstd,sdh->nsth", tokens, self.weight) + self.bias, SLOPE)
        output = self.shared_output
        if c.shape[1] > 1:
            output = output + torch.tensordot(c, self.class_outputs, 1)
        return (hidden @ output + self.output_bias)[..., 0]
