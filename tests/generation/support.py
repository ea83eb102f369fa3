"""Small shards and an inexpensive feature extractor, so that tests can run both stages of ICSO many times."""

import os
import signal

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from stylegan3_icso.commands.dataset_job import create_dataset_config, open_dataset_run
from stylegan3_icso.commands.load_network import load_network
from stylegan3_icso.generation import sampler_factory, search_stages, shards
from stylegan3_icso.generation.dataset import generate_dataset
from stylegan3_icso.latent_search import evaluator
from stylegan3_icso.networks.network import to_uint8

TEST_SHARD_SIZE = 24
# Over 64 images, so that the population is smaller than the dataset and both stages call the generator.
SEARCH_OPTIONS = {"n": 72, "budget": 12, "optimizer": "icso", "device": "cpu", "precision": "fp32"}


class PixelExtractor:
    """Returns each image's mean colors on a 4 x 4 grid, and keeps the images that it was given."""

    weights_hash = "pixels"

    def __init__(self, device):
        self.device = device
        self.inputs = []

    def __call__(self, images):
        self.inputs.append(images)
        return F.adaptive_avg_pool2d(images.float() / 255, 4).flatten(1)


def install_stubs(monkeypatch):
    """Use `PixelExtractor` and small shards, and save the first stage after each round. Return the extractors made."""
    extractors = []

    def create_extractor(network, *_):
        extractors.append(PixelExtractor(network.device))
        return extractors[-1]

    monkeypatch.setattr(sampler_factory, "create_search_extractor", create_extractor)
    monkeypatch.setattr("stylegan3_icso.latent_search.budget.PREFERRED_MIN_POPULATION_SIZE", 64)
    monkeypatch.setattr(shards, "SHARD_SIZE", TEST_SHARD_SIZE)
    monkeypatch.setattr(search_stages, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(evaluator, "MAX_BATCH_SIZE", 16)  # several batches in each round, for several ranks
    return extractors


def generate_on_rank(arguments, distributed):
    """A job for `run_on_all_ranks`. It returns the number of images that each rank synthesized.

    `arguments` is the options and a glob pattern or None. Rank 1 is killed once a file in --out matches the pattern.
    """
    options, kill_pattern = arguments
    install_stubs(pytest.MonkeyPatch())
    network = load_network(options.network, options.device, options.precision)
    synthesize = type(network).synthesize
    batch_sizes = []

    def count_or_kill(self, w, *rest):
        if kill_pattern and distributed.rank == 1 and any(options.out.glob(kill_pattern)):
            os.kill(os.getpid(), signal.SIGKILL)
        batch_sizes.append(len(w))
        return synthesize(self, w, *rest)

    type(network).synthesize = count_or_kill
    generate_dataset(network, create_dataset_config(options), open_dataset_run(options), distributed)
    return distributed.all_gather_object(sum(batch_sizes))


def read_images(directory):
    """Return a dataset's images as integers [N, H, W, C]."""
    return np.stack([np.asarray(Image.open(path)) for path in sorted((directory / "images").iterdir())]).astype(int)


def read_latents(directory):
    with np.load(directory / "latents.npz") as archive:
        return dict(archive)


def assert_latents_give_images(network_path, directory):
    with torch.no_grad():
        expected = to_uint8(load_network(network_path, "cpu").synthesize(read_latents(directory)["w"]))
    assert np.abs(expected.permute(0, 2, 3, 1).numpy() - read_images(directory)).max() <= 1


def get_file_ids(directory, pattern="images/*"):
    """Return values that change when a file is written again, even with the same content."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.glob(pattern)}
