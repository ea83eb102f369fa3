"""The configuration of a generated dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stylegan3_icso.latent_search.config import SearchRequest

if TYPE_CHECKING:  # it imports torchvision, which unlabeled datasets do not need
    from stylegan3_icso.detection.labeling import LabelingConfig


@dataclass(frozen=True, kw_only=True)
class DatasetConfig:
    """The options of `generate` that `generate_dataset` reads."""

    image_count: int
    optimizer: str
    search: SearchRequest
    seed: int
    seeds: Sequence[int] | None  # NVIDIA's seed for each image
    class_index: str | int | None  # an index or a name
    real: Path | None
    replace_copies: bool
    labeling: "LabelingConfig | None"
    image_format: str
    backbone_weights: Path | None
    hold_out_real: bool = False  # hide the default holdout of a raw `real` that has no split of its own
    recorded_options: Mapping[str, Any] = field(default_factory=dict)  # stored as `options` in run.json
