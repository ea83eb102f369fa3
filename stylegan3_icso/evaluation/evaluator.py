"""`evaluate`: runs the sampling, feature extraction and scoring stages for one set of images."""

import logging
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stylegan3_icso.data.decode import Pixels
from stylegan3_icso.evaluation import shard_files
from stylegan3_icso.evaluation.config import EvaluationConfig
from stylegan3_icso.evaluation.feature_extraction import FeatureExtractorSet
from stylegan3_icso.evaluation.inputs import (
    create_network_probe,
    create_samplers,
    open_network_split,
    open_real_split,
    plan_sample_shards,
)
from stylegan3_icso.evaluation.protocols import PlannedMetric, plan_metrics
from stylegan3_icso.evaluation.real_split import EvaluationSplit
from stylegan3_icso.evaluation.resume import check_measurement_inputs, remove_stale_results
from stylegan3_icso.evaluation.sampling import ImageSet, SampledImages, StoredImages
from stylegan3_icso.evaluation.scoring import Results, Scorer
from stylegan3_icso.generation.copy_detection import CopyDetector
from stylegan3_icso.generation.real_features import RealFeatures
from stylegan3_icso.latent_search.sampling import Sampler
from stylegan3_icso.metrics.results import FORMAT_VERSION, CopyReport, EvaluationReport, SuspectedCopy
from stylegan3_icso.networks.network import Network
from stylegan3_icso.reports.evaluation_page import PreviewImages
from stylegan3_icso.runs.progress import create_progress_bar
from stylegan3_icso.runs.run_directory import RunDirectory, get_package_versions
from stylegan3_icso.utils.distributed import DistributedContext

PREVIEW_COUNT = 18
_SEARCH_CAUTION = (
    "A search chose these images to match real images. If those are the ones given here, the scores are too good: "
    "pass a prepared directory or a dataset with a validation split as --real."
)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    report: EvaluationReport
    previews: PreviewImages
    nvidia_rows: dict[str, dict[str, Any]]  # the content of each metric-<name>.jsonl, by name


