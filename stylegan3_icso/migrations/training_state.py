"""Version 2 of the restart state renames tensors, keys Adam's state by parameter name and adds the loss scales."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from stylegan3_icso.migrations.network import migrate_tensor_names

_MODULE_PREFIXES = {
    "generator": "generator",
    "discriminator": "discriminator",
    "average": "generator_ema",
    "critic": "feature_discriminator",
}
_STATISTIC_ROWS = (
    "generator_loss",
    "discriminator_loss",
    "penalty",
    "real_logit",
    "fake_logit",
    "real_sign",
    "non_finite_updates",
)
_ADDED_PREFIXES = ("loss_scaler.", "micro_batch_limit", "statistics.overflow_updates", "statistics.token_loss")
_AUGMENT_INTERVAL = 4
# Version 1 numbered the trainable parameters in the order of `Module.parameters`. Sorting their names by the index of
# each component in this tuple reproduces that order, whatever order the modules have now.
_COMPONENT_ORDER = (
    *("generator", "discriminator", "feature_discriminator"),
    *("weight", "bias", "directions", "affine", "embed", "heads", "body", "parametrizations", "original"),
    *("from_rgb", "blocks", "conv", "down_conv", "skip", "mapping", "input", "layers", "to_rgb"),
    *("final_conv", "dense", "out"),
)


def migrate_training_state(
    tensors: dict[str, Tensor],
    version: int,
    initial_state: Mapping[str, Tensor],
    parameter_names: Mapping[str, Collection[str]],
    batch_size: int,
) -> dict[str, Tensor]:
    """Return the `tensors` of a restart state of `version` in the current version.

    `initial_state` is that of a new trainer, and supplies what version 1 did not store. `parameter_names` gives the
    trainable parameters of each optimizer.
    """
    if version > 1:
        return tensors
    tensors = migrate_tensor_names(tensors, ("generator", "discriminator", "average"))
    state = {name: tensor for name, tensor in initial_state.items() if name.startswith(_ADDED_PREFIXES)}
    state["step_count"] = tensors["steps"]
    state["augment_controller.probability"] = tensors["augment_probability"]
    sign_count = tensors["steps"] % _AUGMENT_INTERVAL * batch_size
    state["augment_controller.sign_totals"] = torch.stack([tensors["signs"], sign_count.float()])
    for name, totals in zip(_STATISTIC_ROWS, tensors["totals"], strict=True):
        state[f"statistics.{name}"] = totals

    ordered_names = {role: sorted(names, key=_get_version_1_sort_key) for role, names in parameter_names.items()}
    for name, tensor in tensors.items():
        prefix, _, suffix = name.partition(".")
        if prefix in _MODULE_PREFIXES:
            state[f"{_MODULE_PREFIXES[prefix]}.{suffix}"] = tensor
        elif prefix == "adam":
            role, index, key = suffix.split(".")
            state[f"optimizer.{role}.{ordered_names[role][int(index)]}.{key}"] = tensor
    return state


def _get_version_1_sort_key(name: str) -> list[int]:
    return [int(part) if part.isdigit() else _COMPONENT_ORDER.index(part) for part in name.split(".")]
