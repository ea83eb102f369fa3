"""3x3 convolution on a CPU by Winograd's minimal filtering F(4x4, 3x3) (Lavin and Gray 2016).

A 4x4 output tile takes 36 multiplications per channel pair instead of 144:

    output tile = A^T [sum over input channels of (G weight G^T) * (B^T input tile B)] A

Each thread transforms a chunk of input tiles. Then, for each panel of 16 output channels, it transforms the weights,
computes 36 matrix products and transforms them back, so no transformed tensor is ever stored whole.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from stylegan3_icso.ops import simd
from stylegan3_icso.ops.openmp import run_in_parallel
from stylegan3_icso.ops.simd import (
    WIDTH,
    allocate_aligned,
    broadcast_element,
    compile_stage,
    compute_source_checksum,
    define_linear_transform,
    load,
    store,
    zeros,
)

KERNEL_SIZE = 3
OUT_TILE = 4
IN_TILE = OUT_TILE + KERNEL_SIZE - 1
POINTS = IN_TILE**2
GROUP_TILES = 6  # rows of the matrix product's register block, which takes 12 of AVX2's 16 registers
CHUNK_GROUPS = 12


def create_vandermonde(num_coefficients: int) -> NDArray[np.float64]:
    """Evaluate a polynomial at five points and at infinity. Reciprocal pairs of points minimize rounding error."""
    finite_rows = np.vander([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2], num_coefficients, increasing=True)
    return np.vstack([finite_rows, np.eye(num_coefficients)[-1]])


_transform_input_axis = define_linear_transform(np.linalg.inv(create_vandermonde(IN_TILE)).T)
_transform_weight_axis = define_linear_transform(create_vandermonde(KERNEL_SIZE))
_transform_output_axis = define_linear_transform(create_vandermonde(OUT_TILE).T)


class _Buffers(NamedTuple):
    x: Any  # [N, H, W, in_channels]
    weight: Any  # [panels, in_channels rounded up to 16, 9, 16]
    bias: Any  # [panels * 16]
    y: Any  # [N, H', W', out_channels]


@compile_stage
def locate_tile(tile: int, y: Any) -> tuple[int, int, int]:
    """Return the sample, top row and left column of an output tile."""
    tile_rows = (y.shape[1] + OUT_TILE - 1) // OUT_TILE
    tile_columns = (y.shape[2] + OUT_TILE - 1) // OUT_TILE
    sample, index = divmod(tile, tile_rows * tile_columns)
    return sample, index // tile_columns * OUT_TILE, index % tile_columns * OUT_TILE


@compile_stage
def transform_input_tile(
    x: Any, y: Any, padding: int, tile: int, scratch: Any, inputs: Any, point_stride: int, block_stride: int
) -> None:
    """Write B^T d B of a tile of `x` to `inputs`, as [point, block of 16 channels, channel]. `y` gives the tiling."""
    sample_count, height, width, channels = x.shape
    sample, top, left = locate_tile(tile, y)
    for channel in range(0, channels, WIDTH):
        target = channel // WIDTH * block_stride
        channel_count = min(WIDTH, channels - channel)
        for tile_row in range(IN_TILE):
            row = top + tile_row - padding
            for tile_column in range(IN_TILE):
                column = left + tile_column - padding
                value = zeros()
                if sample < sample_count and 0 <= row < height and 0 <= column < width:
                    value = load(x, ((sample * height + row) * width + column) * channels + channel, channel_count)
                store(scratch, (tile_row * IN_TILE + tile_column) * WIDTH, WIDTH, value)
        for tile_column in range(IN_TILE):
            values = _transform_input_axis(scratch, tile_column * WIDTH, IN_TILE * WIDTH)
            for index in range(IN_TILE):
                store(scratch, (index * IN_TILE + tile_column) * WIDTH, WIDTH, values[index])
        for tile_row in range(IN_TILE):
            values = _transform_input_axis(scratch, tile_row * IN_TILE * WIDTH, WIDTH)
            for index in range(IN_TILE):
                point = tile_row * IN_TILE + index
                store(inputs, target + point * point_stride, WIDTH, values[index])


@compile_stage
def _transform_weight_panel(panel: Any, scratch: Any, weights: Any, point_stride: int) -> None:
    """Write G g G^T of `panel` [in_channels, 9, 16] to `weights`, whose layout is [point, in_channel, 16]."""
    for channel in range(len(panel)):
        for column in range(KERNEL_SIZE):
            values = _transform_weight_axis(panel, (channel * KERNEL_SIZE**2 + column) * WIDTH, KERNEL_SIZE * WIDTH)
            for index in range(IN_TILE):
                store(scratch, (index * KERNEL_SIZE + column) * WIDTH, WIDTH, values[index])
        for row in range(IN_TILE):
            values = _transform_weight_axis(scratch, row * KERNEL_SIZE * WIDTH, WIDTH)
            for index in range(IN_TILE):
                store(weights, (row * IN_TILE + index) * point_stride + channel * WIDTH, WIDTH, values[index])


@compile_stage
def _multiply_point(inputs: Any, weights: Any, channels: int, group_count: int, products: Any) -> None:
    """For one point, multiply every group of tiles by the weight panel. `products` is [tile, point, 16]."""
    for group in range(group_count):
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zeros()
        for first_channel in range(0, channels, WIDTH):
            source = (group * channels + first_channel) * GROUP_TILES
            for lane in range(WIDTH):
                weight = load(weights, (first_channel + lane) * WIDTH, WIDTH)
                sum0 = sum0 + broadcast_element(inputs, source + lane) * weight
                sum1 = sum1 + broadcast_element(inputs, source + lane + WIDTH) * weight
                sum2 = sum2 + broadcast_element(inputs, source + lane + 2 * WIDTH) * weight
                sum3 = sum3 + broadcast_element(inputs, source + lane + 3 * WIDTH) * weight
                sum4 = sum4 + broadcast_element(inputs, source + lane + 4 * WIDTH) * weight
                sum5 = sum5 + broadcast_element(inputs, source + lane + 5 * WIDTH) * weight
        sums = (sum0, sum1, sum2, sum3, sum4, sum5)
        for index in range(GROUP_TILES):
            store(products, (group * GROUP_TILES + index) * POINTS * WIDTH, WIDTH, sums[index])


@compile_stage
def _transform_output_tile(buffers: _Buffers, tile: int, channel: int, scratch: Any, products: Any) -> None:
    """Write A^T m A plus the bias to the output, for the 16 channels from `channel`. `products` is [point, 16]."""
    y = buffers.y
    sample_count, height, width, channels = y.shape
    sample, top, left = locate_tile(tile, y)
    if sample >= sample_count:
        return
    bias = load(buffers.bias, channel, WIDTH)
    for column in range(IN_TILE):
        values = _transform_output_axis(products, column * WIDTH, IN_TILE * WIDTH)
        for index in range(OUT_TILE):
            store(scratch, (index * IN_TILE + column) * WIDTH, WIDTH, values[index])
    for row in range(min(OUT_TILE, height - top)):
        values = _transform_output_axis(scratch, row * IN_TILE * WIDTH, WIDTH)
        target = ((sample * height + top + row) * width + left) * channels + channel
        for index in range(OUT_TILE):
            if left + index < width:
                store(y, target + index * channels, min(WIDTH, channels - channel), values[index] + bias)


def _create_dispatcher() -> Callable[..., Any]:
    source_checksum = compute_source_checksum([Path(simd.__file__)])

    @numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True)
    def winograd_kernel(buffers: _Buffers, padding: int, start_group: int, stop_group: int) -> int:
        panel_count, channels = buffers.weight.shape[:2]
        chunk_count = (stop_group - start_group + CHUNK_GROUPS - 1) // CHUNK_GROUPS
        chunk_groups = (stop_group - start_group + chunk_count - 1) // chunk_count
        # Strides are odd numbers of cache lines, so that the points fall in different cache sets.
        input_stride = chunk_groups * GROUP_TILES * channels + WIDTH
        weight_stride = (channels + 1) * WIDTH
        inputs = allocate_aligned(POINTS * input_stride)
        weights = allocate_aligned(POINTS * weight_stride)
        products = allocate_aligned(POINTS * chunk_groups * GROUP_TILES * WIDTH)
        scratch = allocate_aligned(POINTS * WIDTH)
        for first_group in range(start_group, stop_group, chunk_groups):
            group_count = min(chunk_groups, stop_group - first_group)
            first_tile = first_group * GROUP_TILES
            for index in range(group_count * GROUP_TILES):
                # The layout of `inputs` is [point, group, channel block, tile in group, channel].
                target = inputs[index // GROUP_TILES * GROUP_TILES * channels + index % GROUP_TILES * WIDTH :]
                tile = first_tile + index
                transform_input_tile(
                    buffers.x, buffers.y, padding, tile, scratch, target, input_stride, GROUP_TILES * WIDTH
                )
            for panel in range(panel_count):
                _transform_weight_panel(buffers.weight[panel], scratch, weights, weight_stride)
                for point in range(POINTS):
                    point_inputs = inputs[point * input_stride :]
                    point_weights = weights[point * weight_stride :]
                    _multiply_point(point_inputs, point_weights, channels, group_count, products[point * WIDTH :])
                for index in range(group_count * GROUP_TILES):
                    tile_products = products[index * POINTS * WIDTH :]
                    _transform_output_tile(buffers, first_tile + index, panel * WIDTH, scratch, tile_products)
        return source_checksum

    return winograd_kernel


_dispatcher = _create_dispatcher()


def convolve_winograd(x: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    """Convolve float32 `x` [N, in, H, W] with `weight` [out, in, 3, 3] at stride 1. The output is channels-last."""
    sample_count, in_channels, height, width = x.shape
    out_channels = len(weight)
    out_height = height + 2 * padding - KERNEL_SIZE + 1
    out_width = width + 2 * padding - KERNEL_SIZE + 1
    y = torch.empty(sample_count, out_channels, out_height, out_width, memory_format=torch.channels_last)
    out_padding = -out_channels % WIDTH
    weight = weight.detach().flatten(2)
    if out_padding or in_channels % WIDTH:
        weight = F.pad(weight, (0, 0, 0, -in_channels % WIDTH, 0, out_padding))
    buffers = _Buffers(
        x=x.detach().permute(0, 2, 3, 1).contiguous().numpy(),
        weight=weight.unflatten(0, (-1, WIDTH)).permute(0, 2, 3, 1).contiguous().numpy(),
        bias=F.pad(torch.zeros(out_channels) if bias is None else bias.detach(), (0, out_padding)).numpy(),
        y=y.permute(0, 2, 3, 1).numpy(),
    )
    tile_count = sample_count * math.ceil(out_height / OUT_TILE) * math.ceil(out_width / OUT_TILE)
    if tile_count:
        run_in_parallel(
            lambda start, stop: _dispatcher(buffers, padding, start, stop), math.ceil(tile_count / GROUP_TILES)
        )
    return y
