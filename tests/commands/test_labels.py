"""`train-labeler`, `generate --labels` and `utility`, end to end."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from pycocotools.coco import COCO

import stylegan3_icso as icso
from stylegan3_icso.benchmark import experiment, real_frames
from stylegan3_icso.checkpoints.loading import read_checkpoint
from stylegan3_icso.checkpoints.native import write_native
from stylegan3_icso.data.detections import Detections
from stylegan3_icso.detection import trainer
from stylegan3_icso.detection.mean_average_precision import DetectionScores
from stylegan3_icso.detection.pseudo_labeler import Labeler
from stylegan3_icso.optimizers.icso import Icso
from tests.detection.helpers import ColorDetector
from tests.support import Interrupted, inject_write_error, read_directory_files, read_json_lines, write_annotated_images

CLASSES = {2: "pole", 10: "disc"}
SPLIT_SIZES = {"train": 30, "val": 9, "test": 6}
GAUSSIAN = {"n": 4, "optimizer": "gaussian"}
pytestmark = pytest.mark.usefixtures("small_detector")


@pytest.fixture(scope="module")
def raw_dataset(tmp_path_factory):
    """A YOLO dataset with the user's own split, and with gaps in its class ids."""
    root = tmp_path_factory.mktemp("raw")
    for index, (split, count) in enumerate(SPLIT_SIZES.items()):
        write_annotated_images(root / split, count, size=(32, 32), first_seed=300 * (index + 1))
        (root / split / "data.yaml").unlink()
    for path in root.glob("*/labels/*.txt"):
        rows = np.loadtxt(path, ndmin=2)
        rows[:, 0] = np.array(list(CLASSES))[rows[:, 0].astype(int)]
        np.savetxt(path, rows, "%g")
    (root / "data.yaml").write_text(
        yaml.safe_dump({split: f"{split}/images" for split in SPLIT_SIZES} | {"names": CLASSES})
    )
    return root


@pytest.fixture(scope="module")
def labeled_network(tiny_checkpoint, raw_dataset, small_detector, tmp_path_factory):
    path = tmp_path_factory.mktemp("labeled") / "labeled.safetensors"
    icso.train_labeler(tiny_checkpoint, data=raw_dataset, steps=80, out=path)
    return path


@pytest.fixture
def low_ap_network(labeled_network, tmp_path):
    """Its labeler fails on holdout discs."""
    checkpoint = read_checkpoint(labeled_network)
    checkpoint.metadata.labeler.ap50["disc"] = 3.0
    write_native(tmp_path / "low.safetensors", checkpoint)
    return tmp_path / "low.safetensors"


@pytest.fixture
def labeled_run(training_run, labeled_network, tmp_path):
    """A run whose labeler was trained for an earlier best network, as after the run is extended."""
    directory = shutil.copytree(training_run, tmp_path / "run")
    checkpoint = read_checkpoint(labeled_network)
    checkpoint.metadata.labeler.network_sha256 = "0" * 64
    write_native(directory / "best-labelled.safetensors", checkpoint)
    (directory / "best-labelled.html").write_text("earlier report")
    return directory


@pytest.fixture
def stub_labeler(monkeypatch):
    """An untrained generator renders no objects, so each image gets one box of the last labeled class."""

    def detect(self, predictor, images, threshold_ratio):
        class_id = {name: class_id for class_id, name in self.predictor.classes.items()}[self.names[-1]]
        return [Detections.from_arrays([1, 1, 31, 31], [class_id], [0.9])] * len(images)

    monkeypatch.setattr(Labeler, "_detect_above_thresholds", detect)


def read_yolo_class_ids(directory):
    return {int(line.split()[0]) for path in directory.glob("*.txt") for line in path.read_text().splitlines()}


def read_pixel_set(directory):
    return {Image.open(path).tobytes() for path in directory.glob("*.png")}


def read_data_yaml(directory):
    return yaml.safe_load((directory / "data.yaml").read_bytes())


def test_train_labeler_keeps_the_users_split_and_class_ids(labeled_network):
    labeler = icso.info(labeled_network)["notes"]["labeler"]
    assert dict(zip(labeler["class_ids"], labeler["names"], strict=True)) == CLASSES
    assert labeler["training_crops"] == SPLIT_SIZES["train"]
    assert labeler["held_out_crops"] == SPLIT_SIZES["val"]
    assert min(labeler["ap50"].values()) > 70
    assert f"{labeler['map50']:.1f}% mAP50" in labeled_network.with_suffix(".html").read_text()


def test_untrained_labeler_labels_no_class(training_run, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer.DetectorOptimizer, "update_parameters", lambda *_: None)
    assert icso.train_labeler(training_run, steps=1, out=tmp_path / "raw.safetensors")["not_learnt"] == ["pole", "disc"]
    with pytest.raises(icso.UserError, match="cannot label any class"):
        icso.generate(tmp_path / "raw.safetensors", labels="yolo", out=tmp_path / "out")


