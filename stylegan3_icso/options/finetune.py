"""Options of `finetune`."""

from dataclasses import dataclass
from pathlib import Path

from stylegan3_icso.options.base import DeviceOptions, DistributedOptions, Group, SeedOptions, option, required
from stylegan3_icso.options.prepare import DataOptions
from stylegan3_icso.options.search import EVOLUTIONARY
from stylegan3_icso.options.weights import Dinov2WeightsOptions, SearchWeightsOptions
from stylegan3_icso.utils.errors import UserError

MIN_RESOLUTION = 16
CPU_RESOLUTION = 64
GPU_RESOLUTION = 256
DEFAULT_KIMG = 1000.0
MAX_KIMG = 1e6
FAST_PRESETS = ("slim", "wide")  # those on which the fast recipe was measured
DEFAULT_MINUTES = 60.0
CPU_SNAPSHOT_KIMG = 4.0
GPU_SNAPSHOT_KIMG = 20.0


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(
    DistributedOptions, Dinov2WeightsOptions, SearchWeightsOptions, DeviceOptions, SeedOptions, DataOptions
):
    data: Path = required("Training images: a raw or prepared directory, or a zip.", affects_result=False)
    out: Path = required("The run directory. Repeating the command resumes the run.", affects_result=False)
    init_from: str | None = option(
        None,
        "The network to fine-tune: a file, a run directory, an https URL, a published network's name or 'demo'.",
        affects_result=False,
    )
    preset: str | None = option(
        None,
        "The architecture to train from scratch. wide has twice the channels of slim; "
        "t and r are StyleGAN3's published ones. [default: slim]",
        choices=("slim", "wide", "small", "t", "r"),
    )
    resolution: int | None = option(
        None,
        "In pixels. Above that of --init-from, it grows the network. "
        f"[default: that of --init-from, else {GPU_RESOLUTION}; "
        f"{CPU_RESOLUTION} for small, and for slim and wide on a CPU]",
        low=MIN_RESOLUTION,
        high=1024,
    )
    minutes: float | None = option(
        None,
        "Limit on the training time, over all resumptions. Raise it to extend a run. "
        f"[default: {DEFAULT_MINUTES:g} for slim and wide without --kimg, else none]",
        low=0,
        high=1e6,
        affects_result=False,
    )
    kimg: float | None = option(
        None,
        "Limit on the training length, in thousands of images. Raise it to extend a run. "
        f"[default: {DEFAULT_KIMG:g} if there is no time limit]",
        low=0,
        high=MAX_KIMG,
        affects_result=False,
    )
    recipe: str | None = option(
        None,
        "The losses and optimizers; nvidia is StyleGAN3's published recipe. "
        "[default: fast; adversarial for presets other than slim and wide, and for networks of another recipe]",
        choices=("fast", "adversarial", "nvidia"),
        group=Group.TRAINING,
    )
    snapshot_kimg: float | None = option(
        None,
        f"Thousands of images between snapshots. [default: {GPU_SNAPSHOT_KIMG:g}; on a CPU {CPU_SNAPSHOT_KIMG:g}]",
        low=0.001,
        high=1e6,
        affects_result=False,
        group=Group.TRAINING,
    )
    batch: int | None = option(
        None,
        "Images per step, over all GPUs. [default: 32; on a CPU 4 to 16]",
        low=1,
        high=4096,
        group=Group.TRAINING,
    )
    gamma: float | None = option(
        None,
        "Weight of the gradient penalty. [default: from the resolution and --batch]",
        low=0,
        high=1e4,
        group=Group.TRAINING,
    )
    penalty: str = option(
        "r1", "The discriminator's gradient penalty.", choices=("r1", "wgan-gp"), group=Group.TRAINING
    )
    mirror: bool = option(True, "Flip training images horizontally with probability 0.5.", group=Group.TRAINING)
    augment: bool = option(True, "Use adaptive discriminator augmentation.", group=Group.TRAINING)
    freeze_d: int = option(
        0, "Number of discriminator layers to freeze, counted from the input.", low=0, high=64, group=Group.TRAINING
    )
    vision_aided: bool = option(
        True, "Train against a frozen pretrained backbone too, except in --recipe nvidia.", group=Group.TRAINING
    )
    latent_optimizer: str = option(
        "none",
        "Optimizer for the latents of the discriminator's update.",
        choices=("none", *EVOLUTIONARY, "ifgsm"),
        group=Group.TRAINING,
    )
    latent_budget: int | None = option(
        None,
        "Generator calls per latent for --latent-optimizer. [default: 8; 2 for ifgsm]",
        low=2,
        high=1000,
        group=Group.TRAINING,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init_from and self.preset:
            raise UserError("give either --init-from NETWORK, or --preset to train from scratch")
        if self.recipe == "fast" and not self.vision_aided:
            raise UserError("--recipe fast: trains against a pretrained backbone, which --no-vision-aided disables")
        if self.recipe == "fast" and self.latent_optimizer != "none":
            raise UserError(
                "--latent-optimizer: affects only the pixel discriminator, which --recipe fast does not use"
            )
        if self.resolution and self.resolution.bit_count() != 1:
            raise UserError(f"--resolution {self.resolution}: must be a power of two")

    def get_preset(self) -> str | None:
        """Return the architecture to train from scratch, or None with --init-from."""
        return None if self.init_from else self.preset or "slim"

    def get_limits(self) -> tuple[float, float | None]:
        """Return the limits in kimg and in minutes."""
        minutes = self.minutes
        if minutes is None and self.kimg is None and self.get_preset() in FAST_PRESETS:
            minutes = DEFAULT_MINUTES
        if self.kimg is not None:
            return self.kimg, minutes
        return DEFAULT_KIMG if minutes is None else MAX_KIMG, minutes
