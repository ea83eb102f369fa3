"""Any pretrained timm model as a frozen backbone: its feature maps, or their pooled features."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from stylegan3_icso.features.extractor import FeatureExtractor, InputTransform
from stylegan3_icso.features.weights import (
    RESNET18_NAME,
    compute_weights_hash,
    get_pretrained_config,
    load_pretrained,
    resolve_model_name,
)
from stylegan3_icso.ops.linear import replace_linear_layers
from stylegan3_icso.utils.errors import UserError, summarize_error

MAX_INPUT_RESOLUTION = 2048
_WEIGHTS_FLAG = "--guide-weights"
_RESNET18_STAGES = (0, 1, 2, 3, 4)  # the one selection that a weights hash leaves implicit
_WEIGHTS_HASH_PATTERN = re.compile(
    r"(?P<name>[\w.-]+)@(?P<resolution>[1-9]\d{0,3})px(:stages=(?P<stages>\d{1,3}(,\d{1,3})*))?"
    r"(?P<class_token>:class-token)?:[0-9a-f]{12}"
)


def get_input_resolution(resolution: int) -> int:
    """Return the default backbone input resolution for images of `resolution` pixels."""
    return min(max(resolution * 3 // 2, 64), 192)


@dataclass(frozen=True)
class BackboneConfig:
    """Selects a backbone.

    Attributes:
        name: A timm model name, such as "resnet50.a1_in1k" or "vit_small_patch16_224.dino".
        input_resolution: The size that images are resized to; None keeps their size. A ViT rounds it to a multiple
            of its patch size, and any other model with a fixed input size ignores it.
        stages: Indices into timm's `feature_info`: a CNN's stages or a ViT's blocks. None is timm's default.
        use_class_token: Whether a ViT returns each block's class token instead of its patch tokens.
    """

    name: str
    input_resolution: int | None
    stages: tuple[int, ...] | None = None
    use_class_token: bool = False

    @classmethod
    def from_weights_hash(cls, weights_hash: str) -> "BackboneConfig":
        """Return the config of the backbone that has `weights_hash`."""
        match = _WEIGHTS_HASH_PATTERN.fullmatch(weights_hash)
        if not match or int(match["resolution"]) > MAX_INPUT_RESOLUTION:
            raise UserError(f"{weights_hash!r}: is not a backbone weights hash (name@RESOLUTIONpx:digest)")
        stages = tuple(map(int, match["stages"].split(","))) if match["stages"] else None
        return cls(match["name"], int(match["resolution"]), stages, bool(match["class_token"]))


class Backbone(nn.Module):
    """Maps images [N, 1 or 3, H, W] in [-1, 1] to one feature map [N, channels[i], H_i, W_i] for each stage.

    The weights are frozen, and the output is differentiable with respect to the images. `reductions[i]` is the stride
    of stage i. A ViT's feature maps hold its patch tokens, or its class token as one pixel. Layers after the last
    selected stage are not loaded.
    """

    def __init__(self, config: BackboneConfig, dtype: torch.dtype = torch.float32, weights: Path | None = None) -> None:
        super().__init__()
        name = resolve_model_name(config.name)
        input_resolution, model_arguments = _resolve_input_resolution(name, config.input_resolution)
        if config.stages is not None:
            _check_stages(name, config.stages)
        model = _load_feature_model(name, config.stages, weights, model_arguments)
        stages = tuple(model.feature_info.out_indices)
        if config.use_class_token and not getattr(getattr(model, "model", None), "has_class_token", False):
            raise UserError(f"timm/{name}: has no class token")
        self.config = BackboneConfig(name, input_resolution, stages, config.use_class_token)
        self.channels: tuple[int, ...] = tuple(model.feature_info.channels())
        self.reductions: tuple[int, ...] = tuple(model.feature_info.reduction())
        self.weights_hash = _format_weights_hash(self.config, compute_weights_hash([model]))
        self.dtype = dtype
        self._is_channels_last = getattr(model, "output_fmt", None) == "NHWC"
        self.input = InputTransform.from_model(model, input_resolution)
        _fuse_batch_norms(name, model)
        if config.use_class_token:
            replace_linear_layers(model)
            _skip_unused_tokens(model.model.blocks[stages[-1]])
        self.model = model.requires_grad_(False).to(dtype, memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> "Backbone":
        """Stay in evaluation mode inside a module that is being trained."""
        return super().train(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.input(images).to(self.dtype)
        if self.config.use_class_token:
            outputs = self.model.model.forward_intermediates(
                x, list(self.model.out_indices), return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
            )
            return [prefix_tokens[:, 0, :, None, None] for _, prefix_tokens in outputs]
        feature_maps = self.model(x)
        if self._is_channels_last:
            return [feature_map.permute(0, 3, 1, 2) for feature_map in feature_maps]
        return feature_maps


class BackboneFeatureExtractor(FeatureExtractor):
    """Concatenates each stage's channel means: color and texture from the early stages, content from the late."""

    def __init__(
        self, config: BackboneConfig, device: torch.device, precision: str, weights: Path | None = None
    ) -> None:
        if config.input_resolution is None:
            raise ValueError("BackboneFeatureExtractor requires config.input_resolution")
        super().__init__(device, precision, config.input_resolution)
        self.stages = Backbone(config, self.dtype, weights).to(device)
        self.config = self.stages.config
        self.channels = self.stages.channels
        self.input_resolution = self.config.input_resolution or config.input_resolution
        self.weights_hash = self.stages.weights_hash

    @staticmethod
    def from_weights_hash(
        weights_hash: str, device: torch.device, precision: str, weights: Path | None = None
    ) -> "BackboneFeatureExtractor":
        """Rebuild the extractor that a stored `weights_hash` names.

        The result has another `weights_hash` if the available weights differ; callers compare the two.
        """
        return BackboneFeatureExtractor(BackboneConfig.from_weights_hash(weights_hash), device, precision, weights)

    def _compute_features(self, images: Tensor) -> Tensor:
        means = torch.cat([stage.mean((2, 3)) for stage in self.stages(images)], dim=1).float()
        # The signed square root compresses channels with rare, large activations.
        return means.abs().sqrt().copysign(means)