def test_extended_run_uses_its_earlier_labeler(labeled_run, tmp_path, stub_labeler):
    record = icso.generate(labeled_run, labels="yolo", out=tmp_path / "out", **GAUSSIAN)
    assert record["network_sha256"] == read_checkpoint(labeled_run / "best.safetensors").metadata.sha256
    # The run's own data is exported, and its class ids take precedence.
    assert record["labels"]["real_images"] == {"train": 36, "val": 12}
    assert read_yolo_class_ids(tmp_path / "out" / "labels") == {1}


def test_train_labeler_archives_the_labeler_of_an_extended_run(labeled_run):
    earlier_bytes = (labeled_run / "best-labelled.safetensors").read_bytes()
    result = icso.train_labeler(labeled_run, steps=1)
    assert result["file"] == str(labeled_run / "best-labelled.safetensors")
    assert icso.info(labeled_run)["notes"]["labeler"]["steps"] == 1
    (archive,) = labeled_run.glob("best-*-labelled.safetensors")
    assert archive.read_bytes() == earlier_bytes
    assert archive.with_suffix(".html").read_text() == "earlier report"
    with pytest.raises(icso.UserError, match="already exists"):
        icso.train_labeler(labeled_run)


def test_yolo_export_has_real_training_and_validation_tiles_but_no_test_images(
    labeled_network, raw_dataset, tmp_path, stub_labeler
):
    icso.generate(labeled_network, real=raw_dataset, labels="yolo", out=tmp_path, **GAUSSIAN)
    content = read_data_yaml(tmp_path)
    assert {class_id: content["names"][class_id] for class_id in CLASSES} == CLASSES
    assert read_pixel_set(tmp_path / content["train"][1]) == read_pixel_set(raw_dataset / "train" / "images")
    assert read_pixel_set(tmp_path / content["val"]) == read_pixel_set(raw_dataset / "val" / "images")
    assert len(list(tmp_path.glob("**/images/*"))) == 4 + SPLIT_SIZES["train"] + SPLIT_SIZES["val"]
    assert read_yolo_class_ids(tmp_path / "labels") == {10}
    assert read_yolo_class_ids(tmp_path / "real" / "val" / "labels") == {2, 10}


def test_coco_and_voc_exports_have_the_users_classes_without_real_data(labeled_network, tmp_path, stub_labeler):
    for label_format in ("coco", "voc"):
        icso.generate(labeled_network, labels=label_format, out=tmp_path / label_format, **GAUSSIAN)
    coco = COCO(tmp_path / "coco" / "annotations.json")
    assert {class_id: category["name"] for class_id, category in coco.cats.items()} == CLASSES
    assert [box["category_id"] for box in coco.anns.values()] == [10] * 4
    assert "<name>disc</name>" in (tmp_path / "voc" / "annotations" / "000003.xml").read_text()


def test_class_that_only_real_images_would_label_stops_the_export(low_ap_network, raw_dataset, tmp_path, stub_labeler):
    options = {"real": raw_dataset, "labels": "yolo", "out": tmp_path / "out", **GAUSSIAN}
    with pytest.raises(icso.UserError, match=r"cannot label disc .*\(--label-classes pole\)"):
        icso.generate(low_ap_network, **options)
    assert not (tmp_path / "out").exists()
    icso.generate(low_ap_network, label_classes=["pole"], **options)
    assert "disc" not in read_data_yaml(tmp_path / "out")["names"].values()
    for directory in ("labels", "real/train/labels", "real/val/labels"):
        assert read_yolo_class_ids(tmp_path / "out" / directory) == {2}


@pytest.mark.parametrize("is_prepared", [False, True])
def test_validation_split_omits_images_that_the_labeler_trained_on(
    labeled_network, raw_dataset, tmp_path, stub_labeler, is_prepared
):
    real = shutil.copytree(raw_dataset, tmp_path / "resplit")
    for file in ("images/300.png", "labels/300.txt"):
        (real / "train" / file).rename(real / "val" / file)
    if is_prepared:
        icso.prepare(real, tmp_path / "prepared", resolution=32)
        real = tmp_path / "prepared"
    icso.generate(labeled_network, real=real, labels="yolo", out=tmp_path / "out", **GAUSSIAN)
    assert read_pixel_set(tmp_path / "out/real/val/images") == read_pixel_set(raw_dataset / "val" / "images")


