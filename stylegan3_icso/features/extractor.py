"""The interface of all feature extractors: uint8 images [N, C, H, W] to float32 features [N, D]."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan3_icso.utils.device import DTYPES, copy_to_device, disable_tf32

_CPU_BATCH_PIXELS = 1 << 19
_GPU_BATCH_PIXELS = 1 << 23
Output = TypeVar("Output")


class InputTransform(nn.Module):
    """Normalizes images [N, 1 or 3, H, W] in [-1, 1] for a model, and resizes them unless `resolution` is None."""

    gain: Tensor
    offset: Tensor

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], resolution: int | None, interpolation: str = "bilinear"
    ) -> None:
        super().__init__()
        self.resolution = resolution
        self.interpolation = interpolation
        channel_mean = torch.tensor(mean)[:, None, None]
        channel_std = torch.tensor(std)[:, None, None]
        self.register_buffer("gain", 0.5 / channel_std, persistent=False)
        self.register_buffer("offset", (0.5 - channel_mean) / channel_std, persistent=False)

    @classmethod
    def from_model(cls, model: nn.Module, resolution: int | None, interpolation: str = "bilinear") -> "InputTransform":
        """Use the mean and standard deviation in the data config of the timm model `model`."""
        from timm.data import resolve_model_data_config

        config = resolve_model_data_config(model)
        return cls(config["mean"], config["std"], resolution, interpolation)

    def forward(self, images: Tensor) -> Tensor:
        x = torch.addcmul(self.offset, images, self.gain).contiguous(memory_format=torch.channels_last)
        if self.resolution is None or x.shape[-2:] == (self.resolution, self.resolution):
            return x
        is_downsampling = max(x.shape[-2:]) > self.resolution
        return F.interpolate(x, (self.resolution, self.resolution), mode=self.interpolation, antialias=is_downsampling)


class BatchRunner:
    """Runs a model with `input_resolution` in batches. `batch_size` is halved whenever `device` runs out of memory."""

    def __init__(self, device: torch.device, input_resolution: int) -> None:
        self.device = device
        self.input_resolution = input_resolution
        batch_pixels = _CPU_BATCH_PIXELS if device.type == "cpu" else _GPU_BATCH_PIXELS
        self.batch_size = max(batch_pixels // input_resolution**2, 1)

    def map_batches(self, function: Callable[[Tensor], Output], images: Tensor) -> Iterator[Output]:
        """Yield `function(batch)` for consecutive batches of uint8 `images` [N, C, H, W], scaled to [-1, 1]."""
        start = 0
        while True:
            batch = images[start : start + self.batch_size]
            try:
                output = function(copy_to_device(batch, self.device) / 127.5 - 1)
            except torch.OutOfMemoryError:
                if len(batch) <= 1:
                    raise
                self.batch_size = len(batch) // 2
                continue
            yield output
            start += len(batch)
            if start >= len(images):
                return


class FeatureExtractor(BatchRunner, ABC):
    """A frozen model that reduces each image to a vector."""

    weights_hash: str  # names the model, its input resolution and its weights
    description = ""  # names the weights in reports, and says how they differ from those of published scores
    is_standard = True  # False if local weights replace those that NVIDIA's protocol names stand for

    def __init__(self, device: torch.device, precision: str, input_resolution: int) -> None:
        super().__init__(device, input_resolution)
        self.dtype = DTYPES[precision]

    @abstractmethod
    def _compute_features(self, images: Tensor) -> Tensor:
        """Return features [N, D] for one batch of `images` [N, C, H, W] in [-1, 1]."""

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """Return float32 features [N, D], on `device`, for uint8 `images` [N, C, H, W] on any device."""
        with disable_tf32():
            return torch.cat([features.float() for features in self.map_batches(self._compute_features, images)])
