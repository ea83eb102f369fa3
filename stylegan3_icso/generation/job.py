"""Resolve the inputs of a dataset once, and check them against its existing directory."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stylegan3_icso.data.dataset_splits import DatasetSplits
from stylegan3_icso.data.prepared_directory import is_training_run
from stylegan3_icso.data.split import SplitConfig
from stylegan3_icso.generation.config import DatasetConfig
from stylegan3_icso.generation.copy_detection import CopyDetector
from stylegan3_icso.generation.filters import ImageFilter
from stylegan3_icso.generation.real_features import RealFeatures
from stylegan3_icso.generation.sampler_factory import SamplerFactory, open_real_images
from stylegan3_icso.generation.segments import Segment, plan_segment_shards
from stylegan3_icso.generation.shards import Shard
from stylegan3_icso.latent_search.config import SearchConfig
from stylegan3_icso.latent_search.sampling import Sampler
from stylegan3_icso.migrations.dataset import get_first_format_version, get_stored_segments, is_same_version_1_real_path
from stylegan3_icso.networks.network import Network
from stylegan3_icso.runs.run_directory import RunDirectory
from stylegan3_icso.utils.errors import UserError

if TYPE_CHECKING:
    from stylegan3_icso.detection.labeling import LabelingJob

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SegmentJob:
    segment: Segment
    sampler: Sampler
    shards: list[Shard]


@dataclass(frozen=True)
class DatasetJob:
    """Everything that determines the images of a dataset."""

    network: Network
    config: DatasetConfig
    segment_jobs: list[SegmentJob]
    image_filter: ImageFilter
    first_format_version: int
    is_missing_target: bool  # whether the set objective has no real images to match

    @property
    def shards(self) -> list[Shard]:
        return [shard for segment_job in self.segment_jobs for shard in segment_job.shards]

    @property
    def search(self) -> SearchConfig:
        """The search of the last segment. Earlier segments differ at most in their budget."""
        return self.segment_jobs[-1].sampler.config


def resolve_job(network: Network, config: DatasetConfig, run: RunDirectory) -> DatasetJob:
    """Load the inputs of `config` and add them to the resume key of `run`. Nothing is written."""
    run.check_inputs(network_sha256=network.metadata.sha256)
    first_format_version = get_first_format_version(run.record, run.stored_version)
    if config.labeling and first_format_version == 1:  # its label files list no real tiles and use the labeler's ids
        config = dataclasses.replace(config, labeling=dataclasses.replace(config.labeling, include_real=False))
    real = _open_real_images(network, config)
    stored_extractor_hash = run.get_stored_input("search_extractor_hash")
    factory = SamplerFactory(network, real.train if real else None, config.backbone_weights, stored_extractor_hash)
    search = _resolve_search(config, run, factory.has_target)
    segments = _resolve_segments(config, run, factory.has_target)
    extractor = factory.extractor if search.uses_set else None

    labeling: LabelingJob | None = None
    if config.labeling:
        from stylegan3_icso.detection.labeling import create_labeling_job  # imports torchvision

        labeling = create_labeling_job(config.labeling, network, config.image_count, config.real)
    shards_by_segment = plan_segment_shards(network, config, segments, labeling)

    real_features = factory.real_features if extractor else None
    if real and not real_features:  # the copy detector needs no backbone
        real_features = RealFeatures.extract(real.train, None, network.device)
    if real and real_features:
        _migrate_real_digest(config, run, real, real_features.digest)
    run.check_inputs(
        real_images_digest=real_features.digest if real_features else None,
        search_extractor_hash=extractor.weights_hash if extractor else None,
        search_config=run.get_stored_input("search_config") or dataclasses.asdict(search),
        labeler=labeling.resume_key if labeling else None,
    )

    score_candidates = labeling.labeler.create_candidate_scorer(extractor) if labeling and extractor else None
    segment_jobs = []
    for segment, shards in zip(segments, shards_by_segment, strict=True):
        sampler = factory.create_sampler(dataclasses.replace(search, budget=segment.budget), score_candidates)
        segment_jobs.append(SegmentJob(segment, sampler, shards))
    copy_detector = CopyDetector(real_features, real.holdout) if real and real_features else None
    image_filter = ImageFilter(network, copy_detector, config.replace_copies and not config.seeds, labeling)
    is_missing_target = search.uses_set and not factory.has_target
    return DatasetJob(network, config, segment_jobs, image_filter, first_format_version, is_missing_target)


def _open_real_images(network: Network, config: DatasetConfig) -> DatasetSplits | None:
    if config.real is None:
        return None
    # The holdout of a raw dataset is exported as the validation split, so the search must not see it.
    exports_real = config.labeling is not None and config.labeling.include_real
    return open_real_images(config.real, network, SplitConfig() if exports_real or config.hold_out_real else None)


def _resolve_search(config: DatasetConfig, run: RunDirectory, has_target: bool) -> SearchConfig:
    """An existing dataset keeps its stored search, whatever the defaults are now."""
    if stored_search := run.get_stored_input("search_config"):
        return SearchConfig(**stored_search)
    return config.search.resolve(config.optimizer, has_target, config.image_count)


def _resolve_segments(config: DatasetConfig, run: RunDirectory, has_target: bool) -> list[Segment]:
    """Return the stored segments, and one more if `config.image_count` exceeds their total."""

    def resolve_budget(image_count: int) -> int:
        return config.search.resolve(config.optimizer, has_target, image_count).budget

    segments = [Segment(**values) for values in get_stored_segments(run.record, run.stored_version, resolve_budget)]
    stored_count = sum(segment.image_count for segment in segments)
    added_count = config.image_count - stored_count
    if added_count < 0:
        raise UserError(
            f"{run.path}: was made with --n {stored_count}, not {config.image_count}; "
            f"pass --n {stored_count} or more, or choose another --out"
        )
    if added_count:
        segments.append(Segment(added_count, resolve_budget(added_count)))
    return segments


def _migrate_real_digest(config: DatasetConfig, run: RunDirectory, real: DatasetSplits, digest: str) -> None:
    if real.prepared and config.real and not is_training_run(config.real):
        return  # the crops of a prepared directory have the same digest in every version
    is_changed = run.get_stored_input("real_images_digest") != digest
    if is_changed and is_same_version_1_real_path(run.record, run.stored_version, config.real):
        log.warning(
            "%s: was started by an earlier release, which read other crops from %s. New images use the current crops.",
            run.path,
            config.real,
        )
        run.replace_stored_input("real_images_digest", digest)
