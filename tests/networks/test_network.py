import numpy as np
import pytest
import torch

import stylegan3_icso as icso
from stylegan3_icso.checkpoints.loading import read_checkpoint
from stylegan3_icso.checkpoints.transfer import change_num_classes
from stylegan3_icso.networks.generator import Generator
from tests.support import (
    CONDITIONAL,
    GRAY,
    R64,
    SHARED,
    STYLEGAN2,
    T64,
    compute_relative_error,
    requires_nvidia,
    requires_shared,
)

each_network = pytest.mark.parametrize("path", [R64, T64, CONDITIONAL, GRAY], ids=lambda path: path.stem)
each_engine = pytest.mark.parametrize("engine", ["builtin", pytest.param("nvlabs", marks=requires_nvidia)])


def load_expected_outputs(path):
    return {name: torch.from_numpy(values) for name, values in np.load(path.with_suffix(".npz")).items()}


@each_network
@each_engine
def test_latents_and_images_match_nvidia(path, engine):
    network = icso.load_network(path, "cpu", "fp32", engine)
    expected = load_expected_outputs(path)
    assert compute_relative_error(network.map(expected["z"], expected["c"]), expected["w"]) < 1e-5
    assert compute_relative_error(network.map(expected["z"], expected["c"], 0.7), expected["w_psi07"]) < 1e-5
    assert compute_relative_error(network.synthesize(expected["w"]), expected["image"]) < 1e-3
    transformed = network.synthesize(expected["w"][:1], expected["transform"])
    assert compute_relative_error(transformed, expected["image_transformed"]) < 1e-3


@each_network
def test_gradients_and_logits_match_nvidia(path):
    network = icso.load_network(path, "cpu", "fp32")
    expected = load_expected_outputs(path)
    with torch.inference_mode():  # anything that this call caches must still support autograd
        network.synthesize(expected["w"])
    ws = expected["w"][:, None].repeat(1, network.num_ws, 1).requires_grad_()
    network.synthesize(ws).square().mean().backward()
    assert compute_relative_error(ws.grad, expected["ws_grad"]) < 1e-3  # the filters are low-rank, as for the image
    images = expected["image"].requires_grad_()
    logits = network.discriminator(images, expected["c"] if network.num_classes else None)
    logits.sum().backward()
    # D involves no approximation, so only the order of float32 sums differs.
    assert compute_relative_error(logits, expected["logit"].flatten()) < 1e-5
    assert compute_relative_error(images.grad.flatten(1).norm(dim=1), expected["logit_grad_norm"]) < 1e-5


@requires_shared
def test_trained_network_matches_nvidia():
    path = SHARED / "checkpoints" / "towers32-trained.pkl"
    network = icso.load_network(path, "cpu")
    expected = load_expected_outputs(path)
    assert compute_relative_error(network.synthesize(network.map(expected["z"])), expected["image"]) < 1e-3


@each_engine
def test_nan_latent_does_not_affect_other_samples(engine):
    network = icso.load_network(GRAY, "cpu", engine=engine)
    w = load_expected_outputs(GRAY)["w"]
    expected = network.synthesize(w[:1])
    w[1] = torch.nan
    images = network.synthesize(w)
    assert images[1].isnan().all()
    assert compute_relative_error(images[:1], expected) < 1e-5
    assert compute_relative_error(network.discriminate(images)[:1], network.discriminate(expected)) < 1e-4


def test_designed_filters_match_nvidia():
    loaded = read_checkpoint(R64).generator
    filters = {name: taps for name, taps in Generator(loaded.spec).state_dict().items() if name.endswith("_filter")}
    assert len(filters) == 2 * loaded.spec.num_layers
    for name, taps in filters.items():
        assert compute_relative_error(taps, loaded.state_dict()[name]) < 1e-5


def test_batch_size_halves_on_out_of_memory(monkeypatch):
    network = icso.load_network(GRAY, "cpu")
    expected = load_expected_outputs(GRAY)
    synthesize = network._synthesize

    def raise_oom_for_batches(w, transform):
        if len(w) > 1:
            raise torch.OutOfMemoryError
        return synthesize(w, transform)

    monkeypatch.setattr(network, "_synthesize", raise_oom_for_batches)
    assert compute_relative_error(network.synthesize(expected["w"]), expected["image"]) < 1e-3
    assert network.batch_size == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda network: network.map("text"), "z is not a numeric array"),
        (lambda network: network.map([1.0]), r"z has shape \[1\]"),
        (lambda network: network.map(torch.ones(1, network.z_dim), 2), "class 2 is out of range"),
        (lambda network: network.synthesize(torch.ones(1, network.w_dim), torch.eye(2)), "transform has shape"),
        (lambda network: network.discriminate(torch.ones(1, 3, 32, 32)), r"expected \[N, 1, 32, 32\]"),
    ],
)
def test_invalid_argument_raises_user_error(call, message):
    with pytest.raises(icso.UserError, match=message):
        call(icso.load_network(GRAY, "cpu"))


def test_adding_classes_preserves_images():
    checkpoint = read_checkpoint(GRAY)
    expected = load_expected_outputs(GRAY)
    generator, discriminator = change_num_classes(checkpoint.generator, checkpoint.discriminator, 4)
    images = generator(generator.mapping(expected["z"], torch.eye(4)))
    assert compute_relative_error(images, expected["image"]) < 1e-3
    assert discriminator(images, torch.eye(4)).isfinite().all()


def test_stylegan2_error_names_the_nvlabs_engine():
    with pytest.raises(icso.UserError, match="--engine nvlabs"):
        icso.load_network(STYLEGAN2)


@requires_nvidia
def test_stylegan2_runs_on_the_nvlabs_engine(tmp_path):
    assert icso.generate(STYLEGAN2, engine="nvlabs", n=3, budget=3, out=tmp_path)["images"] == 3
