"""Every command runs briefly on the simulated GPU, where mixing CPU and CUDA tensors raises."""

import shlex

import pytest
import torch
from click.testing import CliRunner

import stylegan3_icso as icso
from stylegan3_icso.cli.main import main
from tests.simulated_cuda import simulate_cuda
from tests.support import write_annotated_images

# Commands that use no device.
HOST_COMMANDS = {
    "prepare": "prepare {images} --resolution 32 --out out",
    "convert": "convert {network} out.safetensors",
    "info": "info {network}",
}
# `--device auto`, the default, must select the GPU.
DEVICE_COMMANDS = {
    "doctor": "doctor",
    "generate set": "generate --network {network} --real {data} --n 4 --budget 32",
    "generate paper": "generate --network {network} --n 2 --objective paper --budget 36",
    "generate lgsea": "generate --network {network} --n 2 --objective paper --budget 36 --optimizer lgsea",
    "generate ifgsm": "generate --network {network} --n 2 --optimizer ifgsm --budget 3",
    "generate labels": "generate --n 2 --budget 2 --labels yolo",
    "finetune": "finetune --data {data} --init-from {network} --kimg 0.008 --batch 4 --out out",
    "finetune fast": "finetune --data {data} --resolution 16 --kimg 0.008 --batch 4 --out out",
    "train-labeler": "train-labeler --network {network} --data {data} --steps 2 --out out.safetensors",
    "evaluate": "evaluate --network {network} --real {data} --samples 8 --metrics fd_dinov2,prdc_dinov2,eqt_frac",
    "compare": "compare --network {network} --real {data} --samples 4 --seeds 1 --budget 2 --metrics kd_dinov2",
    "utility": "utility --network demo --data {demo_data} --n 2 --budget 2 --steps 1 --seeds 1",
    "map": "map {network} --real {data} --samples 8",
    "video": "video --network {network} --seeds 0-1 --w-frames 2",
    "coegan": "coegan --data {data} --generations 2 --population 2 --batches 1 --batch 4 --samples 4 --out out",
}


@pytest.fixture(scope="module")
def demo_data(tmp_path_factory):
    """A prepared directory with the resolution and class names of the demo network."""
    directory = tmp_path_factory.mktemp("demo_data")
    images = write_annotated_images(directory / "images", 8)
    (images / "data.yaml").write_text(f"names: {icso.info('demo')['notes']['labeler']['names']}\n")
    icso.prepare(images, directory / "data", resolution=64, holdout=0.25, crop="center")
    return directory / "data"


@pytest.fixture
def run_simulated(tiny_checkpoint, annotated_image_directory, prepared_directory, demo_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {
        "network": tiny_checkpoint,
        "images": annotated_image_directory,
        "data": prepared_directory,
        "demo_data": demo_data,
    }

    def run_command(command_line):
        arguments = [argument.format(**paths) for argument in shlex.split(command_line)]
        with simulate_cuda() as counts:
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert "cuda:0: not usable" not in result.output
        return counts

    return run_command


def test_every_command_has_a_case():
    assert {name.split()[0] for name in HOST_COMMANDS | DEVICE_COMMANDS} == set(main.commands)


@pytest.mark.parametrize("name", HOST_COMMANDS)
def test_host_command_does_not_use_the_gpu(run_simulated, name):
    assert run_simulated(HOST_COMMANDS[name]).operator_count == 0


@pytest.mark.parametrize("name", DEVICE_COMMANDS)
def test_device_command_runs_its_networks_on_the_gpu(run_simulated, name):
    operators = run_simulated(DEVICE_COMMANDS[name]).operators
    assert operators["convolution"] > 0


def test_optimize_latents_runs_on_the_gpu(tiny_checkpoint):
    with simulate_cuda() as counts:
        network = icso.load_network(tiny_checkpoint)
        z = icso.optimize_latents(network, n=2, budget=36).cpu()
    assert z.shape == (2, network.z_dim)
    assert torch.isfinite(z).all()
    assert counts.operators["convolution"] > 0
