"""Options of `generate`."""

import re
from dataclasses import dataclass
from pathlib import Path

from stylegan3_icso.options.base import COUNT_MAPPING, INTEGER_SEQUENCE, DistributedOptions, Group, option
from stylegan3_icso.options.fields import INTEGER, parse_class
from stylegan3_icso.options.labels import LabelingOptions
from stylegan3_icso.options.search import OPTIMIZERS, NetworkOptions, SearchOptions
from stylegan3_icso.utils.errors import UserError

MAX_IMAGES = 1_000_000
DEFAULT_IMAGE_COUNT = 200


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(DistributedOptions, NetworkOptions, SearchOptions, LabelingOptions):
    network: str = option(
        "demo",
        "An NVIDIA .pkl or a .safetensors file, by path, https URL or published name, or a training run's directory.",
        affects_result=False,
    )
    real: Path | None = option(
        None,
        "The images to match and to check for copies: a dataset, raw or prepared, or a training run. "
        "[default: the target embedding in the network]",
        affects_result=False,
    )
    n: int | None = option(
        None,
        f"Number of images. A larger value extends an existing dataset. [default: {DEFAULT_IMAGE_COUNT}]",
        low=1,
        high=MAX_IMAGES,
        affects_result=False,  # generate_dataset compares it with the stored segments
    )
    out: Path = option(Path("poles"), "The output directory. Repeating the command resumes it.", affects_result=False)
    optimizer: str = option("icso", "The method that selects the latents.", choices=OPTIMIZERS)
    seeds: str | None = option(
        None,
        "With --optimizer gaussian: NVIDIA's seeds, such as 0-3,10.",
        accepts=INTEGER_SEQUENCE,
        group=Group.SEARCH,
    )
    class_index: str | int | None = option(
        None,
        "Generate only this class of a conditional network, by name or index. [default: all classes, evenly]",
        flag="--class",
        accepts=INTEGER,
        group=Group.SEARCH,
    )
    replace_copies: bool = option(
        True,
        "With --real: replace any image that copies a real image. With --seeds, copies are only marked.",
        group=Group.OUTPUT,
    )
    labels: str | None = option(
        None, "Write bounding boxes in this format.", choices=("yolo", "coco", "voc"), group=Group.LABELS
    )
    quota: tuple[str, ...] = option(
        (),
        "With --labels: CLASS=COUNT, the minimum number of images that contain a class. May be repeated.",
        accepts=COUNT_MAPPING,
        group=Group.LABELS,
    )
    balance: bool = option(False, "With --labels: give every class an equal quota.", group=Group.LABELS)
    format: str = option("png", "Image format.", choices=("png", "jpg"), group=Group.OUTPUT)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "class_index", parse_class(self.class_index))
        image_count = self._count_seeds(self.seeds) if self.seeds else self.n or DEFAULT_IMAGE_COUNT
        object.__setattr__(self, "n", image_count)
        if self.quota or self.balance:
            self._check_quotas(image_count)

    def _check_quotas(self, image_count: int) -> None:
        if not self.labels:
            raise UserError("--quota and --balance require --labels yolo, coco or voc")
        if self.objective != "set" or self.optimizer in ("gaussian", "ifgsm"):
            raise UserError(
                "--quota and --balance require --objective set, and an optimizer other than gaussian or ifgsm"
            )
        quota_total = sum(parse_quotas(self.quota).values())
        if quota_total > image_count:
            raise UserError(f"--quota: the counts add up to {quota_total}, which is more than --n {image_count}")

    def _count_seeds(self, seeds: str) -> int:
        if self.labels:
            raise UserError("--seeds fixes each image, but --labels replaces some; use --seed")
        if self.optimizer != "gaussian":
            raise UserError(f"--seeds requires --optimizer gaussian; --optimizer {self.optimizer} takes --seed")
        seed_count = len(parse_seeds(seeds))
        if self.n not in (None, seed_count):
            raise UserError(f"--n {self.n}: --seeds lists {seed_count} seeds; pass only one of the two options")
        return seed_count


def parse_quotas(texts: tuple[str, ...]) -> dict[str, int]:
    """Return image counts by class name, from values such as "broken=20"."""
    quotas = {}
    for text in texts:
        match = re.fullmatch(r"\s*(.+?)\s*=\s*([0-9]{1,9})\s*", text)
        if not match or match[1] in quotas:
            raise UserError(f"--quota {text!r}: expected CLASS=COUNT, once for each class")
        quotas[match[1]] = int(match[2])
    return quotas


def parse_seeds(text: str) -> list[int]:
    """Return the seeds of a list of numbers and inclusive ranges, such as "0-3,10"."""
    seeds: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,10})\s*(?:-\s*([0-9]{1,10})\s*)?", item)
        seed_range = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not seed_range or seed_range.stop > 2**32:
            raise UserError(f"--seeds {text!r}: expected numbers below 2**32 and ascending ranges, such as 0-3,10")
        if len(seeds) + len(seed_range) > MAX_IMAGES:
            raise UserError(f"--seeds {text}: lists more than the limit of {MAX_IMAGES:,} seeds")
        seeds += seed_range
    return seeds
