"""Options of `doctor`."""

from dataclasses import dataclass

from stylegan3_icso.options.base import Options, option

DEFAULT_WEIGHTS = ("resnet18", "convnext", "dino", "dinov2")
OPTIONAL_WEIGHTS = ("vgg16", "inception")


@dataclass(frozen=True, kw_only=True)
class DoctorOptions(Options):
    download: bool = option(False, "Download the pretrained weights that the defaults need, for offline use.")
    also: tuple[str, ...] = option((), "Download these weights, for NVIDIA's metrics.", choices=OPTIONAL_WEIGHTS)
