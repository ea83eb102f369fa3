"""A linear layer whose CPU inference uses oneDNN. Unlike torch's MKL, it rounds alike on any number of threads."""

from torch import Tensor, nn

from stylegan3_icso.ops.convolution import convolve, is_float32_cpu_inference


class OnednnLinear(nn.Module):
    """Shares the parameters of `linear`."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = linear.weight
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` [..., in_features] to [..., out_features]."""
        if not (x.numel() and is_float32_cpu_inference(x, self.weight, self.bias)):
            return nn.functional.linear(x, self.weight, self.bias)
        feature_map = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
        output = convolve(feature_map, self.weight[:, :, None, None], self.bias)
        return output.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def replace_linear_layers(model: nn.Module) -> None:
    """Replace each `nn.Linear` in `model` with an `OnednnLinear`. Parameter names and order are unchanged."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, OnednnLinear(child))
