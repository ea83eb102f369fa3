import json
import logging
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stylegan3_icso as icso
from stylegan3_icso.checkpoints.checkpoint import Checkpoint
from stylegan3_icso.checkpoints.loading import read_checkpoint
from stylegan3_icso.checkpoints.native import write_native
from stylegan3_icso.training.checkpointer import Checkpointer
from stylegan3_icso.training.monitor import Monitor
from stylegan3_icso.training.trainer import Trainer
from stylegan3_icso.training.training_data import TrainingData
from tests.support import (
    DATA,
    STYLEGAN2,
    inject_write_error,
    make_disk_full_error,
    make_texture,
    read_directory_files,
    read_json_lines,
    start_command,
    wait_until,
    write_annotated_images,
)
from tests.training.support import load_trainer

# The options of the `training_run` fixture.
RUN_OPTIONS = {"kimg": 0.032, "snapshot_kimg": 0.016, "batch": 4, "device": "cpu"}


@pytest.fixture
def finetune(tiny_checkpoint, prepared_directory, tmp_path):
    """Return a function that repeats `training_run` in `tmp_path / "run"`, with some options changed."""
    defaults = {"data": prepared_directory, "out": tmp_path / "run", "init_from": str(tiny_checkpoint)} | RUN_OPTIONS
    return lambda **options: icso.finetune(**defaults | options)


def read_last_network(directory):
    return (directory / "last.safetensors").read_bytes()


def patch_steps(monkeypatch, edit_batch):
    """Pass each step's batch through `edit_batch(step_index, batch)`."""
    run_step = Trainer.run_step
    monkeypatch.setattr(Trainer, "run_step", lambda self, batch: run_step(self, edit_batch(self.step_count, batch)))


def test_run_writes_log_samples_events_and_metadata(training_run, tmp_path):
    records = read_json_lines(training_run / "log.jsonl")
    assert [record["kimg"] for record in records] == [0, 0.016, 0.032]
    assert len(list(training_run.glob("samples/*.png"))) == 3
    metadata = read_checkpoint(training_run).metadata
    assert metadata.kimg == min(records, key=lambda record: record["score"])["kimg"]
    assert (metadata.crop_config.resolution, metadata.crop_config.mode) == (32, "center")
    events = EventAccumulator(str(training_run)).Reload().Scalars("score")
    assert [event.step for event in events] == [0, 16, 32]
    assert [event.value for event in events] == pytest.approx([record["score"] for record in records])
    # The search uses w only if the network contains a target embedding.
    assert icso.generate(training_run, n=2, budget=2, out=tmp_path)["search"]["space"] == "w"


