"""The first stage: the images to score, in shards. They are sampled from a network, or read from files."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from stylegan3_icso.checkpoints.loading import DEMO_PATHS, read_checkpoint
from stylegan3_icso.data.crop_dataset import CropBatch
from stylegan3_icso.data.dataset_splits import open_all_images
from stylegan3_icso.evaluation.feature_extraction import FeatureArrays
from stylegan3_icso.evaluation.network_metrics import NetworkProbe
from stylegan3_icso.evaluation.protocols import SamplingConditions
from stylegan3_icso.generation.rendering import render_images
from stylegan3_icso.generation.search_stages import Populations, ProgressCallback, evolve_populations, search_shard
from stylegan3_icso.generation.shards import SHARD_SIZE, Shard
from stylegan3_icso.latent_search.sampling import Sampler
from stylegan3_icso.metrics.results import SubjectRecord
from stylegan3_icso.migrations.demo import migrate_network_source
from stylegan3_icso.networks.metadata import CheckpointMetadata
from stylegan3_icso.runs.run_directory import RUN_RECORD_NAME
from stylegan3_icso.utils.atomic_io import read_json
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.errors import UserError

_STORED_BATCH_SIZE = 64  # part of the stored digest


@dataclass(frozen=True)
class SampleBatch:
    """uint8 `images` [N, C, H, W] with their `indices` [N] in the set, per-sample `arrays` of the network, or both."""

    images: Tensor | None = None
    indices: Tensor | None = None
    arrays: FeatureArrays = field(default_factory=dict)


class ImageSet(Protocol):
    """The images that `evaluate` scores."""

    name: str
    conditions: SamplingConditions
    shard_count: int
    work_unit: str
    total_work: int

    @property
    def digest(self) -> Any:
        """A JSON value that changes with the images."""

    def get_record(self) -> SubjectRecord: ...

    def get_image_name(self, index: int) -> str: ...

    def prepare(self, distributed: DistributedContext, progress_callback: ProgressCallback, state_path: Path) -> None:
        """Do the work that all shards share, saving it at `state_path`. Every rank calls this."""

    def iterate_shard(self, shard_index: int, progress_callback: ProgressCallback) -> Iterator[SampleBatch]: ...


class SampledImages:
    """The images of `shards`, sampled in the same two stages as by `gen-poles`.

    A `probe` adds the network's own metrics. If `needs_images` is False, only those are needed, and no search runs.
    """

    work_unit = "generator calls"

    def __init__(
        self,
        sampler: Sampler,
        shards: list[Shard],
        seed: int,
        probe: NetworkProbe | None = None,
        needs_images: bool = True,
    ) -> None:
        self._sampler = sampler
        self._shards = shards
        self._seed = seed
        self._probe = probe
        self._populations: Populations | None = None
        self.name = sampler.network.metadata.source
        self.shard_count = len(shards)
        self.conditions = SamplingConditions(
            count=sum(map(len, shards)),
            is_searched=sampler.config.optimizer != "gaussian",
            is_truncated=sampler.config.trunc != 1,
            uses_real_images=sampler.target is not None,
        )
        # Gaussian samples are synthesized once, for the probe and for the features.
        self._reuses_probe_images = bool(probe) and not (self.conditions.is_searched or self.conditions.is_truncated)
        self._runs_sampler = needs_images and not self._reuses_probe_images
        probe_calls = probe.calls_per_image if probe else 0
        sampler_calls = sampler.config.budget if self._runs_sampler else 0
        self.total_work = self.conditions.count * (probe_calls + sampler_calls)

    @property
    def digest(self) -> str:
        return self._sampler.network.metadata.sha256

    @property
    def evolution_seconds(self) -> float:
        """The duration of `prepare`, including any part before a resume."""
        return self._populations.seconds if self._populations else 0.0

    def get_record(self) -> SubjectRecord:
        search = dataclasses.asdict(self._sampler.config)
        return SubjectRecord(
            network=self.name, network_sha256=self.digest, search=search, generator_calls=self.total_work
        )

    def get_image_name(self, index: int) -> str:
        return f"sample {index}"

    def prepare(self, distributed: DistributedContext, progress_callback: ProgressCallback, state_path: Path) -> None:
        if self._runs_sampler:
            self._populations = evolve_populations(
                self._sampler,
                self._shards,
                self._seed,
                distributed=distributed,
                progress_callback=progress_callback,
                state_path=state_path,
            )

    def iterate_shard(self, shard_index: int, progress_callback: ProgressCallback) -> Iterator[SampleBatch]:
        shard = self._shards[shard_index]
        indices = torch.as_tensor(shard.image_indices)
        if self._probe:
            start = 0
            for arrays, images in self._probe.iterate_batches(shard, self._seed):
                progress_callback(len(images) * self._probe.calls_per_image)
                scored_images = images if self._reuses_probe_images else None
                yield SampleBatch(scored_images, indices[start : start + len(images)], arrays)
                start += len(images)
        if self._runs_sampler:
            assert self._populations, "prepare() must be called first"
            latents = search_shard(self._sampler, shard, self._seed, self._populations, progress_callback)
            start = 0
            for images in render_images(self._sampler.network, latents.w):
                progress_callback(len(images))
                yield SampleBatch(images, None if self._probe else indices[start : start + len(images)])
                start += len(images)


class StoredImages:
    """A random sample of up to `max_count` image files at `path`, center-cropped at the size of the first."""

    work_unit = "images"

    def __init__(self, path: Path, max_count: int, seed: int) -> None:
        self._dataset = open_all_images(path, None)
        all_names = self._dataset.names
        # A random sample, because a dataset may be ordered by class.
        selected = np.sort(np.random.default_rng(seed).permutation(len(all_names))[:max_count])
        self._names = [all_names[index] for index in selected]
        self._indices = {name: index for index, name in enumerate(self._names)}
        self._record = _read_generation_record(path)
        search = self._record.get("search") or {}
        self.name = str(path)
        self.resolution = self._dataset.config.resolution
        self.shard_count = math.ceil(len(self._names) / SHARD_SIZE)
        self.total_work = len(self._names)
        self.conditions = SamplingConditions(
            count=len(self._names),
            is_searched=search.get("optimizer", "gaussian") != "gaussian",
            is_truncated=search.get("trunc", 1) != 1,
            uses_real_images=search.get("objective") == "set",
        )

    @cached_property
    def digest(self) -> list[str]:
        """One SHA-256 for each batch. Run records store it, so its definition is fixed."""
        return [crops.compute_digest() for index in range(self.shard_count) for crops in self._read_shard(index)]

    def read_network_metadata(self) -> CheckpointMetadata | None:
        """Return the metadata of the network that generated the images, if its file is still at the recorded path."""
        source = migrate_network_source(str((self._record.get("options") or {}).get("network")), self._record)
        if source not in DEMO_PATHS and not Path(source).exists():
            return None
        try:
            metadata = read_checkpoint(source).metadata
        except UserError:
            return None
        return metadata if metadata.sha256 == self._record.get("network_sha256") else None

    def get_record(self) -> SubjectRecord:
        return SubjectRecord(images=self.name)

    def get_image_name(self, index: int) -> str:
        return self._names[index]

    def prepare(self, distributed: DistributedContext, progress_callback: ProgressCallback, state_path: Path) -> None:
        """Stored images share no work."""

    def iterate_shard(self, shard_index: int, progress_callback: ProgressCallback) -> Iterator[SampleBatch]:
        for crops in self._read_shard(shard_index):
            progress_callback(len(crops))
            yield SampleBatch(
                torch.from_numpy(crops.pixels), torch.tensor([self._indices[name] for name in crops.names])
            )

    def _read_shard(self, shard_index: int) -> Iterator[CropBatch]:
        names = self._names[shard_index * SHARD_SIZE : (shard_index + 1) * SHARD_SIZE]
        return self._dataset.select(names).iterate_batches(batch_size=_STORED_BATCH_SIZE)


def _read_generation_record(path: Path) -> dict[str, Any]:
    """Return run.json of the `gen-poles` dataset that `path` is or is in, or an empty dict."""
    for directory in (path, path.parent):
        with suppress(UserError):  # a missing file, or another program's
            record = read_json(directory / RUN_RECORD_NAME)
            if isinstance(record, dict) and record.get("command") == "generate":
                return record
    return {}
