import os
import signal

import pytest
import torch
from hypothesis import HealthCheck, settings

import stylegan3_icso as icso
from stylegan3_icso.checkpoints.checkpoint import Checkpoint
from stylegan3_icso.checkpoints.native import write_native
from stylegan3_icso.networks.discriminator import Discriminator
from stylegan3_icso.networks.generator import Generator
from stylegan3_icso.networks.spec import DiscriminatorSpec, GeneratorSpec
from stylegan3_icso.runs.progress import PACKAGE_LOGGER
from tests.support import write_annotated_images

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Divide the threads among pytest-xdist's workers, which inherit the environment."""
    if worker_count := config.getoption("numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = str(max(torch.get_num_threads() // worker_count, 1))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def isolated_cache_directory(tmp_path_factory):
    """Start with an empty package cache, but keep the user's cache of pretrained weights."""
    from huggingface_hub.constants import HF_HOME

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def restored_process_state():
    """Undo the logging configuration and the SIGTERM handler that an in-process CLI call installs."""
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, sigterm_handler)
    PACKAGE_LOGGER.handlers = []
    PACKAGE_LOGGER.propagate = True
    PACKAGE_LOGGER.setLevel("NOTSET")


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """An untrained 32 px network file."""
    torch.manual_seed(0)
    shape = {"resolution": 32, "channel_base": 256, "channel_max": 16}
    generator = Generator(GeneratorSpec(**shape, z_dim=16, w_dim=16, num_layers=4, margin=3))
    path = tmp_path_factory.mktemp("tiny") / "tiny.safetensors"
    write_native(path, Checkpoint(generator, Discriminator(DiscriminatorSpec(**shape))))
    return path


@pytest.fixture(scope="session")
def annotated_image_directory(tmp_path_factory):
    return write_annotated_images(tmp_path_factory.mktemp("annotated") / "pôles à voir", 48)


@pytest.fixture(scope="session")
def prepared_directory(annotated_image_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("prepared")
    icso.prepare(annotated_image_directory, directory, resolution=32, holdout=0.25, crop="center")
    return directory


@pytest.fixture(scope="session")
def training_run(tiny_checkpoint, prepared_directory, tmp_path_factory):
    """A finished training run."""
    directory = tmp_path_factory.mktemp("run")
    icso.finetune(
        prepared_directory,
        directory,
        init_from=str(tiny_checkpoint),
        kimg=0.032,
        snapshot_kimg=0.016,
        batch=4,
        device="cpu",
    )
    return directory


@pytest.fixture(scope="module")
def small_detector():
    """Run the detector at 64 px instead of 128, which takes a quarter of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stylegan3_icso.detection.fcos.MIN_INPUT_RESOLUTION", 64)
        yield