def test_run_resumes_after_a_full_disk(finetune, training_run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        inject_write_error(patch, "state", make_disk_full_error(), after=2)
        with pytest.raises(icso.UserError, match="No space"):
            finetune()
    assert icso.load_network(tmp_path / "run" / "last.safetensors").resolution == 32
    finetune()
    assert read_last_network(tmp_path / "run") == read_last_network(training_run)


def test_run_resumes_after_sigkill(finetune, tiny_checkpoint, prepared_directory, training_run, tmp_path):
    flags = ["--kimg", 0.032, "--snapshot-kimg", 0.016, "--batch", 4, "--device", "cpu", "--out", tmp_path / "run"]
    with start_command("finetune", "--data", prepared_directory, "--init-from", tiny_checkpoint, *flags) as process:
        wait_until((tmp_path / "run" / "samples" / "000000016.png").exists, process)
        process.kill()
    finetune()
    assert read_last_network(tmp_path / "run") == read_last_network(training_run)


@pytest.mark.parametrize(("signal_number", "snapshot_kimg"), [(signal.SIGTERM, 0.004), (signal.SIGINT, 0.016)])
def test_stop_signal_saves_after_the_current_step(
    finetune, training_run, tmp_path, monkeypatch, signal_number, snapshot_kimg
):
    """With `snapshot_kimg` 0.004, every step takes a snapshot."""

    def raise_signal_in_first_step(step_index, batch):
        if step_index == 0:
            signal.raise_signal(signal_number)
        return batch

    patch_steps(monkeypatch, raise_signal_in_first_step)
    with pytest.raises(icso.UserError, match=r"stopped at 0\.004 kimg"):
        finetune(snapshot_kimg=snapshot_kimg)
    assert load_file(tmp_path / "run" / "state.safetensors")["step_count"] == 1
    finetune()
    assert read_last_network(tmp_path / "run") == read_last_network(training_run)


def test_two_ranks_match_one_rank_with_the_same_groups(finetune, tiny_checkpoint, prepared_directory, tmp_path):
    record = finetune(gpus=2, kimg=0.008, batch=8, precision="fp32", vision_aided=False)
    trainer = load_trainer(tiny_checkpoint, **record["recipe"])
    trainer.micro_batch_limit = 4
    data = TrainingData.from_prepared(prepared_directory, 32, 3, use_classes=True)
    data = data.reserve_validation_crops(trainer.recipe.validation_fraction)
    batch = trainer.sample_batch(*data.get_tensors())
    rank_major_order = [0, 2, 4, 6, 1, 3, 5, 7]
    trainer.run_step(batch.select_samples(rank_major_order))

    actual_state = load_file(tmp_path / "run" / "state.safetensors")
    for name in ("generator.generator.layers.0.weight", "discriminator.discriminator.from_rgb.weight"):
        actual, expected = (state[f"optimizer.{name}.exp_avg_sq"] for state in (actual_state, trainer.state_dict()))
        assert (actual - expected).norm() / expected.norm() < 0.01
    actual_loss = read_json_lines(tmp_path / "run" / "log.jsonl")[-1]["generator_loss"]
    assert actual_loss == pytest.approx(trainer.pop_statistics()["generator_loss"], rel=1e-4)


def test_one_nan_is_reported_and_the_network_loads(finetune, tmp_path, monkeypatch):
    def corrupt_first_step(step_index, batch):
        return batch._replace(generator_z=batch.generator_z * torch.nan) if step_index == 0 else batch

    patch_steps(monkeypatch, corrupt_first_step)
    finetune(kimg=0.008, vision_aided=False)
    record = read_json_lines(tmp_path / "run" / "log.jsonl")[-1]
    assert record["non_finite_updates"] == pytest.approx(2 / 5)
    assert any("skipped" in warning for warning in record["warnings"])
    network = icso.load_network(tmp_path / "run" / "last.safetensors")
    assert network.synthesize(network.map(torch.ones(1, network.z_dim), psi=0.5)).isfinite().all()


def test_resume_uses_the_whole_stored_recipe(finetune, training_run, tmp_path):
    """The stored values stand for the defaults of another device."""
    record_path = shutil.copytree(training_run, tmp_path / "run") / "run.json"
    record = json.loads(record_path.read_text())
    expected_recipe = record["recipe"] | {"ema_kimg": 10.0, "blur_kimg": 200.0, "generator_rate": 0.0}
    record_path.write_text(json.dumps(record | {"recipe": expected_recipe | {"precision": "fp16"}}))
    assert finetune(kimg=0.036)["recipe"] == expected_recipe
    before, after = (load_file(directory / "state.safetensors") for directory in (training_run, tmp_path / "run"))
    assert torch.equal(before["generator.to_rgb.weight"], after["generator.to_rgb.weight"])


def test_url_credentials_are_redacted(finetune, tiny_checkpoint, tmp_path, monkeypatch, caplog):
    url = "https://user:SECRET@example.invalid/network.pkl?token=SECRET"
    monkeypatch.setattr("stylegan3_icso.checkpoints.loading.download_to_cache", lambda *_, **__: tiny_checkpoint)
    with pytest.raises(icso.UserError, match=r"example\.invalid/network\.pkl: is a 32 px network") as error:
        finetune(init_from=url, resolution=16)
    with caplog.at_level(logging.INFO):
        record = finetune(init_from=url, kimg=0, vision_aided=False)
    assert record["options"]["init_from"] == "https://example.invalid/network.pkl"
    assert "SECRET" not in str(error.value) + caplog.text
    assert not any(b"SECRET" in content for content in read_directory_files(tmp_path / "run", ignored=()).values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": 0.5}, r"prepared with --holdout 0\.25, not 0\.5"),
        ({"crop": "tile"}, "prepared with --crop center, not tile"),
        ({"tile_size": 48}, "prepared with --tile-size None, not 48"),
        ({"init_from": None, "preset": "small"}, "prepared at 32 px"),
    ],
)
def test_options_that_conflict_with_a_prepared_directory_are_rejected(finetune, tmp_path, options, message):
    with pytest.raises(icso.UserError, match=message):
        finetune(**options)
    assert not (tmp_path / "run").exists()


