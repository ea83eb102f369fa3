"""Which images --real gives to the search and to the copy detector."""

import dataclasses

import numpy as np
import pytest
import torch
from PIL import Image

import stylegan3_icso as icso
from stylegan3_icso.checkpoints.loading import DEMO_PATHS, read_checkpoint
from stylegan3_icso.checkpoints.native import write_native
from stylegan3_icso.commands.dataset_job import create_dataset_config, open_dataset_run
from stylegan3_icso.data.crops import CropConfig
from stylegan3_icso.generation.job import resolve_job
from stylegan3_icso.latent_search.kernel_embedding import KernelMeanEmbedding
from stylegan3_icso.options.generate import GenerateOptions
from tests.generation.support import assert_latents_give_images, read_images
from tests.support import make_texture, read_directory_files, read_json_lines, write_annotated_images

GAUSSIAN_OPTIONS = {"n": 6, "optimizer": "gaussian", "device": "cpu"}


@pytest.fixture(scope="module")
def demo_images(tmp_path_factory):
    """The uint8 images [6, 64, 64, 3] that the demo network gives for `GAUSSIAN_OPTIONS`."""
    directory = tmp_path_factory.mktemp("demo")
    icso.generate(out=directory, **GAUSSIAN_OPTIONS)
    return read_images(directory).astype(np.uint8)


def read_copy_sources(directory):
    return [record["copy_of"] for record in read_json_lines(directory / "manifest.jsonl")]


def test_planted_copies_are_marked_or_replaced(demo_images, tmp_path):
    real = tmp_path / "real"
    real.mkdir()
    for seed in range(48):
        make_texture(seed, (64, 64)).save(real / f"texture{seed}.png")
    copies = {0: demo_images[0], 2: demo_images[2, :, ::-1], 4: np.roll(demo_images[4], (3, -5), (0, 1))}
    for index, pixels in copies.items():
        Image.fromarray(pixels).save(real / f"planted{index}.jpg", quality=90)

    record = icso.generate(real=real, replace_copies=False, out=tmp_path / "marked", **GAUSSIAN_OPTIONS)
    assert read_copy_sources(tmp_path / "marked") == ["planted0.jpg", None, "planted2.jpg", None, "planted4.jpg", None]
    assert record["copies"]["kept"] == 3
    assert "planted4.jpg" in (tmp_path / "marked" / "report.html").read_text()

    out = tmp_path / "replaced"
    record = icso.generate(real=real, out=out, **GAUSSIAN_OPTIONS)
    assert record["copies"]["kept"] == 0
    assert record["copies"]["replaced"] == 3
    assert [np.array_equal(*pair) for pair in zip(read_images(out), demo_images, strict=True)] == [False, True] * 3
    assert_latents_give_images("demo", out)
    (out / "images" / "000002.png").unlink()
    assert icso.generate(real=real, out=out, **GAUSSIAN_OPTIONS | {"n": 7})["copies"]["replaced"] == 3
    assert_latents_give_images("demo", out)


def test_raw_images_are_cropped_with_the_settings_in_the_checkpoint(demo_images, tmp_path, extractors):
    real = tmp_path / "real"
    real.mkdir()
    mosaic = demo_images.reshape(2, 3, 64, 64, 3).swapaxes(1, 2).reshape(128, 192, 3)
    Image.fromarray(mosaic).resize((384, 256), Image.Resampling.LANCZOS).save(real / "mosaic.png")
    make_texture(0, (384, 256)).save(real / "texture.png")
    checkpoint = read_checkpoint(DEMO_PATHS["demo"])
    checkpoint.metadata.crop_config = CropConfig(64, "tile", tile_size=128)
    write_native(tmp_path / "network.safetensors", checkpoint)
    options = GAUSSIAN_OPTIONS | {"real": real, "replace_copies": False}
    icso.generate(tmp_path / "network.safetensors", out=tmp_path / "stored", **options)
    assert read_copy_sources(tmp_path / "stored") == ["mosaic.png"] * 6
    icso.generate(out=tmp_path / "default", **options)
    assert read_copy_sources(tmp_path / "default") == [None] * 6


def test_training_run_stands_for_its_data(search_options, uninterrupted_dataset, training_run, tmp_path, extractors):
    icso.generate(out=tmp_path, **search_options | {"real": training_run})
    assert read_directory_files(tmp_path) == read_directory_files(uninterrupted_dataset)


def test_search_target_has_only_the_users_training_split(tiny_checkpoint, tmp_path, monkeypatch, extractors):
    real = tmp_path / "real"
    for split, first_seed in {"train": 0, "valid": 100, "test": 200}.items():
        write_annotated_images(real / split, 12, (32, 32), first_seed)
    target_features = []
    from_features = KernelMeanEmbedding.from_features

    def record_features(features, *arguments):
        target_features.append(features)
        return from_features(features, *arguments)

    monkeypatch.setattr(KernelMeanEmbedding, "from_features", record_features)
    icso.generate(tiny_checkpoint, real=real, n=12, budget=6, device="cpu", out=tmp_path / "out")
    (extractor,) = extractors
    extracted_images = torch.cat(extractor.inputs)

    def read_split(split):
        return torch.from_numpy(read_images(real / split)).byte().permute(0, 3, 1, 2)

    (actual,) = target_features
    torch.testing.assert_close(actual, extractor(read_split("train")))
    assert not any((extracted_images == image).flatten(1).all(1).any() for image in read_split("test"))


@pytest.mark.parametrize("hold_out_real", [False, True])
def test_raw_images_without_a_split_are_held_out_on_request(
    tiny_checkpoint, annotated_image_directory, tmp_path, extractors, hold_out_real
):
    options = GenerateOptions(real=annotated_image_directory, out=tmp_path)
    config = dataclasses.replace(create_dataset_config(options), hold_out_real=hold_out_real)
    job = resolve_job(icso.load_network(tiny_checkpoint, "cpu"), config, open_dataset_run(options))
    used_count = len(set(job.image_filter.copy_detector.names))
    assert used_count in ((43, 44) if hold_out_real else (48,))


def test_network_that_only_copies_is_an_error(tmp_path, extractors):
    options = {"n": 2, "optimizer": "gaussian", "trunc": 0.0, "device": "cpu"}  # every image is the mean image
    icso.generate(out=tmp_path / "mean", **options)
    with pytest.raises(icso.UserError, match=r"acceptance rate 0\.0% .* copied a --real image"):
        icso.generate(real=tmp_path / "mean", out=tmp_path / "out", **options)
    assert not (tmp_path / "out" / "images").exists()