class Evaluator:
    """Scores `images` against `split`. Build one with `from_network` or `from_images`."""

    def __init__(
        self,
        config: EvaluationConfig,
        images: ImageSet,
        split: EvaluationSplit | None,
        extractors: FeatureExtractorSet,
        device: torch.device,
        sampler: Sampler | None = None,
    ) -> None:
        self._config = config
        self._images = images
        self._split = split
        self._extractors = extractors
        self._device = device
        self._sampler = sampler
        self._scorer = Scorer(extractors, split, device)
        self._has_other_real_images = False

    @classmethod
    def from_network(cls, config: EvaluationConfig, network: Network, optimizer: str) -> "Evaluator":
        """Evaluate the images that `gen-poles` samples from `network` with `optimizer`."""
        split = open_network_split(config, network, [optimizer])
        extractors = FeatureExtractorSet(config, network.resolution, network.device)
        sampler = create_samplers(config, network, split, [optimizer])[optimizer]
        shards = plan_sample_shards(config, network, split, config.seed, [optimizer])
        probe = create_network_probe(config, network, extractors)
        images = SampledImages(sampler, shards, config.seed, probe, needs_images=bool(extractors.array_names))
        return cls(config, images, split, extractors, network.device, sampler)

    @classmethod
    def from_images(cls, config: EvaluationConfig, path: Path, device: torch.device) -> "Evaluator":
        """Evaluate the image files at `path`."""
        images = StoredImages(path, config.sample_count, config.seed)
        split = None
        if config.real:
            split = open_real_split(config.real, images.resolution, 3, images.read_network_metadata())
        return cls(config, images, split, FeatureExtractorSet(config, images.resolution, device), device)

    def check_inputs(self, run: RunDirectory) -> None:
        """Add the inputs to the resume key of `run`. Raises `UserError` if it was made with others."""
        run.check_inputs(subject_digest=self._images.digest)
        samplers = {self._sampler.config.optimizer: self._sampler} if self._sampler else {}
        self._has_other_real_images = check_measurement_inputs(run, self._split, self._extractors, samplers)

    def write_shards(self, run: RunDirectory, distributed: DistributedContext) -> None:
        """Sample and extract the features of this rank's part of the missing shards. Every rank calls this."""
        images = self._images
        paths = self._get_shard_paths(run)
        missing_indices = distributed.run_on_rank_zero(lambda: self._start_run(run))
        if not missing_indices:
            return
        local_indices = missing_indices[distributed.rank :: distributed.world_size]
        preview_stride = max(images.conditions.count // PREVIEW_COUNT, 1)
        finished_work = images.total_work * (len(paths) - len(missing_indices)) // len(paths)
        with create_progress_bar("evaluate", images.total_work, images.work_unit, finished_work) as progress_bar:
            images.prepare(distributed, progress_bar.update, run.scratch_directory / "populations.safetensors")
            for index in local_indices:
                # The other ranks advance at the same rate.
                batches = images.iterate_shard(index, lambda count: progress_bar.update(count * distributed.world_size))
                shard_files.write_shard(paths[index], batches, self._extractors, self._copy_detector, preview_stride)
        distributed.all_gather_object(None)

    def score_shards(self, run: RunDirectory, world_size: int) -> Evaluation:
        """Compute the metrics from the shard files that `world_size` ranks wrote."""
        paths = self._get_shard_paths(run)
        arrays = shard_files.read_shards(paths, [shard_files.INDEX, shard_files.SECONDS])
        image_count = len(arrays[shard_files.INDEX])  # fewer than planned if some files are unusable
        start_time = time.monotonic() - float(arrays[shard_files.SECONDS].sum()) / world_size
        metrics, warnings = self._plan_metrics(image_count)
        for warning in warnings:
            log.warning("%s", warning)
        methods = self._scorer.describe_methods(metrics, image_count, [*warnings, *self._list_cautions()])
        copies, copy_pairs = self._read_copies(paths)
        report: EvaluationReport = {
            "format_version": FORMAT_VERSION,
            "results": {},
            "intervals": {},
            "baseline_ratios": {},
            "higher_is_better": {},
            **methods,
            **self._images.get_record(),
            "copies": copies,
        }
        nvidia_rows = {}
        for planned in metrics:
            array_name = planned.metric.array_name
            generated = shard_files.read_shards(paths, [array_name])[array_name]
            results = self._scorer.compute_results(planned, generated)
            report["results"] |= results
            report["intervals"] |= self._scorer.compute_intervals(planned, generated, results)
            if (ratio := self._scorer.compute_baseline_ratio(planned, generated)) is not None:
                report["baseline_ratios"][planned.name] = ratio
            report["higher_is_better"] |= dict.fromkeys(results, planned.metric.higher_is_better)
            row = _make_nvidia_row(planned.name, results, time.monotonic() - start_time, self._images.name, world_size)
            weights = methods["protocols"][planned.name]["weights"]
            nvidia_rows[planned.name] = row | {"weights": weights} if weights else row
        return Evaluation(report, self._read_previews(paths, metrics, copy_pairs), nvidia_rows)

    def _get_shard_paths(self, run: RunDirectory) -> list[Path]:
        return [run.scratch_directory / f"{index}.npz" for index in range(self._images.shard_count)]

    def _plan_metrics(self, image_count: int) -> tuple[list[PlannedMetric], list[str]]:
        conditions = replace(self._images.conditions, count=image_count)
        return plan_metrics(self._config.requests, conditions, self._extractors.nonstandard_names)

    def _start_run(self, run: RunDirectory) -> list[int]:
        """Write the run record, and return the indices of the missing shards."""
        self._scorer.extract_real_features(self._plan_metrics(self._images.conditions.count)[0])
        paths = self._get_shard_paths(run)
        if self._has_other_real_images or (run.stored_version == 1 and self._differs_from_version_1_sampling()):
            remove_stale_results(paths)
        run.update(versions=get_package_versions())
        return [index for index, path in enumerate(paths) if not path.is_file()]

    def _differs_from_version_1_sampling(self) -> bool:
        """Version 1 had another set search, and balanced the classes under NVIDIA's protocols too."""
        if not self._sampler:
            return False
        has_real_classes = bool(self._split and self._split.dataset.class_names)
        return self._sampler.config.uses_set or (self._config.has_protocol and has_real_classes)

    @cached_property
    def _copy_detector(self) -> CopyDetector | None:
        if not self._split:
            return None
        dataset = self._split.dataset
        return CopyDetector(RealFeatures.extract(dataset.train, None, self._device), dataset.holdout)

    def _list_cautions(self) -> list[str]:
        split = self._split
        if not split:
            return []
        cautions = [split.caution] if split.caution else []
        if not self._sampler and self._images.conditions.uses_real_images and not split.dataset.holdout:
            cautions.append(_SEARCH_CAUTION)
        return cautions

    def _read_copies(self, paths: list[Path]) -> tuple[CopyReport | None, list[tuple[Pixels, Pixels]]]:
        """Return the suspected copies, and the first few paired with the real crops that they match."""
        names = [shard_files.INDEX, shard_files.REAL_INDEX, shard_files.SIMILARITY, shard_files.COPY_IMAGES]
        arrays = shard_files.read_shards(paths, names)
        if shard_files.SIMILARITY not in arrays or not self._copy_detector:
            return None, []
        detector = self._copy_detector
        is_copy = arrays[shard_files.SIMILARITY] > detector.threshold
        indices, real_indices, similarities = (arrays[name][is_copy].tolist() for name in names[:3])
        suspects = [
            SuspectedCopy(
                image=self._images.get_image_name(index),
                photo=detector.names[real_index],
                similarity=round(similarity, 3),
            )
            for index, real_index, similarity in zip(indices, real_indices, similarities, strict=True)
        ]
        images = arrays[shard_files.COPY_IMAGES][: shard_files.MAX_COPY_IMAGES].permute(0, 2, 3, 1).numpy()
        pairs = [(image, detector.read_crop(index)) for image, index in zip(images, real_indices, strict=False)]
        return CopyReport(threshold=detector.threshold, count=len(suspects), suspects=suspects), pairs

    def _read_previews(
        self, paths: list[Path], metrics: list[PlannedMetric], copy_pairs: list[tuple[Pixels, Pixels]]
    ) -> PreviewImages:
        images = shard_files.read_shards(paths, [shard_files.PREVIEWS]).get(shard_files.PREVIEWS)
        if images is None:
            return PreviewImages([], [], copy_pairs)
        images = images[np.linspace(0, len(images) - 1, min(len(images), PREVIEW_COUNT)).round().astype(int)]
        generated = list(images.permute(0, 2, 3, 1).numpy())
        return PreviewImages(generated, self._scorer.find_nearest_real(metrics, images), copy_pairs)


def _make_nvidia_row(name: str, results: Results, seconds: float, snapshot: str, world_size: int) -> dict[str, Any]:
    return {
        "results": results,
        "metric": name,
        "total_time": seconds,
        "total_time_str": _format_nvidia_time(seconds),
        "num_gpus": world_size,
        "snapshot_pkl": snapshot,
        "timestamp": time.time(),
    }


def _format_nvidia_time(total_seconds: float) -> str:
    total_minutes, seconds = divmod(round(total_seconds), 60)
    hours, minutes = divmod(total_minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m {seconds:02}s"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