def test_record_has_the_data_options_of_the_prepared_directory(training_run):
    options = json.loads((training_run / "run.json").read_text())["options"]
    assert (options["holdout"], options["crop"]) == (0.25, "center")


def test_raw_images_of_half_the_resolution_are_rejected(finetune, tmp_path):
    with pytest.raises(icso.UserError, match="largest crop is 16 px, too small for a 32 px network"):
        finetune(data=write_annotated_images(tmp_path / "small", 4, size=(16, 16)))
    assert not (tmp_path / "run").exists()


def test_user_split_is_kept_on_raw_data(finetune, tmp_path):
    for split, first_seed, count in (("train", 0, 5), ("valid", 10, 3), ("test", 20, 2)):
        split_directory = write_annotated_images(tmp_path / "raw" / split, count, first_seed=first_seed)
        (split_directory / "data.yaml").replace(tmp_path / "raw" / "data.yaml")
    finetune(data=tmp_path / "raw", crop="center", kimg=0, vision_aided=False)
    assert read_checkpoint(tmp_path / "run").metadata.training_crops == 5
    manifest = read_json_lines(tmp_path / "run" / "data" / "manifest.jsonl")
    source_splits = {
        fate: {record["source"].split("/")[0] for record in manifest if record["fate"] == fate}
        for fate in ("train", "holdout")
    }
    assert source_splits == {"train": {"train"}, "holdout": {"valid"}}


def test_holdout_avoids_the_training_images_of_the_starting_network(finetune, tmp_path):
    def read_holdout_names(run_name):
        manifest = read_json_lines(tmp_path / run_name / "data" / "manifest.jsonl")
        return {record["source"] for record in manifest if record["fate"] == "holdout"}

    data = write_annotated_images(tmp_path / "raw", 12)
    options = {"data": data, "crop": "center", "holdout": 0.25, "kimg": 0, "vision_aided": False}
    finetune(**options)
    options |= {"init_from": str(tmp_path / "run"), "out": tmp_path / "second", "seed": 1}
    finetune(**options)
    assert read_holdout_names("second") == read_holdout_names("run")
    shutil.rmtree(tmp_path / "second" / "data")
    finetune(**options)
    assert read_holdout_names("second") == read_holdout_names("run")


def test_class_directories_train_a_conditional_network_from_scratch(tmp_path):
    for seed in range(8):
        directory = tmp_path / "images" / ("wood", "steel")[seed % 2]
        directory.mkdir(parents=True, exist_ok=True)
        make_texture(seed).save(directory / f"{seed}.jpg")
    icso.finetune(tmp_path / "images", tmp_path / "run", preset="small", resolution=16, kimg=0.008)
    icso.generate(tmp_path / "run", n=2, budget=2, out=tmp_path / "out")
    manifest = read_json_lines(tmp_path / "out" / "manifest.jsonl")
    assert [record["class_name"] for record in manifest] == ["steel", "wood"]


def test_published_architecture_is_fine_tuned_on_raw_data(finetune, tmp_path):
    start_path = DATA / "r256-narrow.pkl"
    images = write_annotated_images(tmp_path / "images", 3, size=(256, 256))
    finetune(data=images, init_from=str(start_path), kimg=0.002, batch=2, crop="center")
    trained = read_checkpoint(tmp_path / "run" / "last.safetensors").generator
    start = read_checkpoint(start_path).generator
    assert trained.spec == start.spec
    assert not torch.equal(trained.to_rgb.weight, start.to_rgb.weight)


def test_rejected_commands_leave_the_run_unchanged(
    finetune, tiny_checkpoint, annotated_image_directory, training_run, tmp_path
):
    shutil.copytree(training_run, tmp_path / "run")
    generator_only_path = tmp_path / "generator.safetensors"
    write_native(generator_only_path, Checkpoint(read_checkpoint(tiny_checkpoint).generator, None))
    for options, message in [
        ({"gamma": 3.0}, "was made with --gamma"),
        ({"data": annotated_image_directory}, "other images"),
        ({"init_from": str(training_run)}, "another starting network"),
        ({"init_from": str(STYLEGAN2)}, "StyleGAN2"),
        ({"init_from": str(generator_only_path)}, "has no discriminator"),
    ]:
        with pytest.raises(icso.UserError, match=message):
            finetune(**options)
    assert read_directory_files(tmp_path / "run", ignored=()) == read_directory_files(training_run, ignored=())


