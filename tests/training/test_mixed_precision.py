"""The CUDA code path of the trainer, on the simulated device."""

import dataclasses

import pytest
import torch

from stylegan3_icso.features.backbone import Backbone
from stylegan3_icso.networks.spec import get_preset_specs
from stylegan3_icso.ops.filtered_lrelu.dispatch import GPU_KERNEL_VALIDATOR
from stylegan3_icso.training.feature_discriminator import get_backbone_config
from tests.simulated_cuda import simulate_cuda
from tests.simulated_cuda.stub_kernel import launch_stub_kernel
from tests.training.support import PIXELS, compute_gradients, copy_state, find_changed_names, load_trainer, run_steps
from tools.benchmarks.operator_counts import count_operators
from tools.benchmarks.workloads import Workload

# A narrow 32 px network has far larger activation gradients than a 256 px one. Scaling the logits down compensates.
LOGIT_GAINS = {"generator": 1e-3, "discriminator": 1e-3, "penalty": 1e-4}


def load_cuda_trainer(path, precision="fp16", **arguments):
    return load_trainer(path, device="cuda:0", precision=precision, **arguments)


def compute_small_gradient(path, phase_name, precision, is_scaled=True):
    trainer = load_cuda_trainer(path, precision, augment=False, gamma=100)
    trainer.discriminators[0].module.out.weight.mul_(LOGIT_GAINS[phase_name])
    trainer.phases[phase_name].scaler.enabled &= is_scaled
    gradients = compute_gradients(trainer, phase_name, trainer.sample_batch(PIXELS, None))[1]
    convolution_gradients = [value.flatten() for value in gradients.values() if value.ndim == 4]
    return torch.cat(convolution_gradients)


@pytest.mark.parametrize("phase_name", LOGIT_GAINS)
def test_loss_scaling_keeps_small_gradients(tiny_checkpoint, phase_name):
    with simulate_cuda():
        expected = compute_small_gradient(tiny_checkpoint, phase_name, "fp32")
        scaled = compute_small_gradient(tiny_checkpoint, phase_name, "fp16")
        unscaled = compute_small_gradient(tiny_checkpoint, phase_name, "fp16", is_scaled=False)
    assert (scaled - expected).norm() / expected.norm() < 0.02
    assert (unscaled - expected).norm() / expected.norm() > 0.1


def test_overflow_skips_the_update_and_the_lowered_scale_resumes(tiny_checkpoint):
    with simulate_cuda():
        trainer = load_cuda_trainer(tiny_checkpoint)
        for phase in trainer.phases.values():
            phase.scaler.scale.fill_(2.0**24)
        trainer.discriminators[0].module.out.weight.mul_(100)
        state_before = copy_state(trainer)
        state_after = copy_state(run_steps(trainer, 1))
        resumed = load_cuda_trainer(tiny_checkpoint)
        resumed.load_state_dict(state_after)
        statistics = resumed.pop_statistics()
    assert all(
        name.startswith(("step_count", "statistics", "loss_scaler"))
        for name in find_changed_names(state_before, state_after)
    )
    assert statistics["overflow_updates"] == 1
    assert statistics["non_finite_updates"] == 0
    assert [statistics[f"{name}_loss_scale"] for name in trainer.phases] == [2.0**23] * 3


def test_steps_have_identical_operators_and_no_synchronization(tiny_checkpoint, monkeypatch):
    """The steps differ in blur sigma, EMA weight and whether the augmentation probability is adjusted."""
    monkeypatch.setattr(GPU_KERNEL_VALIDATOR, "select_kernel", lambda *_: launch_stub_kernel)
    backbone = Backbone(get_backbone_config(32), torch.float16)
    with simulate_cuda() as counts:
        trainer = load_cuda_trainer(
            tiny_checkpoint, backbone=backbone, penalty_interval=1, blur_sigma=2, blur_kimg=0.02, ema_ramp=0.05
        )
        run_steps(trainer, 2)
        with counts.forbid_synchronization():
            with counts.measure() as third_step:
                run_steps(trainer, 1)
            with counts.measure() as fourth_step:
                run_steps(trainer, 1)
    assert third_step.operators == fourth_step.operators
    assert third_step.operator_count < 3000


def test_default_step_of_the_r256_layers_has_at_most_1760_operator_calls(monkeypatch):
    """Layers are 8 channels wide, so the limit reserves 18 calls for the channel padding of the full network."""

    def get_narrow_specs(config, resolution):
        specs = get_preset_specs(config, resolution)
        generator_spec = dataclasses.replace(specs[0], channel_max=8, sampling_rates=(), layer_channels=())
        return generator_spec, dataclasses.replace(specs[1], channel_max=8)

    monkeypatch.setattr("tools.benchmarks.workloads.get_preset_specs", get_narrow_specs)
    counts = count_operators(Workload("default-training", "R-256", 1))
    assert 1000 < counts.operator_count <= 1760 - 18
    assert counts.synchronization_count == 0
