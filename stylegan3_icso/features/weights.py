"""Loading pretrained timm models from a local file, the Hugging Face cache or the hub."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from stylegan3_icso.utils.errors import UserError, summarize_error

RESNET18_NAME = "resnet18.a1_in1k"
RESNET50_NAME = "resnet50.a1_in1k"
CONVNEXT_NAME = "convnext_atto.d2_in1k"
DINO_NAME = "vit_small_patch16_224.dino"
DINOV2_NAME = "vit_small_patch14_dinov2.lvd142m"
VGG16_NAME = "vgg16.tv_in1k"

_HUB_FILE_NAME = "model.safetensors"
# For each known backbone: one tensor's name and shape, and the number of tensors named "*.weight".
_BACKBONE_SIGNATURES = {
    RESNET18_NAME: ("layer1.0.conv1.weight", (64, 64, 3, 3), 41),
    RESNET50_NAME: ("layer1.0.conv1.weight", (64, 64, 1, 1), 107),
    CONVNEXT_NAME: ("stem.0.weight", (40, 3, 4, 4), 58),
    DINO_NAME: ("patch_embed.proj.weight", (384, 3, 16, 16), 74),
}
_RANDOM_INITIALIZERS = {
    nn.init.kaiming_uniform_,
    nn.init.uniform_,
    nn.init.normal_,
    Tensor.uniform_,
    Tensor.normal_,
    Tensor.erfinv_,
}


class _SkipParameterInitialization(TorchFunctionMode):
    """Skips the random initialization of parameters, which the pretrained weights overwrite."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _RANDOM_INITIALIZERS:
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, nn.Parameter):
                return tensor
        return func(*args, **kwargs)


def get_pretrained_config(name: str) -> Any:
    """Return timm's `PretrainedCfg` for `name`, whose tag is optional."""
    import timm  # takes seconds

    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # an unknown tag
        config = None
    if config is None or not config.has_weights:
        raise UserError(f"{name}: is not the name of a pretrained model in timm {timm.__version__}")
    return config


def resolve_model_name(name: str) -> str:
    """Return `name` as `architecture.tag`, with timm's default tag if it has none."""
    tag = get_pretrained_config(name).tag
    architecture = name.partition(".")[0]
    return f"{architecture}.{tag}" if tag else architecture


def load_pretrained(name: str, weights: Path | None, flag: str, **model_arguments: Any) -> Any:
    """Return the frozen timm model `name`, in evaluation mode.

    `weights` is a file, or a directory that holds `<name>.safetensors`. Without it, the weights come from the
    Hugging Face cache or hub. `flag` is the option that error messages give for `weights`.
    """
    import timm

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it logs every retry
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it lists the unused classifier weights
    name = resolve_model_name(name)
    source = _find_local_weights(name, weights, flag) or find_cached_weights(name)
    overlay = {"file": str(source)} if source else None
    try:
        with torch.random.fork_rng([]), _SkipParameterInitialization():
            model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **model_arguments)
    except Exception as error:
        if source:
            raise UserError(f"{source}: does not hold the weights of timm/{name} ({summarize_error(error)})") from error
        raise UserError(
            f"timm/{name}: cannot download these weights; save {_HUB_FILE_NAME} from "
            f"https://huggingface.co/timm/{name} as {name}.safetensors and pass that file or its directory as {flag}"
        ) from error
    return model.eval().requires_grad_(False)


def _find_local_weights(name: str, weights: Path | None, flag: str) -> Path | None:
    """Return the file for model `name` in `weights`, or None if `weights` only supplies other models."""
    if weights is None:
        return None
    if weights.is_dir():
        path = weights / f"{name}.safetensors"
        return path if path.is_file() else None
    if not weights.is_file():
        raise UserError(f"{weights}: no such file ({flag})")
    # One option serves every backbone that a command loads, and a file can hold only one of them.
    if name in _BACKBONE_SIGNATURES and identify_backbone(weights) not in (name, None):
        return None
    return weights


def identify_backbone(path: Path) -> str | None:
    """Return the name of the known backbone whose architecture the file `path` has, or None."""
    from timm.models import load_state_dict

    try:
        tensors = load_state_dict(str(path))
    except Exception:  # load_pretrained reports the cause
        return None
    weight_count = sum(name.endswith(".weight") for name in tensors)
    for name, (tensor_name, expected_shape, expected_count) in _BACKBONE_SIGNATURES.items():
        if weight_count == expected_count and tensor_name in tensors and tensors[tensor_name].shape == expected_shape:
            return name
    return None


def is_resnet18_only(weights: Path | None) -> bool:
    """Return whether `weights` is one ResNet-18 file, so that an offline user has no other backbone."""
    return weights is not None and weights.is_file() and identify_backbone(weights) == RESNET18_NAME


def find_cached_weights(name: str) -> Path | None:
    """Return the file of `name` in the Hugging Face cache. The hub is not contacted: offline, that would hang."""
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(f"timm/{name}", _HUB_FILE_NAME)
    return Path(cached) if isinstance(cached, str) else None


def compute_weights_hash(modules: Sequence[nn.Module]) -> str:
    """Return 12 hexadecimal digits of the SHA-256 of the parameters of `modules`."""
    digest = hashlib.sha256()
    for module in modules:
        for parameter in module.parameters():
            digest.update(parameter.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:12]
