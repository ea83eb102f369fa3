"""The optimizer of one network, with its state keyed by parameter name."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from stylegan3_icso.checkpoints.native import add_prefix, strip_prefix
from stylegan3_icso.utils.loss_scaling import LossScaler
from stylegan3_icso.utils.muon import Muon


class NamedOptimizer:
    """Updates the parameters in `muon_names` with Muon, and the other `named_parameters` with fused Adam.

    `other_rates` replaces `learning_rate` for some of Adam's parameters.
    """

    def __init__(
        self,
        named_parameters: Mapping[str, nn.Parameter],
        learning_rate: float,
        betas: tuple[float, float],
        muon_names: Collection[str] = (),
        other_rates: Mapping[str, float] | None = None,
    ) -> None:
        self.named_parameters = named_parameters
        groups: dict[float, dict[str, nn.Parameter]] = {}
        for name, parameter in named_parameters.items():
            if name not in muon_names:
                groups.setdefault((other_rates or {}).get(name, learning_rate), {})[name] = parameter
        self._adam_parameters = {name: parameter for group in groups.values() for name, parameter in group.items()}
        adam_groups = [{"params": list(group.values()), "lr": rate} for rate, group in groups.items()]
        self.adam = torch.optim.Adam(adam_groups, betas=betas, fused=True)
        self._muon = Muon({name: named_parameters[name] for name in muon_names}, learning_rate, betas[0])
        # With beta1 = 0, `exp_avg` is overwritten before it is read.
        self._saved_keys = ("step", "exp_avg_sq", "exp_avg") if betas[0] else ("step", "exp_avg_sq")

    def set_learning_rate(self, learning_rate: float) -> None:
        """Set the rate of all parameters."""
        self._muon.learning_rate = learning_rate
        for group in self.adam.param_groups:
            group["lr"] = learning_rate

    def set_requires_grad(self, requires_grad: bool) -> None:
        """Enable or disable gradients for all of this optimizer's parameters."""
        for parameter in self.named_parameters.values():
            parameter.requires_grad_(requires_grad)

    def get_gradients(self) -> list[Tensor]:
        """Return the gradients that the backward passes since the last `clear_gradients` produced."""
        return [parameter.grad for parameter in self.named_parameters.values() if parameter.grad is not None]

    def clear_gradients(self) -> None:
        """Discard the gradient of every parameter."""
        for parameter in self.named_parameters.values():
            parameter.grad = None

    def update_parameters(self, scaler: LossScaler, is_applied: Tensor) -> None:
        """Take a step if the boolean scalar `is_applied` is true, and update the scale of `scaler`."""
        self._muon.update_parameters(is_applied)
        scaler.step_optimizer(self.adam, is_applied)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state of each parameter that has had a gradient, as `<name>.<key>`."""
        state = self._muon.state_dict()
        for name, parameter in self._adam_parameters.items():
            if parameter_state := self.adam.state.get(parameter):
                state |= add_prefix(name, {key: parameter_state[key] for key in self._saved_keys})
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict`. Raise ValueError if it does not match the parameters."""
        self._muon.load_state_dict(state)
        indexed_state = {}
        for index, (name, parameter) in enumerate(self._adam_parameters.items()):
            if parameter_state := strip_prefix(name, state):
                shape = parameter_state["exp_avg_sq"].shape
                if shape != parameter.shape:
                    raise ValueError(f"Adam state of {name} has shape {list(shape)}; expected {list(parameter.shape)}")
                indexed_state[index] = {"exp_avg": torch.zeros(shape)} | parameter_state
        if len(indexed_state) * len(self._saved_keys) + len(self._muon.state_dict()) != len(state):
            raise ValueError("Adam state names parameters that are not trained")
        self.adam.load_state_dict(self.adam.state_dict() | {"state": indexed_state})
