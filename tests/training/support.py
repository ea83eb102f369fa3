"""Builders for the trainer's tests."""

import dataclasses

import torch

from stylegan3_icso.checkpoints.loading import read_checkpoint
from stylegan3_icso.training.factory import create_trainer
from stylegan3_icso.training.recipe import Recipe
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.seeding import create_rng

PIXELS = torch.randint(256, (10, 3, 32, 32), dtype=torch.uint8, generator=create_rng(0))


def load_trainer(path, backbone=None, device="cpu", distributed=None, **recipe_fields):
    checkpoint = read_checkpoint(path)
    recipe = dataclasses.replace(Recipe(batch=4, gamma=1.0), **recipe_fields)
    distributed = distributed or DistributedContext()
    return create_trainer(
        checkpoint.generator,
        checkpoint.discriminator,
        recipe,
        torch.device(device),
        backbone,
        distributed,
        (PIXELS, None),
    )


def run_steps(trainer, step_count):
    for _ in range(step_count):
        trainer.run_step(trainer.sample_batch(PIXELS, None))
    return trainer


def copy_state(trainer):
    return {name: tensor.cpu().clone() for name, tensor in trainer.state_dict().items()}


def find_changed_names(before, after):
    return {name for name, tensor in before.items() if not torch.equal(tensor, after[name])}


def compute_gradients(trainer, phase_name, batch):
    """Return the phase's statistics, and the unscaled gradient of each parameter (zero where it has none)."""
    phase = trainer.phases[phase_name]
    (statistics,), _ = phase.accumulate_gradients(batch, len(batch.real))
    phase.scaler.unscale_gradients(phase.optimizer.get_gradients())
    gradients = {
        name: (torch.zeros_like(parameter) if parameter.grad is None else parameter.grad).cpu()
        for name, parameter in phase.optimizer.named_parameters.items()
    }
    phase.optimizer.clear_gradients()
    return statistics, gradients
