"""The patch tokens of a frozen DINO ViT, and a sample of the real images' tokens that is computed once per run."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stylegan3_icso.features.backbone import Backbone, BackboneConfig, get_input_resolution
from stylegan3_icso.features.extractor import BatchRunner
from stylegan3_icso.features.weights import DINO_NAME
from stylegan3_icso.utils.device import copy_to_device
from stylegan3_icso.utils.seeding import create_rng

BACKBONE_BLOCKS = (2, 7, 11)
MAX_UPSAMPLED_RESOLUTION = 64
MAX_INPUT_RESOLUTION = 256
MAX_VIEWS = 4096  # images and their mirror images, over all classes
TOKENS_PER_VIEW = 36
CENTER_TOKENS_PER_VIEW = 9


def get_token_backbone_config(resolution: int) -> BackboneConfig:
    """Return the backbone of the token losses for images of `resolution` pixels."""
    is_upsampled = resolution <= MAX_UPSAMPLED_RESOLUTION
    input_resolution = get_input_resolution(resolution) if is_upsampled else min(resolution, MAX_INPUT_RESOLUTION)
    return BackboneConfig(DINO_NAME, input_resolution, BACKBONE_BLOCKS)


def extract_tokens(backbone: Backbone, images: Tensor) -> Tensor:
    """Return float32 tokens [N, S, T, D] for `images` [N, C, H, W]: T patches in each of S blocks."""
    return torch.stack(backbone(images), dim=1).flatten(3).mT.float()


def select_center_tokens(tokens: Tensor) -> Tensor:
    """Return the tokens of `tokens` [N, S, T, D] in the middle third of each axis, where a class crop has its box."""
    size = math.isqrt(tokens.shape[2])
    center = slice(size // 3, size - size // 3)
    return tokens.unflatten(2, (size, size))[:, :, center, center].flatten(2, 3)


class TokenSample(nn.Module):
    """Holds `class_tokens`, which are [L, S, D] for each class, in fp16."""

    tokens: Tensor  # [L, S, D], sorted by class
    class_ranges: Tensor  # [K, 2]: each class's first row in `tokens`, and its row count

    def __init__(self, class_tokens: Sequence[Tensor]) -> None:
        super().__init__()
        counts = torch.tensor([len(tokens) for tokens in class_tokens])
        class_ranges = torch.stack([counts.cumsum(0) - counts, counts], dim=1)
        self.register_buffer("tokens", torch.cat([tokens.half() for tokens in class_tokens]), persistent=False)
        self.register_buffer("class_ranges", copy_to_device(class_ranges, self.tokens.device), persistent=False)

    def sample_tokens(self, class_indices: Tensor, noise: Tensor) -> Tensor:
        """Return tokens [N, S, T, D] of `class_indices` [N], selected by uniform `noise` [N, T]."""
        start, count = self.class_ranges[class_indices].T[:, :, None]
        return self.tokens[start + torch.minimum((noise * count).long(), count - 1)].transpose(1, 2).float()

    def iterate_classes(self) -> Iterator[Tensor]:
        """Yield the tokens [S, L, D] of each class."""
        for start, count in self.class_ranges.tolist():
            yield self.tokens[start : start + count].transpose(0, 1).float()


class _ViewTokens(NamedTuple):
    """Tokens of some views, each [L, S, D]."""

    patches: Tensor
    centers: Tensor
    image_means: Tensor


class RealTokens(nn.Module):
    """Fixed samples of tokens for each class of the uint8 `pixels` [M, C, H, W], standardized per channel.

    They are a function of the data, so the restart state does not store them. Without `labels` there is one class.

    Attributes:
        patches: Tokens from anywhere in the images.
        centers: Tokens that `select_center_tokens` selects.
        image_means: For each class [S, views, D], the mean token of each view.
    """

    mean: Tensor  # [S, 1, D]
    scale: Tensor  # [S, 1, D]

    @torch.no_grad()
    def __init__(
        self, backbone: Backbone, pixels: Tensor, labels: Tensor | None, num_classes: int, mirror: bool
    ) -> None:
        super().__init__()
        class_indices = [torch.arange(len(pixels))]
        if labels is not None:
            class_indices = [(labels == label).nonzero()[:, 0] for label in range(num_classes)]
        self.class_count = len(class_indices)
        max_image_count = MAX_VIEWS // self.class_count // (1 + mirror)
        rng = create_rng("real tokens")
        class_tokens = []
        for indices in class_indices:
            # A class without training images is never sampled, but it needs finite moments.
            candidates = indices if len(indices) else torch.arange(len(pixels))
            images = pixels[candidates[torch.randperm(len(candidates), generator=rng)[:max_image_count]]]
            views = torch.cat([images, images.flip(3)]) if mirror else images
            batches = _sample_tokens(backbone, views, rng)
            class_tokens.append(_ViewTokens._make(map(torch.cat, zip(*batches, strict=True))))
        variance, mean = torch.var_mean(torch.cat([tokens.patches for tokens in class_tokens]), 0, correction=0)
        scale = (variance + 0.1 * variance.mean(1, keepdim=True) + 1e-8).rsqrt()
        self.patches = TokenSample([tokens.patches.sub_(mean).mul_(scale) for tokens in class_tokens])
        self.centers = TokenSample([tokens.centers.sub_(mean).mul_(scale) for tokens in class_tokens])
        self.image_means = [((tokens.image_means - mean) * scale).transpose(0, 1) for tokens in class_tokens]
        self.register_buffer("mean", mean[:, None], persistent=False)
        self.register_buffer("scale", scale[:, None], persistent=False)

    def standardize(self, tokens: Tensor) -> Tensor:
        """Apply the real tokens' standardization to `tokens` [N, S, T, D]."""
        return (tokens - self.mean) * self.scale


def _sample_tokens(backbone: Backbone, images: Tensor, rng: torch.Generator) -> Iterator[_ViewTokens]:
    """Yield the tokens of each batch of uint8 `images`."""
    assert backbone.config.input_resolution
    runner = BatchRunner(backbone.input.gain.device, backbone.config.input_resolution)
    center_rng = create_rng("real center tokens")
    for tokens in runner.map_batches(lambda batch: extract_tokens(backbone, batch), images):
        yield _ViewTokens(
            patches=_select_random_tokens(tokens, TOKENS_PER_VIEW, rng),
            centers=_select_random_tokens(select_center_tokens(tokens), CENTER_TOKENS_PER_VIEW, center_rng),
            image_means=tokens.mean(2),
        )


def _select_random_tokens(tokens: Tensor, count: int, rng: torch.Generator) -> Tensor:
    """Return at most `count` tokens of each image in `tokens` [N, S, T, D], as [L, S, D]."""
    order = torch.rand(len(tokens), tokens.shape[2], generator=rng).argsort(1)
    indices = copy_to_device(order[:, None, :count, None], tokens.device)
    return tokens.take_along_dim(indices, 2).transpose(1, 2).flatten(0, 1)
