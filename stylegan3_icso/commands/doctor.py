"""`doctor`: report the devices, kernels, pretrained weights and NVIDIA checkout that commands will use."""

import shutil
from pathlib import Path

import torch

from stylegan3_icso.features.inception import download_weights, get_published_weights_path
from stylegan3_icso.features.weights import (
    CONVNEXT_NAME,
    DINO_NAME,
    DINOV2_NAME,
    RESNET18_NAME,
    VGG16_NAME,
    find_cached_weights,
    load_pretrained,
)
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.precision import PRECISION_CONFIGS
from stylegan3_icso.networks.spec import get_preset_specs
from stylegan3_icso.nvlabs.checkout import find_checkout, import_nvidia_module
from stylegan3_icso.ops.filtered_lrelu.dispatch import GPU_KERNEL_VALIDATOR
from stylegan3_icso.options.doctor import DEFAULT_WEIGHTS, OPTIONAL_WEIGHTS, DoctorOptions
from stylegan3_icso.runs.run_directory import get_package_versions
from stylegan3_icso.utils.cuda_support import check_cuda_device, describe_missing_cuda, has_cuda_gpu
from stylegan3_icso.utils.device import get_fastest_precision
from stylegan3_icso.utils.errors import UserError, summarize_error

# The timm model name, and the option that takes a local copy.
_TIMM_WEIGHTS = {
    "resnet18": (RESNET18_NAME, "--guide-weights"),
    "convnext": (CONVNEXT_NAME, "--guide-weights"),
    "dino": (DINO_NAME, "--guide-weights"),
    "dinov2": (DINOV2_NAME, "--dinov2-weights"),
    "vgg16": (VGG16_NAME, "--vgg-weights"),
}


def run_doctor(options: DoctorOptions) -> dict[str, dict[str, str]]:
    """Download the requested weights, and return the status of each component by section."""
    default_names = DEFAULT_WEIGHTS if options.download else ()
    for name in (*default_names, *options.also):
        _download_weights(name)
    return {
        "Versions": get_package_versions(),
        "Devices and kernels": _describe_devices(),
        "NVIDIA checkout (only for --engine nvlabs and for writing .pkl)": _describe_checkout(),
        "Weights": {name: _describe_weights(name) for name in (*DEFAULT_WEIGHTS, *OPTIONAL_WEIGHTS)},
    }


def format_summary(report: dict[str, dict[str, str]]) -> str:
    lines = []
    for title, statuses in report.items():
        lines.append(title)
        lines.extend(f"  {name}: {status}" for name, status in statuses.items())
    return "\n".join(lines)


def _download_weights(name: str) -> None:
    if name == "inception":
        download_weights()
    else:
        model_name, flag = _TIMM_WEIGHTS[name]
        load_pretrained(model_name, None, flag)


def _find_weights(name: str) -> Path | None:
    if name == "inception":
        return get_published_weights_path() if get_published_weights_path().is_file() else None
    return find_cached_weights(_TIMM_WEIGHTS[name][0])


def _describe_weights(name: str) -> str:
    if path := _find_weights(name):
        return f"present, {path}"
    return "missing; download with " + ("--download" if name in DEFAULT_WEIGHTS else f"--also {name}")


def _describe_devices() -> dict[str, str]:
    descriptions = {"cpu": _describe_cpu()}
    if has_cuda_gpu():
        for index in range(torch.cuda.device_count()):
            descriptions[f"cuda:{index}"] = _describe_gpu(torch.device("cuda", index))
    else:
        descriptions["cuda"] = describe_missing_cuda()
    if torch.mps.is_available():
        descriptions["mps"] = "torch reference (there is no fused kernel for MPS)"
    return descriptions


def _describe_cpu() -> str:
    return (
        f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, "
        f"search and training in {get_fastest_precision(torch.device('cpu'))}; fused Numba kernel"
    )


def _describe_gpu(device: torch.device) -> str:
    precision = get_fastest_precision(device)
    try:
        check_cuda_device(device)
        # A forward and a backward pass validate the kernel.
        generator = Generator(get_preset_specs("small", 32)[0]).to(device)
        w = torch.ones(1, generator.spec.w_dim, device=device)
        generator(w, None, PRECISION_CONFIGS[precision]).sum().backward()
    except UserError as error:
        return f"not usable: {error}"
    except RuntimeError as error:
        return f"not usable: {summarize_error(error)}"
    kernel = "fused Triton kernel, which matched the reference"
    if failure := GPU_KERNEL_VALIDATOR.failures.get(device):
        kernel = f"torch reference, because the Triton kernel failed: {failure}"
    properties = torch.cuda.get_device_properties(device)
    return f"{properties.name}, {properties.total_memory >> 30} GiB, {precision}; {kernel}"


def _describe_checkout() -> dict[str, str]:
    try:
        directory = find_checkout()
        import_nvidia_module("training.networks_stylegan3")
    except UserError as error:
        return {"state": f"not usable: {error}"}
    tool_paths = {tool: shutil.which(tool) or "not on PATH" for tool in ("nvcc", "ninja")}
    return {"state": f"usable, {directory}"} | tool_paths
