"""A convolution layer that uses Winograd's algorithm where it applies."""

from torch import Tensor, nn

from stylegan3_icso.ops.convolution import convolve, supports_winograd


class WinogradConv2d(nn.Module):
    """Shares the parameters of `layer`, which is square, undilated, ungrouped and padded with zeros."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weight = layer.weight
        self.bias = layer.bias
        self.padding = int(layer.padding[0])

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` [N, in, H, W] to [N, out, H', W']."""
        if supports_winograd(x, self.weight, stride=1):
            return convolve(x, self.weight, self.bias, padding=self.padding)
        return nn.functional.conv2d(x, self.weight, self.bias, padding=self.padding)


def replace_3x3_convolutions(model: nn.Module) -> None:
    """Replace each plain 3x3 `nn.Conv2d` of stride 1 in `model`. Parameter names and order are unchanged."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is not nn.Conv2d or child.groups > 1:
                continue
            if child.kernel_size == (3, 3) and child.stride == child.dilation == (1, 1):
                setattr(parent, name, WinogradConv2d(child))