def _create_meta_model(name: str, **model_arguments: object) -> nn.Module:
    """Build `name` without allocating or loading its weights, to read its structure."""
    import timm

    with torch.device("meta"):
        return timm.create_model(name, **model_arguments)


def _resolve_input_resolution(name: str, requested: int | None) -> tuple[int | None, dict[str, int]]:
    """Return the input resolution that `name` supports nearest to `requested`, and timm's arguments for it."""
    from timm.models import VisionTransformer

    config = get_pretrained_config(name)
    if not config.fixed_input_size:
        return requested, {}
    model = _create_meta_model(name)
    if requested is None or not isinstance(model, VisionTransformer):
        return config.input_size[-1], {}
    patch_size = model.patch_embed.feat_ratio()
    resolution = max(round(requested / patch_size), 1) * patch_size
    return resolution, {"img_size": resolution}


def _check_stages(name: str, stages: Sequence[int]) -> None:
    if not stages or stages[0] < 0 or any(first >= second for first, second in pairwise(stages)):
        raise UserError(f"timm/{name}: stages {tuple(stages)} must be increasing, non-negative indices")


def _load_feature_model(
    name: str, stages: tuple[int, ...] | None, weights: Path | None, model_arguments: dict[str, int]
) -> Any:
    arguments: dict[str, object] = {"features_only": True, **model_arguments}
    if stages is not None:
        arguments["out_indices"] = stages
    try:
        return load_pretrained(name, weights, _WEIGHTS_FLAG, **arguments)
    except UserError:
        # Distinguish an invalid stage selection from missing or invalid weights.
        try:
            _create_meta_model(name, **arguments)
        except (AssertionError, IndexError, RuntimeError) as error:
            raise UserError(f"timm/{name}: has no feature stages {stages} ({summarize_error(error)})") from error
        raise


def _format_weights_hash(config: BackboneConfig, digest: str) -> str:
    assert config.stages
    fields = [f"{config.name}@{config.input_resolution}px" if config.input_resolution else config.name]
    if (config.name, config.stages) != (RESNET18_NAME, _RESNET18_STAGES):
        fields.append(f"stages={','.join(map(str, config.stages))}")
    if config.use_class_token:
        fields.append("class-token")
    return ":".join([*fields, digest])


def _skip_unused_tokens(last_block: Any) -> None:
    """Run the MLP of `last_block` on the class token alone. The block's other output tokens become invalid."""
    last_block.mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])


def _fuse_batch_norms(name: str, model: nn.Module) -> None:
    """Fold each BatchNorm into its convolution, in the model families whose module order is execution order."""
    from timm.layers import BatchNormAct2d
    from timm.models import is_model_in_modules

    if not is_model_in_modules(name, ["resnet", "efficientnet"]):
        return
    for parent in list(model.modules()):
        for (first_name, first), (second_name, second) in pairwise(list(parent.named_children())):
            if type(first) is nn.Conv2d and isinstance(second, nn.BatchNorm2d):
                setattr(parent, first_name, fuse_conv_bn_eval(first, second))
                setattr(parent, second_name, second.act if isinstance(second, BatchNormAct2d) else nn.Identity())
