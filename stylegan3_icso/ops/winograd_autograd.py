"""The gradients of the Winograd convolution, with as few multiplications as its forward pass.

The input's gradient is a convolution with the flipped and transposed weights. The weight's is

    G^T [sum over tiles of (A output-gradient tile A^T) * (B^T input tile B)] G
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from stylegan3_icso.ops import simd, winograd
from stylegan3_icso.ops.openmp import run_in_parallel
from stylegan3_icso.ops.simd import (
    WIDTH,
    allocate_aligned,
    compile_stage,
    compute_source_checksum,
    define_linear_transform,
    load,
    store,
    zeros,
)
from stylegan3_icso.ops.winograd import (
    IN_TILE,
    KERNEL_SIZE,
    OUT_TILE,
    POINTS,
    convolve_winograd,
    create_vandermonde,
    locate_tile,
    transform_input_tile,
)

CHUNK_TILES = 64  # the inner dimension of the matrix products
MIN_PIXEL_COUNT = 256  # of a batch's output; with fewer, the 36 products cost more than the direct weight gradient

_transform_gradient_axis = define_linear_transform(create_vandermonde(OUT_TILE))
_WEIGHT_AXIS_TRANSFORM = torch.tensor(create_vandermonde(KERNEL_SIZE), dtype=torch.float32)
_WEIGHT_TRANSFORM = torch.kron(_WEIGHT_AXIS_TRANSFORM, _WEIGHT_AXIS_TRANSFORM)  # [36, 9]


@compile_stage
def _transform_gradient_tile(gradient: Any, tile: int, scratch: Any, gradients: Any, point_stride: int) -> None:
    """Write A g A^T of a tile of `gradient` [N, H', W', out_channels] to `gradients`, as [point, channel]."""
    _, height, width, channels = gradient.shape
    sample, top, left = locate_tile(tile, gradient)
    for channel in range(0, channels, WIDTH):
        channel_count = min(WIDTH, channels - channel)
        for column in range(OUT_TILE):
            for row in range(OUT_TILE):
                value = zeros()
                if top + row < height and left + column < width:
                    pixel = (sample * height + top + row) * width + left + column
                    value = load(gradient, pixel * channels + channel, channel_count)
                store(scratch, (row * OUT_TILE + column) * WIDTH, WIDTH, value)
            values = _transform_gradient_axis(scratch, column * WIDTH, OUT_TILE * WIDTH)
            for index in range(IN_TILE):
                store(scratch, (index * OUT_TILE + column) * WIDTH, WIDTH, values[index])
        for row in range(IN_TILE):
            values = _transform_gradient_axis(scratch, row * OUT_TILE * WIDTH, WIDTH)
            for index in range(IN_TILE):
                store(gradients, (row * IN_TILE + index) * point_stride + channel, WIDTH, values[index])


def _create_dispatcher() -> Callable[..., Any]:
    source_checksum = compute_source_checksum([Path(simd.__file__), Path(winograd.__file__)])

    @numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True)
    def transform_tiles(
        x: Any, gradient: Any, padding: int, inputs: Any, gradients: Any, first_tile: int, start: int, stop: int
    ) -> int:
        scratch = allocate_aligned(POINTS * WIDTH)
        for index in range(start, stop):
            tile = first_tile + index
            transform_input_tile(x, gradient, padding, tile, scratch, inputs[index], inputs.shape[2], WIDTH)
            _transform_gradient_tile(gradient, tile, scratch, gradients[index], gradients.shape[2])
        return source_checksum

    return transform_tiles


_dispatcher = _create_dispatcher()


def compute_weight_gradient(x: Tensor, output_gradient: Tensor, padding: int) -> Tensor:
    """Return the gradient [out, in, 3, 3] for the input `x` [N, in, H, W] and `output_gradient` [N, out, H', W']."""
    sample_count, out_channels, out_height, out_width = output_gradient.shape
    in_channels = x.shape[1]
    tile_count = sample_count * math.ceil(out_height / OUT_TILE) * math.ceil(out_width / OUT_TILE)
    inputs = x.new_empty(CHUNK_TILES, POINTS, math.ceil(in_channels / WIDTH) * WIDTH)
    gradients = x.new_empty(CHUNK_TILES, POINTS, math.ceil(out_channels / WIDTH) * WIDTH)
    transform_tiles = partial(
        _dispatcher,
        x.detach().permute(0, 2, 3, 1).contiguous().numpy(),
        output_gradient.detach().permute(0, 2, 3, 1).contiguous().numpy(),
        padding,
        inputs.numpy(),
        gradients.numpy(),
    )
    products = x.new_zeros(POINTS, out_channels, in_channels)
    for first_tile in range(0, tile_count, CHUNK_TILES):
        count = min(CHUNK_TILES, tile_count - first_tile)
        run_in_parallel(partial(transform_tiles, first_tile), count)
        products.baddbmm_(
            gradients[:count, :, :out_channels].permute(1, 2, 0), inputs[:count, :, :in_channels].transpose(0, 1)
        )
    return (products.flatten(1).T @ _WEIGHT_TRANSFORM).view(out_channels, in_channels, KERNEL_SIZE, KERNEL_SIZE)


class WinogradConvolution(torch.autograd.Function):
    """`convolve_winograd` with gradients of any order."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Tensor:
        context.save_for_backward(x, weight)
        context.padding = padding
        return convolve_winograd(x, weight, bias, padding)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        padding = context.padding
        x_gradient = weight_gradient = bias_gradient = None
        output_gradient = output_gradient.contiguous(memory_format=torch.channels_last)
        if context.needs_input_grad[0]:
            transposed_weight = weight.transpose(0, 1).flip(2, 3)
            x_gradient = WinogradConvolution.apply(output_gradient, transposed_weight, None, KERNEL_SIZE - 1 - padding)
        if context.needs_input_grad[1]:
            # With autograd enabled, the gradient will itself be differentiated.
            if torch.is_grad_enabled() or output_gradient[:, 0].numel() < MIN_PIXEL_COUNT:
                weight_gradient = conv2d_weight(x, weight.shape, output_gradient, padding=padding)
            else:
                weight_gradient = compute_weight_gradient(x, output_gradient, padding)
        if context.needs_input_grad[2]:
            bias_gradient = output_gradient.sum((0, 2, 3))
        return x_gradient, weight_gradient, bias_gradient, None
