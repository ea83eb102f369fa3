"""Every GPU test and benchmark, offline. NVIDIA's column requires $STYLEGAN3_DIR and nvcc.

Kernels compile in parallel; workloads are then timed one at a time. Each result and profile is saved as it arrives.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import torch

from stylegan3_icso.latent_search.extractor import get_search_backbone
from tools.benchmarks.commands import write_random_jpegs, write_random_network
from tools.benchmarks.gpu_worker import READY_LINE
from tools.benchmarks.networks import Timing, format_timing
from tools.benchmarks.processes import ROOT, measure_process
from tools.benchmarks.workloads import Workload, write_random_weights
from tools.tables import print_table

WORKLOADS = [
    Workload(task, shape, batch_size)
    for shape, batch_size in (("R-256", 16), ("T-256", 16), ("R-1024", 4))
    for task in ("synthesis", "scoring", "default-training")
] + [Workload("default-training", "slim-256", 32)]
NVIDIA_PLUGINS = ("bias_act", "upfirdn2d", "filtered_lrelu")
BUILD_PLUGIN = "import sys, stylegan3_icso.nvlabs.checkout as c; c.import_nvidia_module(sys.argv[1])._init()"


def start_python(*arguments, **keywords):
    return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, text=True, **keywords)


def get_result_path(directory, workload, engine):
    return directory / f"{workload.shape}-{workload.task}-{engine}.json"


def start_worker(directory, workload, engine):
    arguments = ["-m", "tools.benchmarks.gpu_worker", *workload, engine, get_result_path(directory, workload, engine)]
    return start_python(*arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def wait_until_compiled(worker):
    while worker.stdout.readline() not in (READY_LINE, ""):
        pass


def measure_row(directory, workload, workers):
    """Run the workers of `workload`, NVIDIA's first, and return its table row."""
    cells = [workload.name]
    timings = []
    for engine, worker in workers.items():
        worker.communicate("\n")
        path = get_result_path(directory, workload, engine)
        if not path.is_file():
            cells.append("failed")
            continue
        result = json.loads(path.read_text())
        timing = Timing(result["seconds_per_image"], result["gigabytes"])
        remark = " (reference path: the kernel failed)" if result["kernel_failures"] else ""
        cells.append(f"{format_timing(timing, *timings)}; first call {result['compile_seconds']:.0f} s{remark}")
        timings.append(timing)
    return cells


def time_main_job(directory, image_count):
    write_random_weights(directory, get_search_backbone(256).name)
    arguments = {
        "--network": write_random_network(directory, "r", 256),
        "--real": write_random_jpegs(directory / "real", 100, (256, 256)),
        "--guide-weights": directory,
        "--n": image_count,
        "--out": directory / "dataset",
    }
    flags = [f"{flag}={value}" for flag, value in arguments.items()]
    return measure_process("-m", "stylegan3_icso", "generate", *flags).seconds


@click.command(help=__doc__)
@click.option("--out", type=Path, default="out/gpu", show_default=True, help="A new directory for the results.")
@click.option("--only", default="", help="A substring of the names of the workloads to measure.")
@click.option("--n", "image_count", default=5000, show_default=True, help="Images in the main job; 0 skips it.")
def main(out, only, image_count):
    if not torch.cuda.is_available():
        raise click.ClickException("this benchmark requires a CUDA device")
    if out.exists():
        raise click.ClickException(f"{out}: already exists")
    out = out.resolve()
    out.mkdir(parents=True)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    engines = ["nvidia", "fp16"] if os.environ.get("STYLEGAN3_DIR") else ["fp16"]
    start_time = time.perf_counter()
    plugins = NVIDIA_PLUGINS if "nvidia" in engines else ()
    builds = [start_python("-c", BUILD_PLUGIN, f"torch_utils.ops.{name}") for name in plugins]
    test_paths = ["tests/ops/test_triton_kernel.py", "tests/test_on_gpu.py"]
    with (out / "tests.txt").open("w") as log:
        tests = start_python("-m", "pytest", "-q", "-m", "gpu", *test_paths, stdout=log)
    workers = {
        workload: {engine: start_worker(out, workload, engine) for engine in engines}
        for workload in WORKLOADS
        if only in workload.name
    }
    for workers_by_engine in workers.values():
        for worker in workers_by_engine.values():
            wait_until_compiled(worker)
    for process in [*builds, tests]:
        process.wait()
    print((out / "tests.txt").read_text(), f"Tests and compilation: {time.perf_counter() - start_time:.0f} s\n")
    print_table(["Task", *engines], (measure_row(out, workload, workers[workload]) for workload in workers))
    if image_count:
        with tempfile.TemporaryDirectory() as directory:
            seconds = time_main_job(Path(directory), image_count)
        (out / "main-job.json").write_text(json.dumps({"images": image_count, "seconds": seconds}))
        print(f"gen-poles, R-256, {image_count} images: {seconds:.1f} s")
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
