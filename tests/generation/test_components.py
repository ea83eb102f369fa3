"""Shard plans, the latent archive, rendering and the image writer."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stylegan3_icso as icso
from stylegan3_icso.generation import image_writer
from stylegan3_icso.generation.image_writer import ImageWriter
from stylegan3_icso.generation.latent_archive import iterate_row_ranges, write_chunked_arrays
from stylegan3_icso.generation.rendering import render_images
from stylegan3_icso.generation.segments import Segment, plan_segment_shards
from tests.simulated_cuda import simulate_cuda
from tests.support import inject_write_error, make_disk_full_error

PIXELS = np.zeros((4, 4, 3), np.uint8)


def plan_dataset(image_counts, num_classes=0, quotas=None):
    """Return all shards of a dataset that was extended by each of `image_counts`. Quotas include --balance."""
    label_config = SimpleNamespace(quotas=quotas, balance=True) if quotas else None
    labeler = SimpleNamespace(names=["a", "b", "c"])
    labeling = SimpleNamespace(quotas=quotas, labeler=labeler, class_targets=[]) if quotas else None
    config = SimpleNamespace(seed=3, seeds=None, class_index=None, labeling=label_config)
    segments = [Segment(image_count, 1) for image_count in image_counts]
    plans = plan_segment_shards(SimpleNamespace(num_classes=num_classes), config, segments, labeling)
    return [shard for shards in plans for shard in shards]


@given(st.lists(st.integers(1, 1500), min_size=1, max_size=4), st.integers(1, 12))
def test_shards_partition_the_dataset_with_balanced_classes(image_counts, num_classes):
    shards = plan_dataset(image_counts, num_classes)
    assert [shard.index for shard in shards] == list(range(len(shards)))
    assert np.concatenate([shard.image_indices for shard in shards]).tolist() == list(range(sum(image_counts)))
    assert len(np.unique(np.concatenate([shard.seeds for shard in shards]))) == sum(image_counts)
    assert max(map(len, shards)) <= 500
    class_counts = torch.cat([shard.class_indices for shard in shards]).bincount(minlength=num_classes)
    assert class_counts.max() - class_counts.min() <= 1


@given(st.lists(st.integers(5, 700), min_size=1, max_size=4))
def test_quotas_apply_to_the_whole_extended_dataset(image_counts):
    targets = torch.cat([shard.target_classes for shard in plan_dataset(image_counts, quotas={"a": 5})])
    remainder = sum(image_counts) - 5
    assert targets.bincount(minlength=3).tolist() == [5, remainder // 2, remainder - remainder // 2]


def test_first_segment_has_the_shards_of_version_1():
    shards = plan_dataset([1002], num_classes=2)
    assert [len(shard) for shard in shards] == [334, 334, 334]
    assert shards[1].seeds[0] == 3 * 1_000_003 + 334
    assert shards[1].class_indices.tolist() == [0] * 167 + [1] * 167


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.lists(st.integers(1, 4), max_size=2), st.booleans())
def test_latent_archive_agrees_with_numpy(tmp_path_factory, chunk_sizes, row_shape, is_compressed):
    path = tmp_path_factory.mktemp("archive") / "latents.npz"
    expected = np.random.default_rng(0).random((sum(chunk_sizes), *row_shape), np.float32)
    stops = np.cumsum(chunk_sizes).tolist()
    chunks = np.split(expected, stops[:-1])
    write_chunked_arrays(path, len(expected), {"w": chunks})
    with np.load(path) as archive:
        assert np.array_equal(archive["w"], expected)
    (np.savez_compressed if is_compressed else np.savez)(path, w=expected)
    row_ranges = [range(stop - size, stop) for stop, size in zip(stops, chunk_sizes, strict=True)]
    for actual, chunk in zip(iterate_row_ranges(path, "w", row_ranges[1::2]), chunks[1::2], strict=True):
        assert np.array_equal(actual, chunk)


def test_rendering_on_cuda_synchronizes_once_for_many_batches(tiny_checkpoint):
    with simulate_cuda() as counts:
        network = icso.load_network(tiny_checkpoint, "cuda")
        network.batch_size = 2
        w = network.map(torch.randn(12, network.z_dim))
        network.synthesize(w[:2])  # the first call uploads filters
        with counts.measure() as step:
            assert sum(map(len, render_images(network, w))) == 12
    assert step.synchronization_count == 1


def test_images_that_are_not_finite_are_an_error(tiny_checkpoint):
    network = icso.load_network(tiny_checkpoint, "cpu")
    network.batch_size = 2
    network.synthesize = lambda w: w[:, :3, None, None]
    w = torch.zeros(6, network.w_dim)
    w[3] = torch.nan
    with pytest.raises(icso.UserError, match="not finite at --precision fp32"):
        list(render_images(network, w))


def test_writer_returns_before_encoding_and_calls_back_after_writing(tmp_path, monkeypatch):
    may_encode = threading.Event()
    monkeypatch.setattr(image_writer, "encode_image", lambda *_: b"encoded" if may_encode.wait(60) else b"timeout")
    contents = []
    with ImageWriter(tmp_path, "png") as writer:
        writer.write_images([(f"{index}.png", PIXELS) for index in range(40)])
        writer.call_after_writes(lambda: contents.extend(path.read_bytes() for path in tmp_path.iterdir()))
        assert not any(tmp_path.iterdir())
        may_encode.set()
    assert contents == [b"encoded"] * 40


def test_writer_blocks_when_too_many_bytes_are_queued(tmp_path, monkeypatch):
    monkeypatch.setattr(image_writer, "MAX_PENDING_BYTES", 0)
    with ImageWriter(tmp_path, "png") as writer:
        for index in range(3):
            writer.write_images([(f"{index}.png", PIXELS)])
            assert all((tmp_path / f"{earlier}.png").is_file() for earlier in range(index))


def test_writer_does_not_call_back_after_a_failed_write(tmp_path, monkeypatch):
    inject_write_error(monkeypatch, "1.png", make_disk_full_error())
    calls = []
    with pytest.raises(icso.UserError, match="No space left"), ImageWriter(tmp_path, "png") as writer:
        writer.write_images([("0.png", PIXELS), ("1.png", PIXELS)])
        writer.call_after_writes(lambda: calls.append(None))
    assert not calls
