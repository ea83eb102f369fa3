"""The interface through which search, metrics and export use a network."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from stylegan3_icso.networks.metadata import CheckpointMetadata
from stylegan3_icso.utils.device import choose_precision, choose_search_precision, copy_to_device
from stylegan3_icso.utils.errors import UserError, summarize_error
from stylegan3_icso.utils.seeding import create_rng

TensorLike = Tensor | ArrayLike

_MINIBATCH_STD_SAMPLES = 8


class Network(ABC):
    """A frozen generator and discriminator. No sample's result depends on the rest of its batch."""

    engine: str
    z_dim: int
    w_dim: int
    num_ws: int  # per-layer latents of one image
    num_classes: int
    resolution: int
    channels: int
    discriminator: Any  # None for a generator-only checkpoint
    is_rotation_equivariant = False
    batch_size: int  # images per forward pass; the public methods split larger inputs

    def __init__(self, device: torch.device, precision: str, metadata: CheckpointMetadata | None = None) -> None:
        self.device = device
        self.precision = choose_precision(precision, device)
        self.metadata = metadata or CheckpointMetadata()
        self._search_precision = choose_search_precision(precision, device)
        self._exact_filters = False
        self._minibatch_std: Tensor | None = None

    @abstractmethod
    def _map(self, z: Tensor, c: Tensor | None, psi: float) -> Tensor: ...

    @abstractmethod
    def _synthesize(self, w: Tensor, transform: Tensor | None) -> Tensor: ...

    @abstractmethod
    def _discriminate(self, images: Tensor, c: Tensor | None) -> Tensor: ...

    @abstractmethod
    def _extract_features(self, images: Tensor) -> Tensor: ...

    def map(self, z: TensorLike, c: TensorLike | None = None, psi: float = 1.0) -> Tensor:
        """Map `z` [N, z_dim] to w [N, w_dim], truncated by `psi`. `c` is class indices [N] or one-hot rows."""
        z = self._to_tensor(z, "z")
        if z.ndim != 2 or z.shape[1] != self.z_dim:
            raise UserError(f"z has shape {list(z.shape)}; expected [N, {self.z_dim}]")
        return self._map(z, self.one_hot(c, len(z)), psi)

    def synthesize(self, w: TensorLike, transform: TensorLike | None = None) -> Tensor:
        """Return images [N, C, H, W], nominally in [-1, 1], for `w` [N, w_dim] or [N, num_ws, w_dim].

        `transform` ([3, 3] or [N, 3, 3]) maps output coordinates, in image widths, to input coordinates.
        """
        w = self._to_tensor(w, "w")
        if w.shape[1:] not in ((self.w_dim,), (self.num_ws, self.w_dim)):
            raise UserError(
                f"w has shape {list(w.shape)}; expected [N, {self.w_dim}] or [N, {self.num_ws}, {self.w_dim}]"
            )
        if transform is None:
            return self._run_in_batches(self._synthesize, w, None)
        transform = self._to_tensor(transform, "transform")
        if transform.shape not in ((3, 3), (1, 3, 3), (len(w), 3, 3)):
            raise UserError(f"transform has shape {list(transform.shape)}; expected [3, 3] or [{len(w)}, 3, 3]")
        return self._run_in_batches(self._synthesize, w, transform.expand(len(w), 3, 3))

    def discriminate(self, images: TensorLike, c: TensorLike | None = None) -> Tensor:
        """Return logits [N] for `images` [N, C, H, W] in [-1, 1].

        The minibatch standard deviation is a constant: its value on a fixed set of generated images.
        """
        images = self._to_discriminator_input(images)
        return self._run_in_batches(self._discriminate, images, self.one_hot(c, len(images)))

    def extract_discriminator_features(self, images: TensorLike) -> Tensor:
        """Return the flattened output [N, F] of the discriminator's last block for `images` [N, C, H, W]."""
        images = self._to_discriminator_input(images)
        return self._run_in_batches(lambda batch, _: self._extract_features(batch).flatten(1), images, None)

    @contextmanager
    def enable_discriminator_gradients(self) -> Iterator[list[Tensor]]:
        """Yield the discriminator's parameters, which require gradients until the context exits."""
        if not isinstance(self.discriminator, nn.Module):
            raise UserError("this fitness requires the discriminator to be a torch.nn.Module")
        previous_flags = {parameter: parameter.requires_grad for parameter in self.discriminator.parameters()}
        try:
            yield [parameter.requires_grad_() for parameter in previous_flags]
        finally:
            for parameter, requires_grad in previous_flags.items():
                parameter.requires_grad_(requires_grad)

    def require_discriminator(self) -> None:
        """Raise `UserError` if the checkpoint contains only a generator."""
        if self.discriminator is None:
            raise UserError(
                f"{self.metadata.source}: has no discriminator (D), "
                "which --objective paper, --optimizer ifgsm, map and discriminate() require"
            )

    def with_search_precision(self) -> Self:
        """Return a network that shares these weights, at the fastest precision that the user allowed."""
        network = copy.copy(self)
        network.precision = self._search_precision
        return network

    def with_exact_precision(self) -> Self:
        """Return a network that shares these weights, in fp32 with full-rank filters."""
        network = copy.copy(self)
        network.precision = "fp32"
        network._exact_filters = True
        return network

    def one_hot(self, c: TensorLike | None, count: int) -> Tensor | None:
        """Return one-hot rows [count, num_classes] for class indices or rows `c`, or None if there are no classes."""
        labels = None if c is None else _convert_to_tensor(c, "c")
        if labels is None or (not labels.numel() and count):
            if self.num_classes:
                raise UserError(f"{self.metadata.source}: has {self.num_classes} classes, so c is required")
            return None
        if labels.shape == (count, self.num_classes):
            return self._to_tensor(labels, "c")
        if labels.ndim > 1 or labels.numel() not in (1, count):
            raise UserError(f"c has shape {list(labels.shape)}; expected [{count}] or [{count}, {self.num_classes}]")
        for index in labels.unique().tolist():
            self.check_class(index)
        return self._to_tensor(F.one_hot(labels.long().expand(count), self.num_classes), "c")

    def resolve_class(self, name_or_index: str | int) -> int:
        """Return the index of a class. A number is an index if it is in range, and otherwise a name."""
        names = self.metadata.class_names or []
        is_index = isinstance(name_or_index, int) and 0 <= name_or_index < self.num_classes
        if not is_index and str(name_or_index) in names:
            return names.index(str(name_or_index))
        if isinstance(name_or_index, str):
            available = f"its classes are {', '.join(names)}" if names else "it has no class names"
            raise UserError(f"{self.metadata.source}: has no class {name_or_index!r}; {available}")
        self.check_class(name_or_index)
        return name_or_index

    def check_class(self, index: int) -> None:
        """Raise `UserError` unless `index` is one of the network's classes."""
        if not 0 <= index < self.num_classes:
            valid_range = f"its classes are 0 to {self.num_classes - 1}" if self.num_classes else "it is unconditional"
            raise UserError(f"{self.metadata.source}: class {index} is out of range; {valid_range}")

    def _get_constant_minibatch_std(self, compute_minibatch_std: Callable[[Tensor], Tensor], group_size: int) -> Tensor:
        """Return the mean [1, ...] of `compute_minibatch_std` over complete groups of generated images."""
        if self._minibatch_std is None:
            group_size = group_size or _MINIBATCH_STD_SAMPLES
            sample_count = group_size * max(_MINIBATCH_STD_SAMPLES // group_size, 1)
            with torch.inference_mode(False), torch.no_grad():
                z = torch.randn(sample_count, self.z_dim, generator=create_rng("minibatch statistic"))
                c = torch.arange(sample_count) % self.num_classes if self.num_classes else None
                images = self.synthesize(self.map(z, c))
                self._minibatch_std = compute_minibatch_std(images).mean(0, keepdim=True)
        return self._minibatch_std

    def _to_tensor(self, values: TensorLike, name: str) -> Tensor:
        return copy_to_device(_convert_to_tensor(values, name, torch.float32), self.device)

    def _to_discriminator_input(self, images: TensorLike) -> Tensor:
        self.require_discriminator()
        images = self._to_tensor(images, "images")
        # A plug-in network's samples may have any shape.
        if self.engine != "plugin" and images.shape[1:] != (self.channels, self.resolution, self.resolution):
            raise UserError(
                f"images has shape {list(images.shape)}; "
                f"expected [N, {self.channels}, {self.resolution}, {self.resolution}]"
            )
        return images

    def _run_in_batches(
        self, forward: Callable[[Tensor, Tensor | None], Tensor], x: Tensor, condition: Tensor | None
    ) -> Tensor:
        """Apply `forward` to slices of `x` and `condition`, halving `batch_size` on `OutOfMemoryError`."""
        outputs: list[Tensor] = []
        start = 0
        while start < len(x) or not outputs:
            batch = slice(start, start + self.batch_size)
            try:
                outputs.append(forward(x[batch], None if condition is None else condition[batch]))
                start = batch.stop
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _convert_to_tensor(values: TensorLike, name: str, dtype: torch.dtype | None = None) -> Tensor:
    try:
        return torch.as_tensor(values, dtype=dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{name} is not a numeric array: {summarize_error(error)}") from error


def choose_batch_size(values_per_image: int, device: torch.device) -> int:
    """Return a power of two that keeps the largest activation near the cache size on a CPU, and saturates a GPU."""
    is_cpu = device.type == "cpu"
    max_values = 1 << 22 if is_cpu else 1 << 30
    max_batch_size = 64 if is_cpu else 256
    image_count = max(max_values // values_per_image, 1)
    return min(1 << (image_count.bit_length() - 1), max_batch_size)


def to_uint8(images: Tensor) -> Tensor:
    """Quantize `images` in [-1, 1] with NVIDIA's rounding, so that files and metrics agree with theirs."""
    return images.detach().mul(127.5).add_(128).clamp_(0, 255).byte()


def from_uint8(images: Tensor) -> Tensor:
    """Convert uint8 `images` to float32 in [-1, 1]."""
    return images.float() / 127.5 - 1
