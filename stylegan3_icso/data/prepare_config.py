"""The settings of a preparation."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from stylegan3_icso.data.crops import CropConfig
from stylegan3_icso.data.split import SplitConfig


@dataclass(frozen=True, kw_only=True)
class PrepareConfig:
    """The options of `prepare` under their public names, as `prepared.json` stores them."""

    resolution: int
    crop: str
    tile_size: int | None
    holdout: float
    split_by: str
    classes: str
    annotations: bool
    frame_seconds: float
    seed: int
    annotation_path: str | None = None  # relative to the working directory; in `prepared.json`, to the dataset
    allow_missing_images: bool = False
    crop_classes: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "PrepareConfig":
        """Select the fields from `values`, such as a command's options."""
        return cls(**{item.name: values[item.name] for item in fields(cls) if item.name in values})

    def to_json(self) -> dict[str, Any]:
        """Return the fields by name."""
        return asdict(self)

    @property
    def crop_config(self) -> CropConfig:
        return CropConfig(
            resolution=self.resolution,
            mode=self.crop,
            tile_size=self.tile_size,
            frame_seconds=self.frame_seconds,
            use_annotations=self.annotations,
            annotation_path=self.annotation_path,
            allow_missing_images=self.allow_missing_images,
            crop_classes=tuple(self.crop_classes),
        )

    @property
    def split_config(self) -> SplitConfig:
        return SplitConfig(self.holdout, self.split_by, self.seed)

    @property
    def class_mode(self) -> str:
        """The `classes` argument of discovery. Directories that define the split are not inferred to be classes."""
        if self.crop_classes:
            return "none"
        return "none" if self.split_by == "folder" and self.classes == "auto" else self.classes
