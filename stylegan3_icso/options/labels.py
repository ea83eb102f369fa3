"""Options of `train-labeler` and `utility`, and the label options of `generate`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stylegan3_icso.options.base import DeviceOptions, Group, Options, SeedOptions, option, required
from stylegan3_icso.options.weights import SearchWeightsOptions
from stylegan3_icso.utils.errors import UserError


@dataclass(frozen=True, kw_only=True)
class LabelingOptions(Options):
    label_classes: tuple[str, ...] = option(
        (), "With --labels: export only this class. May be repeated. [default: all]", group=Group.LABELS
    )
    min_confidence: float | None = option(
        None,
        "With --labels: replace any image that has an object below this confidence. [default: per-class thresholds]",
        low=0,
        high=1,
        group=Group.LABELS,
    )
    detector: Path | Callable[..., Any] | None = option(
        None,
        "With --labels: your own detector, as an ONNX file in Ultralytics' export layout or, in Python, a callable. "
        "[default: the network's labeler]",
        affects_result=False,
        group=Group.LABELS,
    )
    include_real: bool = option(
        True,
        "With --labels: also export the training and validation tiles of --real, or of the run's data.",
        group=Group.LABELS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if getattr(self, "labels", None):
            return
        for name in ("label_classes", "min_confidence", "detector"):
            if getattr(self, name) not in (None, ()):
                raise UserError(f"{self.get_flag(name)} requires --labels yolo, coco or voc")


@dataclass(frozen=True, kw_only=True)
class DetectorOptions(SearchWeightsOptions, DeviceOptions, SeedOptions):
    network: str = required("A network file, or a training run's directory.", affects_result=False)
    data: Path | None = option(
        None, "An annotated dataset, raw or prepared. [default: the run's data]", affects_result=False
    )
    steps: int | None = option(
        None,
        "Training steps of a detector. [default: 4000 steps of 16 images; on a CPU 1000 of 8]",
        low=1,
        high=1_000_000,
        affects_result=False,  # utility checks the resolved value
    )


@dataclass(frozen=True, kw_only=True)
class LabelerOptions(DetectorOptions):
    out: Path | None = option(None, "A new .safetensors file. [default: NAME-labelled.safetensors, beside the network]")


@dataclass(frozen=True, kw_only=True)
class UtilityOptions(DetectorOptions):
    n: int = option(1000, "Number of synthetic images for each optimizer.", low=1, high=100_000)
    budget: int | None = option(
        None, "Generator calls per ICSO image. [default: as gen-poles]", low=1, high=100_000, group=Group.SEARCH
    )
    images: tuple[Path, ...] = option(
        (), "Add an arm with this existing labeled dataset, generated or not. May be repeated.", affects_result=False
    )
    source: Path | None = option(
        None,
        "The raw dataset from which --data was prepared, so that whole frames are scored. [default: the run's]",
        affects_result=False,
    )
    seeds: int = option(3, "Number of detectors to train for each arm.", low=1, high=100, group=Group.DETECTOR)
    mix: tuple[str, ...] = option(
        ("half",),
        "The synthetic fraction of each batch; pretrain is 1 for 40% of the steps, then 0. Comma-separated.",
        choices=("quarter", "half", "three-quarters", "pretrain"),
        group=Group.DETECTOR,
    )
    out: Path = option(Path("utility"), "The output directory. Repeating the command resumes it.", affects_result=False)
