"""Times a kernel against the reference, and caches the result on disk.

On a GPU older than sm_80, such as a T4, Triton compiles the kernel without tensor cores. Newer GPUs are not timed:
when other processes share the device, their work dominates both timings, and the wrong choice would stay cached.
"""

import hashlib
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from stylegan3_icso.ops.filtered_lrelu import reference
from stylegan3_icso.ops.filtered_lrelu.autograd import Modulation, apply_kernel
from stylegan3_icso.ops.filtered_lrelu.kernel_args import Kernel
from stylegan3_icso.ops.filtered_lrelu.plan import Plan
from stylegan3_icso.utils.atomic_io import get_cache_directory, read_json, write_json
from stylegan3_icso.utils.errors import UserError

# The reference needs several times the memory and rounds differently, so timing noise must not select it.
MIN_REFERENCE_SPEEDUP = 1.25
_TENSOR_CORE_CAPABILITY = (8, 0)
_UPSAMPLED_VALUES = 1 << 23  # in the timed input: enough to fill a GPU
_REPEATS = 3


def is_reference_faster(
    kernel: Kernel, plan: Plan, dtype: torch.dtype, device: torch.device, modulated: bool, gradients: bool
) -> bool:
    """Return whether the reference is clearly faster than `kernel`. The first call for these arguments measures it."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= _TENSOR_CORE_CAPABILITY:
        return False
    device_name = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    key = (_hash_package_source(inspect.getfile(kernel)), torch.__version__, device_name, dtype, modulated, gradients)
    path = get_cache_directory() / "kernel-timings" / f"{_hash_text((*key, _describe_shape(plan)))}.json"
    try:
        seconds = read_json(path)
    except UserError:
        seconds = measure_seconds(kernel, plan, dtype, device, modulated, gradients)
        with suppress(UserError):  # with a read-only cache, every process measures
            write_json(path, seconds)
    return seconds["reference"] * MIN_REFERENCE_SPEEDUP < seconds["kernel"]


def measure_seconds(
    kernel: Kernel, plan: Plan, dtype: torch.dtype, device: torch.device, modulated: bool, gradients: bool
) -> dict[str, float]:
    """Return the time of the "kernel" and of the "reference", including the backward pass if `gradients`."""
    channels = max(_UPSAMPLED_VALUES // plan.upsampled_size**2, 1)
    with torch.inference_mode(False), torch.set_grad_enabled(gradients):
        x = torch.ones(1, channels, plan.in_size, plan.in_size, dtype=dtype, device=device, requires_grad=gradients)
        ones = torch.ones(1, channels, device=device)
        modulation = Modulation(ones, ones[0], ones) if modulated else None
        return {
            "kernel": _time_function(lambda: apply_kernel(kernel, x, plan, modulation), x),
            "reference": _time_function(lambda: reference.filtered_lrelu(x, plan, *(modulation or ())), x),
        }


def _time_function(forward: Callable[[], Tensor], x: Tensor) -> float:
    durations = []
    for _ in range(1 + _REPEATS):
        start_time = time.perf_counter()
        y = forward()
        if x.requires_grad:
            torch.autograd.grad(y, x, y.detach())
        if x.is_cuda:
            torch.cuda.synchronize(x.device)
        durations.append(time.perf_counter() - start_time)
    return min(durations[1:])  # the first call includes warm-up and any work queued earlier


def _describe_shape(plan: Plan) -> tuple:
    filter_shapes = (plan.up_filter.vertical.shape, plan.down_filter.vertical.shape)
    return plan.in_size, plan.out_size, plan.up, plan.down, plan.activate, filter_shapes


@cache
def _hash_package_source(module_path: str) -> str:
    return _hash_text([path.read_bytes() for path in sorted(Path(module_path).parent.glob("*.py"))])


def _hash_text(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