def test_labeler_without_real_data_exports_only_the_class_that_it_can_label(tmp_path):
    options = {"n": 6, "optimizer": "gaussian", "labels": "coco", "min_confidence": 0.7}
    labels = icso.generate("demo-0.1", out=tmp_path, **options)["labels"]
    assert set(labels["not_learnt"]) == {"broken", "pollution-flashover"}
    assert labels["replaced"] > 0
    assert list(COCO(tmp_path / "annotations.json").cats.values()) == [{"id": 1, "name": "insulator"}]
    records = read_json_lines(tmp_path / "manifest.jsonl")
    assert all(record["boxes"] and record["label_source"] == "model-labelled" for record in records)
    assert min(box["confidence"] for record in records for box in record["boxes"]) >= 0.7


def test_quota_for_a_low_ap_class_is_an_error(tmp_path):
    with pytest.raises(icso.UserError, match=r"--quota broken: demo-0.1 cannot label broken \(holdout AP50 0.0%"):
        icso.generate("demo-0.1", n=24, labels="yolo", quota={"broken": 20}, out=tmp_path / "out")


def test_quota_counts_only_images_with_a_checked_box_of_its_class(tiny_checkpoint, raw_dataset, tmp_path):
    network = icso.load_network(tiny_checkpoint, "cpu")
    samples = network.synthesize(
        network.map(torch.randn(64, network.z_dim, generator=torch.Generator().manual_seed(0)))
    )
    cutoff = ((samples.clamp(-1, 1) + 1) / 2).mean((1, 2, 3)).quantile(0.7)

    def detect_brightness(images):
        return [Detections.from_arrays([1, 1, 31, 31], [int(image.mean() > cutoff)], [0.9]) for image in images]

    detect_brightness.names = ["dark", "bright"]
    options = {"real": raw_dataset, "include_real": False, "detector": detect_brightness, "labels": "yolo"}
    record = icso.generate(tiny_checkpoint, n=8, budget=2, quota={"bright": 8}, out=tmp_path, **options)
    assert record["labels"]["images_showing"]["bright"] == {"asked": 8, "reached": 8}
    assert read_yolo_class_ids(tmp_path / "labels") == {1}
    assert "val" not in read_data_yaml(tmp_path)


def test_own_detector_is_measured_on_the_holdout(tiny_checkpoint, raw_dataset, tmp_path):
    options = {"real": raw_dataset, "labels": "yolo", **GAUSSIAN}
    with pytest.raises(icso.UserError, match=r"cannot label disc \(holdout AP50 0.0%"):
        icso.generate(tiny_checkpoint, detector=ColorDetector(2, None, 2), out=tmp_path / "blind", **options)
    record = icso.generate(tiny_checkpoint, detector=ColorDetector(2, 10, 2), out=tmp_path / "out", **options)
    assert record["labels"]["class_ids"] == {"pole": 2, "disc": 10}
    assert record["labels"]["images_showing"]["pole"]["reached"] == 4


def test_label_options_require_labels(tmp_path):
    with pytest.raises(icso.UserError, match="--detector requires --labels"):
        icso.generate(detector="model.onnx", out=tmp_path)


def test_resumed_labeled_dataset_is_identical(tmp_path, monkeypatch):
    options = {"network": "demo-0.1", "n": 6, "budget": 3, "labels": "yolo"}
    icso.generate(out=tmp_path / "uninterrupted", **options)
    with monkeypatch.context() as patch:
        inject_write_error(patch, "000002.txt", Interrupted())
        with pytest.raises(Interrupted):
            icso.generate(out=tmp_path / "resumed", **options)
    icso.generate(out=tmp_path / "resumed", **options)
    assert read_directory_files(tmp_path / "resumed") == read_directory_files(tmp_path / "uninterrupted")


