"""The choice of the set objective's feature extractor, and the target embedding that checkpoints store."""

from pathlib import Path

import torch

from stylegan3_icso.features.backbone import BackboneConfig, BackboneFeatureExtractor, get_input_resolution
from stylegan3_icso.features.weights import DINO_NAME, RESNET18_NAME, is_resnet18_only
from stylegan3_icso.networks.network import Network

# Chosen by measurement (docs/search.md). No recipe optimizes class tokens, and evaluation uses another model.
SEARCH_BLOCKS = (6, 8, 10)
MIN_INPUT_RESOLUTION = 64
MAX_INPUT_RESOLUTION = 192


def get_search_backbone(resolution: int, weights: Path | None = None) -> BackboneConfig:
    """Return the default search backbone for images of `resolution` pixels.

    If `weights` is one ResNet-18 file, that is the only backbone available offline, so it is used.
    """
    if is_resnet18_only(weights):
        return BackboneConfig(RESNET18_NAME, get_input_resolution(resolution))
    input_resolution = min(max(resolution, MIN_INPUT_RESOLUTION), MAX_INPUT_RESOLUTION)
    return BackboneConfig(DINO_NAME, input_resolution, SEARCH_BLOCKS, use_class_token=True)


def create_default_search_extractor(
    resolution: int, device: torch.device, precision: str, weights: Path | None
) -> BackboneFeatureExtractor:
    """Return the extractor for new target embeddings of images of `resolution` pixels."""
    return BackboneFeatureExtractor(get_search_backbone(resolution, weights), device, precision, weights)


def create_search_extractor(
    network: Network, weights: Path | None = None, weights_hash: str | None = None
) -> BackboneFeatureExtractor:
    """Return the extractor that a stored `weights_hash` names, or the default one for `network`.

    The result has another `weights_hash` if the available weights differ; callers compare the two.
    """
    precision = network.with_search_precision().precision
    if weights_hash:
        return BackboneFeatureExtractor.from_weights_hash(weights_hash, network.device, precision, weights)
    return create_default_search_extractor(network.resolution, network.device, precision, weights)
