"""Quotas, class ids and label files when a labeled dataset is written, extended and repaired."""

from typing import ClassVar

import pytest
import torch

import stylegan3_icso as icso
from stylegan3_icso.checkpoints.loading import read_checkpoint
from stylegan3_icso.checkpoints.native import write_native
from stylegan3_icso.checkpoints.transfer import change_num_classes
from stylegan3_icso.data.crops import CropConfig
from tests.support import read_directory_files, read_json_lines

pytestmark = pytest.mark.usefixtures("extractors")


class ConstantDetector:
    """Finds the same boxes in every image, and never finds a bird. The ids are not consecutive."""

    names: ClassVar = {2: "pole", 5: "bird", 10: "disc"}

    def __call__(self, images):
        boxes = torch.tensor([[3.0, 3, 29, 29], [4, 4, 28, 28]])
        return [{"boxes": boxes, "labels": torch.tensor([2, 10]), "scores": torch.tensor([0.9, 0.8])}] * len(images)


@pytest.fixture
def label_options(tiny_checkpoint, tmp_path):
    return {"network": tiny_checkpoint, "labels": "yolo", "detector": ConstantDetector(), "budget": 3, "out": tmp_path}


def test_extension_keeps_class_ids_and_corrected_labels(label_options, tmp_path):
    icso.generate(n=4, quota={"disc": 2}, **label_options)
    corrected_path = tmp_path / "labels" / "000001.txt"
    corrected_path.write_text("5 0.5 0.5 0.1 0.1\n")
    record = icso.generate(n=7, quota={"disc": 2}, **label_options)
    assert corrected_path.read_text() == "5 0.5 0.5 0.1 0.1\n"
    assert [line.split()[0] for line in (tmp_path / "labels" / "000006.txt").read_text().splitlines()] == ["2", "10"]
    assert record["labels"]["images_showing"]["disc"] == {"asked": 2, "reached": 7}
    assert len(read_json_lines(tmp_path / "manifest.jsonl")) == 7


def test_deleted_label_file_is_written_again(label_options, tmp_path):
    icso.generate(n=4, **label_options)
    files = read_directory_files(tmp_path)
    (tmp_path / "labels" / "000002.txt").unlink()
    icso.generate(n=4, **label_options)
    assert read_directory_files(tmp_path) == files


def test_unreachable_quota_is_an_error_that_names_its_class(label_options):
    with pytest.raises(icso.UserError, match=r"acceptance rate 0\.0% \(0 of 3\d\d\).* detection of bird"):
        icso.generate(n=24, quota={"bird": 1}, **label_options)


@pytest.fixture
def crop_class_options(label_options, tmp_path):
    """Options for a network that is conditioned on the box classes disc, bird and wire."""
    checkpoint = read_checkpoint(label_options["network"])
    checkpoint.generator, checkpoint.discriminator = change_num_classes(
        checkpoint.generator, checkpoint.discriminator, 3
    )
    checkpoint.metadata.class_names = ["disc", "bird", "wire"]
    checkpoint.metadata.crop_config = CropConfig(32, crop_classes=("disc", "bird", "wire"))
    write_native(tmp_path / "net.safetensors", checkpoint)
    return label_options | {"network": tmp_path / "net.safetensors", "out": tmp_path / "out", "optimizer": "best-of-n"}


@pytest.mark.parametrize("quota", [{}, {"pole": 24}])
def test_image_of_a_crop_class_needs_a_box_of_that_class(crop_class_options, quota):
    with pytest.raises(icso.UserError, match=r"acceptance rate 0\.0%"):
        icso.generate(n=24, class_index="bird", quota=quota, **crop_class_options)


def test_image_of_an_unlabeled_crop_class_needs_no_box_of_it(crop_class_options):
    assert icso.generate(n=3, class_index="wire", **crop_class_options)["images"] == 3


def test_quota_selects_the_crop_class_of_its_object(crop_class_options, tmp_path):
    icso.generate(n=6, quota={"disc": 6}, **crop_class_options)
    assert [row["class_name"] for row in read_json_lines(tmp_path / "out" / "manifest.jsonl")] == ["disc"] * 6
