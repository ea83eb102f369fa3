"""Time every command on a small and a large input, through the CLI and through the Python API.

The API time is that of a call in a process that has already imported its libraries.
The lower bound is the time of the forward passes, or of the image decoding, that the job cannot avoid.
"""

import json
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image

import stylegan3_icso as icso
from stylegan3_icso.checkpoints.checkpoint import Checkpoint
from stylegan3_icso.checkpoints.native import write_native
from stylegan3_icso.commands.registry import COMMANDS
from stylegan3_icso.features.backbone import BackboneFeatureExtractor
from stylegan3_icso.features.dinov2 import Dinov2FeatureExtractor
from stylegan3_icso.latent_search.extractor import get_search_backbone
from stylegan3_icso.networks.discriminator import Discriminator
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.network import to_uint8
from stylegan3_icso.networks.spec import get_preset_specs
from stylegan3_icso.utils.allocator import enable_huge_pages
from tools.benchmarks.processes import measure_best_time, measure_process
from tools.tables import format_rounded, print_table

DECODED_SAMPLE_COUNT = 50
OUTPUT_NAMES = {"video": "out.mp4", "convert": "out.safetensors", "train-labeler": "out.safetensors"}
API_PROGRAM = """
import importlib, json, sys, time, timm, torch._dynamo, stylegan3_icso.ops.filtered_lrelu.numba_kernel
from stylegan3_icso.commands.registry import COMMANDS
command = COMMANDS[sys.argv[1]]
importlib.import_module(f"stylegan3_icso.commands.{command.module_name}")
start_time = time.perf_counter()
getattr(stylegan3_icso, command.function_name)(**json.loads(sys.argv[2]))
print(time.perf_counter() - start_time)
"""


@dataclass
class Case:
    label: str
    command: str
    options: dict
    measure_lower_bound: Callable[[], float] | None = None


def write_random_network(directory, preset, resolution, num_classes=0):
    """Write an untrained network, and return its path."""
    path = directory / f"{preset}{resolution}-{num_classes}.safetensors"
    generator_spec, discriminator_spec = get_preset_specs(preset, resolution, num_classes)
    write_native(path, Checkpoint(Generator(generator_spec), Discriminator(discriminator_spec)))
    return path


