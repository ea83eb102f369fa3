"""The detector's optimizer: Muon for the hidden weight matrices, and AdamW for the other parameters."""

import torch
from torch import Tensor, nn

from stylegan3_icso.detection.fcos import FcosDetector
from stylegan3_icso.utils.loss_scaling import LossScaler
from stylegan3_icso.utils.muon import Muon

HEAD_LEARNING_RATE = 4e-3  # also of the pyramid
BACKBONE_LEARNING_RATE = 1e-3
MUON_RATE_RATIO = 0.2  # the typical root mean square of an AdamW step, relative to its rate
MUON_MOMENTUM = 0.9
MIN_MUON_CHANNELS = 32  # excludes the depthwise convolutions and the box outputs
WEIGHT_DECAY = 0.05


class DetectorOptimizer:
    """Updates the parameters of `detector` that require gradients."""

    def __init__(self, detector: FcosDetector) -> None:
        head: dict[str, nn.Parameter] = {}
        backbone: dict[str, nn.Parameter] = {}
        for name, parameter in detector.named_parameters():
            if parameter.requires_grad:
                (backbone if name.startswith("backbone.") else head)[name] = parameter
        self._peak_rates = (HEAD_LEARNING_RATE, BACKBONE_LEARNING_RATE)
        self._muons = []
        adam_groups = []
        for parameters in (head, backbone):
            matrices = {name: parameter for name, parameter in parameters.items() if _is_hidden_matrix(name, parameter)}
            self._muons.append(Muon(matrices, 0, MUON_MOMENTUM))
            adam_groups.append({"params": [parameters[name] for name in parameters if name not in matrices]})
        self._adam = torch.optim.AdamW(adam_groups, weight_decay=WEIGHT_DECAY, fused=True)

    def update_parameters(self, rate_factor: float, scaler: LossScaler, is_applied: Tensor) -> None:
        """Take a step at `rate_factor` times the peak rates, if the boolean scalar `is_applied` is true."""
        for peak_rate, muon, adam_group in zip(self._peak_rates, self._muons, self._adam.param_groups, strict=True):
            adam_group["lr"] = rate_factor * peak_rate
            muon.learning_rate = MUON_RATE_RATIO * rate_factor * peak_rate
            muon.update_parameters(is_applied)
        scaler.step_optimizer(self._adam, is_applied)


def _is_hidden_matrix(name: str, parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= MIN_MUON_CHANNELS and "cls_logits" not in name