def test_utility_runs_icso_and_scores_each_arm_on_the_test_split(
    labeled_network, raw_dataset, tmp_path, monkeypatch, stub_labeler
):
    ask_counts = []
    trials = []
    ask = Icso.ask

    def count_ask(self):
        ask_counts.append(1)
        return ask(self)

    def record_trial(config, classes, sample_batch, seed, progress_callback):
        trials.append((seed, config.step_count, sample_batch(8, 0), sample_batch(8, 0.5)))
        return trainer.train_detector(config, classes, sample_batch, seed, progress_callback)

    def score_by_trial_index(predictions, ground_truth, classes, size_scale):
        assert len(predictions) == len(ground_truth) == SPLIT_SIZES["test"]
        map50 = [10, 20, 11, 21.5, 12, 20, 14, 24.6, 9, 19, 5, 14][len(trials) - 1]
        return DetectionScores(map50, map50 / 2, {"pole": map50}, {"small": map50})

    monkeypatch.setattr(Icso, "ask", count_ask)
    monkeypatch.setattr(experiment, "train_detector", record_trial)
    monkeypatch.setattr(real_frames, "compute_average_precision", score_by_trial_index)
    existing = write_annotated_images(tmp_path / "existing", 3, size=(32, 32), first_seed=5000)
    out = tmp_path / "out"
    options = {"n": 16, "budget": 16, "steps": 2, "seeds": 2, "mix": "pretrain", "images": existing}
    with monkeypatch.context() as patch:
        inject_write_error(patch, "utility.json", Interrupted())
        with pytest.raises(Interrupted):
            icso.utility(labeled_network, data=raw_dataset, out=out, **options)
    report = icso.utility(labeled_network, data=raw_dataset, out=out, **options)

    assert ask_counts
    # The restart repeats no trial, and the last arm is the real one at half the steps.
    assert [trial[:2] for trial in trials] == [(0, 2), (1, 2)] * 5 + [(0, 1), (1, 1)]
    directories = [out / "gaussian", out / "icso", existing]
    for (_, _, first_batch, later_batch), directory in zip(trials[4::2], directories, strict=False):
        pixels = {image.permute(1, 2, 0).numpy().tobytes() for image in first_batch.images}
        assert pixels <= read_pixel_set(directory / "images")
        assert first_batch.class_ids <= set(CLASSES)
        assert torch.equal(later_batch.images, trials[0][3].images)
    assert report["baseline_arm"] == "real + copy-paste"
    assert {arm: scores["map50"]["verdict"] for arm, scores in report["results"].items()} == {
        "real": "within noise",
        "real + copy-paste": None,
        "real + gaussian (pretrain)": "within noise",
        "real + icso (pretrain)": "better",
        f"real + {existing} (pretrain)": "within noise",
    }
    assert report["evaluation_split"] == "test"
    assert report["samples"] == {"real": 30, "held_out": 6, "synthetic": 16}
    assert report == json.loads((out / "utility.json").read_bytes())
    page = (out / "report.html").read_text()
    assert "real + icso (pretrain): +3.1 points of mAP50, a significant gain" in page
    assert "has not converged" in page


def test_utility_scores_the_source_frames_of_a_run(tiny_checkpoint, labeled_network, tmp_path, stub_labeler):
    frames = write_annotated_images(tmp_path / "frames", 12, size=(96, 64), first_seed=3000)
    icso.finetune(frames, tmp_path / "run", init_from=str(tiny_checkpoint), kimg=0, holdout=0.25, recipe="nvidia")
    options = {"data": tmp_path / "run", "n": 2, "budget": 2, "steps": 1, "seeds": 1}
    report = icso.utility(labeled_network, out=tmp_path / "out", **options)
    assert (report["whole_frames"], report["samples"]["held_out"]) == (True, 3)
    assert report["samples"]["real"] > 9 * 2
    for path in (frames / "images").iterdir():
        path.rename(path.with_stem(f"renamed-{path.stem}"))
    shutil.rmtree(frames / "labels")
    with pytest.raises(icso.UserError, match="is not the source of"):
        icso.utility(labeled_network, out=tmp_path / "other", **options)


def test_utility_rejects_images_that_contain_the_test_split(labeled_network, raw_dataset, tmp_path):
    leaked = write_annotated_images(tmp_path / "leaked", 2, size=(32, 32), first_seed=900)
    with pytest.raises(icso.UserError, match="data leakage: test images match the images of"):
        icso.utility(labeled_network, data=raw_dataset, images=leaked, out=tmp_path / "out")


def test_utility_rejects_a_holdout_that_the_network_trained_on(labeled_run, annotated_image_directory, tmp_path):
    icso.prepare(annotated_image_directory, tmp_path / "resplit", resolution=64, holdout=0.25, seed=1)
    with pytest.raises(icso.UserError, match="data leakage: holdout images match the training images of"):
        icso.utility(labeled_run, data=tmp_path / "resplit", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_utility_rejects_a_holdout_that_an_ancestor_trained_on(training_run, annotated_image_directory, tmp_path):
    new_images = write_annotated_images(tmp_path / "new", 12, first_seed=100)
    icso.finetune(new_images, tmp_path / "run", init_from=str(training_run), kimg=0, holdout=0.3)
    icso.train_labeler(tmp_path / "run", steps=1)
    icso.prepare(annotated_image_directory, tmp_path / "old", resolution=32, holdout=0.5)
    with pytest.raises(icso.UserError, match="data leakage"):
        icso.utility(tmp_path / "run", data=tmp_path / "old", out=tmp_path / "out")


def test_utility_search_does_not_see_the_holdout_of_unsplit_raw_data(labeled_network, tmp_path, monkeypatch):
    data = write_annotated_images(tmp_path / "raw", 20, size=(32, 32), first_seed=2000)
    search_image_counts = []

    def record_real_images(network, real, *arguments):
        search_image_counts.append(len(real.names))
        raise Interrupted

    monkeypatch.setattr("stylegan3_icso.generation.job.SamplerFactory", record_real_images)
    with pytest.raises(Interrupted):
        icso.utility(labeled_network, data=data, out=tmp_path / "out")
    assert search_image_counts == [18]
