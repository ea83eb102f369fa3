import dataclasses
import fractions
import io
import os
import pickle
import pickletools
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stylegan3_icso as icso
from stylegan3_icso.checkpoints.loading import DEMO_PATHS, read_checkpoint
from stylegan3_icso.checkpoints.native import FORMAT_VERSION, read_tensors, write_tensors
from stylegan3_icso.checkpoints.nvidia import read_pickle
from stylegan3_icso.checkpoints.unpickle import ModuleRecord, load_pickle_data
from stylegan3_icso.utils.torch_files import UnsafePickleError
from tests.support import CONDITIONAL, GRAY


def get_load_error(path):
    with pytest.raises(icso.UserError) as error:
        icso.load_network(path)
    message = str(error.value)
    assert str(path) in message
    assert "\n" not in message
    return message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (GRAY.read_bytes()[:100_000], "truncated"),
        (b"<!DOCTYPE html><html>Sign in", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS"),
        (pickle.dumps({"weights": 1}), "no StyleGAN generator"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "net.pkl").write_bytes(content)
    assert cause in get_load_error(tmp_path / "net.pkl")


@dataclasses.dataclass
class PickledCall:
    function: object
    argument: object

    def __reduce__(self):
        return self.function, (self.argument,)


@pytest.mark.parametrize("nested", [False, True])
def test_code_in_a_pickle_never_runs(tmp_path, nested):
    payload = PickledCall(os.mkdir, str(tmp_path / "executed"))
    if nested:
        torch.save(payload, buffer := io.BytesIO(), _use_new_zipfile_serialization=False)
        payload = PickledCall(torch.storage._load_from_bytes, buffer.getvalue())
    (tmp_path / "net.pkl").write_bytes(pickle.dumps({"G_ema": payload}))
    assert "would run code" in get_load_error(tmp_path / "net.pkl")
    assert not (tmp_path / "executed").exists()


class SnapshotPickler(pickle._Pickler):
    """Writes the records that `load_pickle_data` returned as NVIDIA's persistence layer would."""

    def save(self, value, save_persistent_id=True):
        if isinstance(value, ModuleRecord):
            self.write(pickle.GLOBAL + b"torch_utils.persistence\n_reconstruct_persistent_obj\n")
            self.save(({"state": value.attributes},))
            self.write(pickle.REDUCE)
        elif type(value).__name__ == "PickledDict":
            super().save(dict(value))
        elif type(value).__name__ == "_NumpyPlaceholder":
            super().save(None)
        else:
            super().save(value)


def pickle_snapshot(snapshot, protocol):
    SnapshotPickler(buffer := io.BytesIO(), protocol).dump(snapshot)
    return io.BytesIO(buffer.getvalue())


@pytest.fixture
def snapshot():
    with GRAY.open("rb") as file:
        content = load_pickle_data(file)
    return {"G_ema": content["G_ema"], "D": content["D"]}


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_unknown_objects_outside_the_networks_are_ignored(snapshot, tmp_path, protocol):
    auxiliary_discriminator = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.BatchNorm2d(4)).bfloat16()
    snapshot["cvD"] = auxiliary_discriminator
    snapshot["state_dict"] = auxiliary_discriminator.state_dict()
    snapshot["options"] = {Path("data"): {1, 2}, "ratio": fractions.Fraction(1, 3), "mask": torch.ones(2).bool()}
    snapshot["payload"] = PickledCall(os.mkdir, str(tmp_path / "executed"))
    file = pickle_snapshot(snapshot, protocol)
    assert next(pickletools.genops(file.getvalue()))[1] == protocol
    actual = read_pickle(file)
    expected = read_checkpoint(GRAY)
    torch.testing.assert_close(actual.generator.state_dict(), expected.generator.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(actual.discriminator.state_dict(), expected.discriminator.state_dict(), rtol=0, atol=0)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("collection", ["_modules", "_forward_hooks"])
def test_unknown_object_inside_the_generator_is_rejected(snapshot, collection):
    snapshot["G_ema"]["mapping"].attributes[collection]["extra"] = torch.nn.Tanh()
    with pytest.raises(UnsafePickleError, match="Tanh"):
        read_pickle(pickle_snapshot(snapshot, 4))


def test_generator_only_pickle_loads(snapshot):
    del snapshot["D"]
    checkpoint = read_pickle(pickle_snapshot(snapshot, 4))
    assert checkpoint.discriminator is None
    assert checkpoint.generator.spec == read_checkpoint(GRAY).generator.spec


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda tensors, header: tensors["generator.to_rgb.bias"].fill_(torch.nan), "non-finite"),
        (lambda tensors, header: tensors["generator.to_rgb.magnitude_ema"].fill_(0), "positive"),
        (lambda tensors, header: tensors["generator.layers.0.up_filter"][0].fill_(9), "not symmetric"),
        (lambda tensors, header: tensors.pop("generator.w_avg"), "lacks"),
        (lambda tensors, header: header["generator"].update(channel_max=10**9), "unsupported architecture"),
        (lambda tensors, header: header["generator"].update(layer_channels=[10**9] * 5), "unsupported architecture"),
        (lambda tensors, header: header["generator"].update(sampling_rates=[16]), "unsupported architecture"),
        (lambda tensors, header: header["generator"].update(w_dim=17), "its architecture needs"),
        (lambda tensors, header: header.update(version=99), "upgrade"),
    ],
)
def test_inconsistent_network_is_rejected(tiny_checkpoint, tmp_path, corrupt, cause):
    tensors, header = read_tensors(tiny_checkpoint, "network", FORMAT_VERSION)
    corrupt(tensors, header)
    write_tensors(tmp_path / "net.safetensors", tensors, header)
    assert cause in get_load_error(tmp_path / "net.safetensors")


@given(st.booleans(), st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=6))
def test_corrupted_bytes_load_or_raise_user_error(tiny_checkpoint, tmp_path, is_native, edits):
    content = bytearray((tiny_checkpoint if is_native else GRAY).read_bytes())
    for fraction, value in edits:
        content[int(fraction**3 * len(content))] = value  # mostly near the start, where the structure is
    (tmp_path / "net").write_bytes(content)
    try:
        assert read_checkpoint(tmp_path / "net").generator.spec.resolution == 32
    except icso.UserError as error:
        assert str(tmp_path / "net") in str(error)


def test_convert_never_overwrites(tmp_path):
    target = tmp_path / "net.safetensors"
    icso.convert(CONDITIONAL, target)
    with pytest.raises(icso.UserError, match="already exists"):
        icso.convert(GRAY, target)
    assert icso.info(target)["generator"]["classes"] == 3


def test_demo_is_small_and_credits_its_source_images():
    assert DEMO_PATHS["demo"].stat().st_size < 10_000_000
    assert {"reference", "labeler"} <= set(icso.info("demo")["carries"])
    assert "CC BY 4.0" in DEMO_PATHS["demo"].with_name("README.md").read_text()