def test_default_run_is_a_slim_network_under_the_fast_recipe(annotated_image_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("stylegan3_icso.commands.finetune.CPU_RESOLUTION", 16)
    options = {"crop_classes": ["pole", "disc"], "device": "cpu"}
    record = icso.finetune(annotated_image_directory, tmp_path / "run", kimg=0.008, **options)
    assert (record["recipe"]["name"], record["resolution"]) == ("fast", 16)
    assert record["recipe"]["center_loss"]
    metadata = read_checkpoint(tmp_path / "run").metadata
    assert ":class-token:" in metadata.reference_guide  # not the patch tokens that training optimized

    icso.generate(tmp_path / "run", n=2, optimizer="gaussian", class_index="disc", out=tmp_path / "out")
    assert [row["class_name"] for row in read_json_lines(tmp_path / "out" / "manifest.jsonl")] == ["disc", "disc"]
    with pytest.raises(icso.UserError, match="has no class 'wire'; its classes are pole, disc"):
        icso.generate(tmp_path / "run", class_index="wire", out=tmp_path / "other")

    monkeypatch.setattr("stylegan3_icso.commands.finetune.CPU_RESOLUTION", 32)  # as on another device
    assert icso.finetune(annotated_image_directory, tmp_path / "run", kimg=0.008, **options)["resolution"] == 16


def test_larger_resolution_grows_the_network(finetune, tiny_checkpoint, annotated_image_directory, tmp_path):
    finetune(data=annotated_image_directory, resolution=64, kimg=0, recipe="nvidia")
    grown = read_checkpoint(tmp_path / "run").generator
    assert grown.spec.resolution == 64
    assert torch.equal(grown.layers[0].weight, read_checkpoint(tiny_checkpoint).generator.layers[0].weight)


def test_time_limit_ends_the_run_with_a_snapshot_and_can_be_raised(finetune, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpointer, "elapsed_seconds", property(lambda self: 25.0 * self._trainer.step_count))
    for minutes, expected_kimg in ((1, [0, 0.012]), (1, [0, 0.012]), (1.5, [0, 0.012, 0.016])):
        assert finetune(minutes=minutes, kimg=None, snapshot_kimg=1, recipe="nvidia")["complete"]
        assert [record["kimg"] for record in read_json_lines(tmp_path / "run" / "log.jsonl")] == expected_kimg


def test_snapshots_are_selected_on_images_outside_training_and_the_holdout(finetune, monkeypatch, caplog):
    monitored = []
    trained_pixels = []
    initialize_monitor = Monitor.__init__
    sample_batch = Trainer.sample_batch

    def record_monitor(self, extractor, data, *arguments):
        monitored.append(data)
        initialize_monitor(self, extractor, data, *arguments)

    def record_pixels(self, pixels, labels):
        trained_pixels.extend(image.numpy().tobytes() for image in pixels)
        return sample_batch(self, pixels, labels)

    monkeypatch.setattr(Monitor, "__init__", record_monitor)
    monkeypatch.setattr(Trainer, "sample_batch", record_pixels)
    monkeypatch.setattr("stylegan3_icso.training.monitor.compute_unbiased_mmd", lambda *_: len(trained_pixels))
    finetune(kimg=0.004, vision_aided=False)
    (data,) = monitored
    validation_pixels = {image.tobytes() for image in data.holdout.pixels}
    training_split = TrainingData.from_prepared(data.directory, 32, 3, use_classes=True).train
    assert len(validation_pixels) == 3
    assert validation_pixels == {image.tobytes() for image in training_split.pixels} - set(trained_pixels)
    assert "training did not help" in caplog.text


def test_run_from_the_previous_demo_resumes_under_the_name_demo(finetune, annotated_image_directory):
    options = {"data": annotated_image_directory, "crop": "center", "kimg": 0, "recipe": "nvidia"}
    expected = finetune(init_from="demo-0.1", **options)["job"]
    assert finetune(init_from="demo", **options)["job"] == expected


@pytest.mark.parametrize(("annotations", "expected"), [(True, "stylegan3-icso train-labeler"), (False, "gen-poles")])
def test_next_step_depends_on_the_annotations(finetune, annotated_image_directory, caplog, annotations, expected):
    with caplog.at_level(logging.INFO, "stylegan3_icso"):
        finetune(data=annotated_image_directory, annotations=annotations, kimg=0, recipe="nvidia")
    assert f"Next: {expected} --network" in caplog.text