def write_random_jpegs(directory, image_count, size, box_count=0):
    """Write JPEGs with low- and high-frequency content, and `box_count` YOLO boxes for each."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 24, (size[1], size[0], 3), np.uint8)
    for index in range(image_count):
        # Distinct images, because identical ones would skip the search for near-duplicates.
        coarse_image = Image.fromarray(rng.integers(0, 230, (12, 16, 3), np.uint8))
        pixels = np.asarray(coarse_image.resize(size, Image.Resampling.BILINEAR)) + noise
        Image.fromarray(pixels).save(directory / f"{index}.jpg", quality=92)
        if box_count:
            centers = rng.uniform(0.2, 0.8, (box_count, 2))
            (directory / f"{index}.txt").write_text("".join(f"0 {x} {y} 0.2 0.3\n" for x, y in centers))
    return directory


def measure_forward_passes(network_path, output=0, search=0, backbone=0, dinov2=0):
    """Return the seconds for that many images of synthesis at output and search precision, and of each extractor."""
    network = icso.load_network(network_path)
    search_network = network.with_search_precision()
    batch_size = 128 if network.resolution <= 64 else 1
    w = network.map(torch.randn(batch_size, network.z_dim), 0 if network.num_classes else None)
    images = to_uint8(network.synthesize(w))
    backbone_config = get_search_backbone(network.resolution, None)
    backbone_extractor = BackboneFeatureExtractor(backbone_config, network.device, search_network.precision)
    dinov2_extractor = Dinov2FeatureExtractor(network.resolution, network.device, search_network.precision)
    workloads = [
        (output, lambda: network.synthesize(w)),
        (search, lambda: search_network.synthesize(w)),
        (backbone, lambda: backbone_extractor(images)),
        (dinov2, lambda: dinov2_extractor(images)),
    ]
    return sum(count * measure_best_time(2, function) / batch_size for count, function in workloads if count)


def measure_decoding(directory):
    """Return the seconds that Pillow needs to decode the JPEGs in `directory` on all threads."""
    paths = list(directory.glob("*.jpg"))
    sample_paths = paths[:DECODED_SAMPLE_COUNT]
    sample_seconds = measure_best_time(1, lambda: [Image.open(path).load() for path in sample_paths])
    return sample_seconds * len(paths) / len(sample_paths) / torch.get_num_threads()


def measure_default_search(directory):
    """Return the seconds of the forward passes that `gen-poles` makes with no options."""
    record = icso.generate(out=directory / "default-search")
    search_count = record["generator_calls"] - record["images"]
    return measure_forward_passes("demo", output=record["images"], search=search_count, backbone=search_count)


def iterate_small_cases(directory):
    images = write_random_jpegs(directory / "images", 100, (640, 480), box_count=2)
    (images / "classes.txt").write_text("\n".join(icso.info("demo")["notes"]["labeler"]["names"]))
    data = directory / "data"
    icso.prepare(images, data, resolution=64, crop="center", holdout=0.2)
    demo = {"network": "demo"}
    yield Case("info", "info", demo)
    yield Case("doctor", "doctor", {})
    yield Case(
        "prepare, 100 photos", "prepare", {"photos": images, "crop": "center"}, partial(measure_decoding, images)
    )
    lower_bound = partial(measure_default_search, directory)
    yield Case("gen-poles, defaults", "generate", {}, lower_bound)
    yield Case("gen-poles --labels yolo", "generate", {"labels": "yolo"})
    lower_bound = partial(measure_forward_passes, "demo", output=500)
    yield Case("gen-poles, 500 gaussian", "generate", {"n": 500, "optimizer": "gaussian"}, lower_bound)
    yield Case("video, 480 frames", "video", demo, partial(measure_forward_passes, "demo", output=480))
    yield Case("finetune, 0.2 kimg", "finetune", {"data": data, "kimg": 0.2})
    yield Case("train-labeler, 50 steps", "train-labeler", demo | {"data": data, "steps": 50})
    lower_bound = partial(measure_forward_passes, "demo", output=200, dinov2=300)
    yield Case("evaluate, 200 samples", "evaluate", demo | {"real": data, "samples": 200}, lower_bound)
    yield Case("map, 80 samples", "map", demo | {"real": data})
    short_search = demo | {"budget": 8, "seeds": 2}
    lower_bound = partial(measure_forward_passes, "demo", output=200, search=700, backbone=780, dinov2=270)
    options = short_search | {"real": data, "optimizers": "icso", "samples": 50}
    yield Case("compare, 50 samples", "compare", options, lower_bound)
    yield Case("utility, 20 steps", "utility", short_search | {"data": data, "n": 20, "steps": 20})
    yield Case("coegan, 2 generations", "coegan", {"data": data, "generations": 2, "population": 2, "samples": 100})


def iterate_large_cases(directory):
    many_images = write_random_jpegs(directory / "many-images", 10_000, (640, 480))
    many_boxes = write_random_jpegs(directory / "many-boxes", 200, (1280, 960), box_count=500)
    yield Case("prepare, 10,000 photos", "prepare", {"photos": many_images}, partial(measure_decoding, many_images))
    yield Case("prepare, 100,000 boxes", "prepare", {"photos": many_boxes, "resolution": 64})
    network = write_random_network(directory, "small", 16, num_classes=10)
    for count in (500, 50_000):
        options = {"network": network, "n": count, "optimizer": "gaussian"}
        lower_bound = partial(measure_forward_passes, network, output=count)
        yield Case(f"gen-poles, {count:,} gaussian, 16 px, 10 classes", "generate", options, lower_bound)
    options = {"network": network, "real": many_images, "samples": 2000}
    lower_bound = partial(measure_forward_passes, network, output=2000, dinov2=12_000)
    yield Case("evaluate, 2,000 samples, 10,000 photos", "evaluate", options, lower_bound)
    for preset, resolution in (("t", 512), ("r", 1024)):
        network = write_random_network(directory, preset, resolution)
        options = {"network": network, "n": 4, "optimizer": "gaussian"}
        lower_bound = partial(measure_forward_passes, network, output=4)
        yield Case(f"gen-poles, 4 gaussian, {preset.upper()}-{resolution}", "generate", options, lower_bound)
    lower_bound = partial(measure_forward_passes, "demo", output=4800)
    yield Case("video, 4,800 frames", "video", {"network": "demo", "num_keyframes": 40}, lower_bound)
    options = {"n": 2000, "optimizer": "gaussian", "labels": "yolo"}
    yield Case("gen-poles --labels yolo, 2,000 gaussian", "generate", options)
    yield Case("convert, R-1024", "convert", {"source": network})


def add_output_path(case, directory):
    """Return the options of `case`, with a new output path if its command writes one."""
    fields = COMMANDS[case.command].options_class.get_fields()
    output_path = Path(tempfile.mkdtemp(dir=directory)) / OUTPUT_NAMES.get(case.command, "out")
    return case.options | {name: output_path for name in ("out", "target") if name in fields}


def format_cli_arguments(command, options):
    fields = COMMANDS[command].options_class.get_fields()
    arguments = [command]
    for name, value in options.items():
        arguments += [value] if fields[name].spec.positional else [fields[name].flag, value]
    return arguments


def measure_case(case, directory):
    arguments = format_cli_arguments(case.command, add_output_path(case, directory))
    usage = measure_process("-m", "stylegan3_icso", *arguments)
    keywords = json.dumps(add_output_path(case, directory), default=str)
    api_seconds = float(measure_process("-c", API_PROGRAM, case.command, keywords).output)
    lower_bound = case.measure_lower_bound() if case.measure_lower_bound else ""
    return [case.label, usage.seconds, api_seconds, format_rounded(usage.gigabytes, 2), lower_bound]


def iterate_rows(directory, sizes, pattern):
    usage = measure_process("-m", "stylegan3_icso", "--help")
    yield ["--help", usage.seconds, "", format_rounded(usage.gigabytes, 2), measure_process("-c", "").seconds]
    for size in sizes:
        for case in iterate_small_cases(directory) if size == "small" else iterate_large_cases(directory):
            if re.search(pattern, case.label):
                yield measure_case(case, directory)


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=click.Choice(["small", "large"]))
@click.option("--only", "pattern", default="", help="A regular expression for the names of the jobs to measure.")
def main(sizes, pattern):
    enable_huge_pages()  # inherited by the API processes, so that both columns use the CLI's allocator settings
    with tempfile.TemporaryDirectory() as directory:
        rows = iterate_rows(Path(directory), sizes or ("small", "large"), pattern)
        print_table(["Job", "Command, s", "API, s", "Peak GB", "Lower bound, s"], rows)


if __name__ == "__main__":
    main()
