"""Network workloads with random weights, on our modules and on NVIDIA's from $STYLEGAN3_DIR.

    python -m tools.benchmarks.workloads TASK SHAPE BATCH_SIZE DEVICE ENGINE

prints the seconds per image of one workload. ENGINE is "nvidia", or the precision of our modules.
"""

import dataclasses
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save_file

from stylegan3_icso.features.backbone import Backbone
from stylegan3_icso.networks.builtin import BuiltinNetwork
from stylegan3_icso.networks.discriminator import Discriminator
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.network import from_uint8
from stylegan3_icso.networks.spec import get_preset_specs
from stylegan3_icso.nvlabs.checkout import import_nvidia_module
from stylegan3_icso.nvlabs.modules import to_nvidia
from stylegan3_icso.training.factory import create_trainer
from stylegan3_icso.training.feature_discriminator import get_backbone_config
from stylegan3_icso.training.real_tokens import get_token_backbone_config
from stylegan3_icso.training.recipe import ADVERSARIAL, FAST, Recipe
from stylegan3_icso.utils.allocator import enable_huge_pages
from stylegan3_icso.utils.device import DTYPES, choose_device
from tools.benchmarks.processes import measure_best_time

AUGMENT_PROBABILITY = 0.5
NVIDIA_AUGMENTATIONS = "xflip rotate90 xint scale rotate aniso xfrac brightness contrast lumaflip hue saturation"


class Workload(NamedTuple):
    """`task` is "synthesis", "scoring", "training" or "default-training". Neither training task has the lazy R1.

    "training" is the same computation on both engines. "default-training" is each one's default recipe for the shape.
    """

    task: str
    shape: str  # such as "R-256"
    batch_size: int

    @property
    def name(self):
        return f"{self.shape} {self.task}"


def write_random_weights(directory, model_name):
    """Write untrained weights of a timm model, which take the same time as trained ones and need no download."""
    import timm

    save_file(timm.create_model(model_name).state_dict(), directory / f"{model_name}.safetensors")


def create_step(workload, device, engine):
    """Return a function that runs `workload` once."""
    config, resolution = workload.shape.lower().split("-")
    generator_spec, discriminator_spec = get_preset_specs(config, int(resolution))
    generator = Generator(generator_spec).requires_grad_(False)
    discriminator = Discriminator(discriminator_spec).requires_grad_(False)
    z = torch.randn(workload.batch_size, generator_spec.z_dim, device=device)
    pixels = torch.randint(256, (workload.batch_size, 3, int(resolution), int(resolution)), dtype=torch.uint8)
    if engine == "nvidia":
        return create_nvidia_step(workload.task, generator, discriminator, z, from_uint8(pixels).to(device))
    return create_builtin_step(workload.task, generator, discriminator, z, pixels, engine)


def create_builtin_step(task, generator, discriminator, z, pixels, precision):
    device = choose_device(z.device)
    if task in ("synthesis", "scoring"):
        network = BuiltinNetwork(generator, discriminator, device, precision)
        if task == "synthesis":
            return lambda: network.synthesize(network.map(z))
        images = from_uint8(pixels).to(device)
        return lambda: network.discriminate(images)
    backbone = None
    recipe = Recipe(len(z), gamma=0, precision=precision, augment=False)
    if task == "default-training":
        resolution = generator.spec.resolution
        is_slim = generator.spec == get_preset_specs("slim", resolution)[0]
        recipe = dataclasses.replace(recipe, name=FAST if is_slim else ADVERSARIAL, augment=True, reuse_fakes=True)
        backbone_config = get_token_backbone_config(resolution) if is_slim else get_backbone_config(resolution)
        with tempfile.TemporaryDirectory() as directory:
            write_random_weights(Path(directory), backbone_config.name)
            backbone = Backbone(backbone_config, DTYPES[precision], Path(directory))
    trainer = create_trainer(generator, discriminator, recipe, device, backbone, training_tensors=(pixels, None))
    trainer.augment_controller.probability.fill_(AUGMENT_PROBABILITY)
    batch = trainer.sample_batch(pixels, None)
    return lambda: trainer.run_step(batch)


def create_nvidia_step(task, generator, discriminator, z, images):
    generator = to_nvidia(generator).to(z.device)
    discriminator = to_nvidia(discriminator).to(z.device)
    if z.is_cuda and not import_nvidia_module("torch_utils.ops.filtered_lrelu")._init():
        raise RuntimeError("NVIDIA's CUDA plugins did not build, so the timing would be of their fallback")
    if task == "synthesis":
        return lambda: generator(z, None)
    if task == "scoring":
        return lambda: discriminator(images, None)
    augmentation = None
    if task == "default-training":
        probabilities = dict.fromkeys(NVIDIA_AUGMENTATIONS.split(), 1)
        augmentation = import_nvidia_module("training.augment").AugmentPipe(**probabilities).to(z.device)
        augmentation.p.fill_(AUGMENT_PROBABILITY)
    loss_class = import_nvidia_module("training.loss").StyleGAN2Loss
    loss = loss_class(z.device, generator.train(), discriminator.train(), augmentation)
    modules = {"Gmain": generator, "Dmain": discriminator}
    optimizers = {name: torch.optim.Adam(module.parameters(), 0.002, (0.0, 0.99)) for name, module in modules.items()}

    def run_step():
        for name, module in modules.items():
            module.requires_grad_(True)
            loss.accumulate_gradients(name, images, None, z, None, 1, 0)
            module.requires_grad_(False)
            optimizers[name].step()
            optimizers[name].zero_grad()

    return run_step


def main(task, shape, batch_size, device, engine):
    if engine != "nvidia":
        enable_huge_pages()  # as the command line does
    step = create_step(Workload(task, shape, int(batch_size)), device, engine)
    seconds = measure_best_time(1, step)
    # NVIDIA's CPU path compiles nothing, so a slow first run needs no warm-up.
    if engine != "nvidia" or seconds < 5:
        seconds = measure_best_time(3, step)
    elif seconds < 20:
        seconds = measure_best_time(1, step)
    print(seconds / int(batch_size))


if __name__ == "__main__":
    main(*sys.argv[1:])
