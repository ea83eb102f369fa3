"""Options of `prepare`, and the data options that `finetune` shares with it."""

from dataclasses import dataclass
from pathlib import Path

from stylegan3_icso.options.base import Group, Options, SeedOptions, option, required
from stylegan3_icso.utils.errors import UserError


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    """How a raw dataset is read, cropped and split."""

    crop: str = option(
        "auto",
        "How images become square crops. auto crops around annotated objects, and takes the center of other images.",
        choices=("auto", "center", "tile", "objects"),
        group=Group.DATA,
    )
    crop_classes: tuple[str, ...] = option(
        (),
        "Crop only around boxes of this class, such as a rare defect, and label each crop with it. May be repeated.",
        group=Group.DATA,
    )
    tile_size: int | None = option(
        None,
        "Size of a tile, and minimum size of an object crop, in source pixels. [default: the resolution]",
        low=8,
        high=65536,
        group=Group.DATA,
    )
    holdout: float = option(
        0.1,
        "Fraction of the images held out of training, if the dataset has no validation split.",
        low=0,
        high=0.9,
        group=Group.DATA,
    )
    split_by: str = option(
        "photo",
        "Hold out groups of near-duplicate images (photo), or whole directories such as flights (folder).",
        choices=("photo", "folder"),
        group=Group.DATA,
    )
    classes: str = option(
        "auto",
        "Source of whole-image classes. auto reads dataset.json, or subdirectories unless they are named like "
        "splits, memory cards, flights or dates.",
        choices=("auto", "folders", "none"),
        group=Group.DATA,
    )
    annotations: bool = option(True, "Read the dataset's annotations.", group=Group.DATA)
    annotation_path: Path | None = option(
        None,
        "Annotation file, directory or zip, for layouts that cannot be inferred.",
        affects_result=False,  # the dataset's digest covers the annotations themselves
        group=Group.DATA,
    )
    allow_missing_images: bool = option(
        False,
        "Warn, instead of failing, about annotations whose image is absent.",
        affects_result=False,
        group=Group.DATA,
    )
    frame_seconds: float = option(
        1.0, "Interval between the frames sampled from a video, in seconds.", low=0, high=3600, group=Group.DATA
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop == "objects" and not self.annotations:
            raise UserError("--crop objects: requires annotations, which --no-annotations disables")
        if self.crop_classes and (not self.annotations or self.crop in ("center", "tile") or self.classes == "folders"):
            raise UserError("--crop-classes: conflicts with --no-annotations, --crop center or tile, --classes folders")
        if len(set(self.crop_classes)) < len(self.crop_classes):
            raise UserError("--crop-classes: names a class more than once")
        if self.annotation_path and not self.annotations:
            raise UserError(f"--annotation-path {self.annotation_path}: conflicts with --no-annotations")


@dataclass(frozen=True, kw_only=True)
class PrepareOptions(SeedOptions, DataOptions):
    """Options of `prepare`."""

    photos: Path = required("The dataset: a directory, zip, image or video.", positional=True)
    out: Path = required("A new or empty output directory.")
    resolution: int = option(256, "Width and height of the crops, in pixels.", low=8, high=4096)
