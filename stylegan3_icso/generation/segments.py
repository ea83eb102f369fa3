"""A dataset is a list of segments: its first images, then one segment for each time that --n was raised.

A segment's shards and budget never change, which is why extending a dataset keeps its images.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from stylegan3_icso.detection.quotas import ANY_CLASS, assign_target_classes, resolve_quotas
from stylegan3_icso.generation.config import DatasetConfig
from stylegan3_icso.generation.shards import Shard, plan_shards
from stylegan3_icso.networks.network import Network

if TYPE_CHECKING:
    from stylegan3_icso.detection.labeling import LabelingJob


@dataclass(frozen=True)
class Segment:
    """An entry of `segments` in run.json. Field names are stored keys."""

    image_count: int
    budget: int


def plan_segment_shards(
    network: Network, config: DatasetConfig, segments: Sequence[Segment], labeling: "LabelingJob | None"
) -> list[list[Shard]]:
    """Return the shards of each of `segments`."""
    shards_by_segment: list[list[Shard]] = []
    previous_shards: list[Shard] = []
    for segment in segments:
        class_indices = None
        if config.class_index is not None:
            class_indices = torch.full([segment.image_count], network.resolve_class(config.class_index))
        shards = plan_shards(
            network,
            segment.image_count,
            config.seed,
            class_indices=class_indices,
            seeds=config.seeds,
            target_classes=_assign_remaining_quotas(config, labeling, sum(map(len, previous_shards)), segment),
            previous_shards=previous_shards,
        )
        if labeling and labeling.class_targets:
            shards = [_match_classes_and_targets(shard, labeling.class_targets, config) for shard in shards]
        shards_by_segment.append(shards)
        previous_shards += shards
    return shards_by_segment


def _match_classes_and_targets(shard: Shard, class_targets: list[int], config: DatasetConfig) -> Shard:
    """Give an image with a quota the class that generates its object, and any other image its class's target."""
    assert shard.class_indices is not None
    class_indices = shard.class_indices.clone()
    quota_targets = torch.full_like(class_indices, ANY_CLASS) if shard.target_classes is None else shard.target_classes
    for class_index, target in enumerate(class_targets):
        if target != ANY_CLASS and config.class_index is None:
            class_indices[quota_targets == target] = class_index
    target_classes = quota_targets.where(quota_targets != ANY_CLASS, torch.tensor(class_targets)[class_indices])
    return replace(shard, class_indices=class_indices, target_classes=target_classes)


def _assign_remaining_quotas(
    config: DatasetConfig, labeling: "LabelingJob | None", previous_count: int, segment: Segment
) -> Tensor | None:
    """Return the segment's target classes [image_count]. Quotas apply to the dataset as a whole."""
    if not (config.labeling and labeling and labeling.quotas):
        return None
    names = labeling.labeler.names
    quotas = config.labeling.quotas
    balance = config.labeling.balance
    remaining = Counter(resolve_quotas(names, quotas, balance, previous_count + segment.image_count))
    if previous_count:
        remaining -= Counter(resolve_quotas(names, quotas, balance, previous_count))
    return assign_target_classes(names, remaining, segment.image_count) if remaining else None
