"""Create samplers for a network: the feature extractor, then the real features, then the search's target."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from stylegan3_icso.data.crop_dataset import CropDataset
from stylegan3_icso.data.dataset_splits import DatasetSplits, open_dataset
from stylegan3_icso.data.split import SplitConfig
from stylegan3_icso.features.extractor import FeatureExtractor
from stylegan3_icso.generation.real_features import RealFeatures
from stylegan3_icso.latent_search.config import SearchConfig
from stylegan3_icso.latent_search.extractor import create_search_extractor
from stylegan3_icso.latent_search.kernel_embedding import KernelMeanEmbedding
from stylegan3_icso.latent_search.sampling import Sampler
from stylegan3_icso.latent_search.set_objective import CandidateScorer
from stylegan3_icso.networks.network import Network
from stylegan3_icso.utils.errors import UserError

MISSING_TARGET_WARNING = (
    "The search has no real images to match, so it only spreads the images evenly over the network's distribution. "
    "Pass --real DIRECTORY to match them to your images."
)


def open_real_images(path: Path, network: Network, split_config: SplitConfig | None = None) -> DatasetSplits:
    """Open --real with the crop settings that `network` was trained with. A search may see only its `train` split.

    `split_config` holds out part of a raw dataset that has no validation split of its own.
    """
    return open_dataset(
        path,
        network.resolution,
        network.channels,
        crop_config=network.metadata.crop_config,
        split_config=split_config,
        classes="auto" if network.num_classes else "none",
    )


class SamplerFactory:
    """Computes each input of a `Sampler` once, when it is first needed.

    Args:
        network: The network to sample.
        real: The search's target, as a dataset or as uint8 images [N, C, H, W]. None uses the target embedding in the
            network's metadata, if it has one.
        weights: The value of --guide-weights.
        extractor_hash: Names the feature extractor of a run that is being resumed. A target embedding in the
            metadata takes precedence, because it is valid only in its own features.
    """

    def __init__(
        self,
        network: Network,
        real: CropDataset | Tensor | None = None,
        weights: Path | None = None,
        extractor_hash: str | None = None,
    ) -> None:
        self.network = network
        self._real = real
        self._weights = weights
        self._extractor_hash = (network.metadata.reference_guide if real is None else None) or extractor_hash

    @property
    def has_target(self) -> bool:
        return self._real is not None or self.network.metadata.reference_guide is not None

    @cached_property
    def extractor(self) -> FeatureExtractor:
        return create_search_extractor(self.network, self._weights, self._extractor_hash)

    @cached_property
    def real_features(self) -> RealFeatures | None:
        """None unless `real` is a dataset."""
        if not isinstance(self._real, CropDataset):
            return None
        return RealFeatures.extract(self._real, self.extractor, self.network.device)

    @cached_property
    def target(self) -> KernelMeanEmbedding | None:
        network = self.network
        weights_hash = self.extractor.weights_hash
        if isinstance(self._real, Tensor):
            return KernelMeanEmbedding.from_features(self.extractor(self._real), weights_hash)
        if real := self.real_features:
            class_indices = map_class_indices(real.dataset, real.class_indices, network)
            return KernelMeanEmbedding.from_features(real.features, weights_hash, class_indices, network.num_classes)
        stored_hash = network.metadata.reference_guide
        if stored_hash not in (None, weights_hash):
            raise UserError(
                f"{network.metadata.source}: its target embedding was computed with {stored_hash}"
                f", but the feature extractor is {weights_hash}; pass those weights as --guide-weights, or pass --real"
            )
        return KernelMeanEmbedding.from_metadata(network.metadata, network.device)

    def create_sampler(self, config: SearchConfig, score_candidates: CandidateScorer | None = None) -> Sampler:
        """Return a sampler for `config`. Only the set objective loads the extractor and reads the real images."""
        if config.objective in ("paper", "discriminator"):
            self.network.require_discriminator()
        if not config.uses_set:
            return Sampler(self.network, config)
        return Sampler(self.network, config, self.extractor, self.target, score_candidates)


def map_class_indices(dataset: CropDataset, class_indices: Sequence[int | None], network: Network) -> Tensor | None:
    """Return the network's classes [N] for `class_indices` of `dataset`, or None if `dataset` has no classes.

    Classes are matched by name if the network has all the names, and otherwise by index.
    """
    real_names = dataset.class_names
    network_names = network.metadata.class_names or []
    if not real_names:
        return None
    if set(real_names) <= set(network_names):
        return torch.tensor([network_names.index(name) for name in real_names])[torch.tensor(class_indices)]
    if len(real_names) != network.num_classes:
        raise UserError(f"{dataset.root}: has {len(real_names)} classes, but the network has {network.num_classes}")
    return torch.tensor(class_indices)
