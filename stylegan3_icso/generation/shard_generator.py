"""Generate one shard: search, render, filter, resample the rejected images, and write."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from stylegan3_icso.data.decode import Pixels
from stylegan3_icso.detection.manifest import ManifestRecord
from stylegan3_icso.detection.quotas import ANY_CLASS
from stylegan3_icso.generation.dataset_store import Counters, DatasetStore
from stylegan3_icso.generation.filters import ImageFilter, RejectionReason
from stylegan3_icso.generation.image_writer import ImageWriter
from stylegan3_icso.generation.rendering import download_images, render_images
from stylegan3_icso.generation.search_stages import Populations, search_shard
from stylegan3_icso.generation.shards import Shard
from stylegan3_icso.latent_search.evaluator import ProgressCallback
from stylegan3_icso.latent_search.sampling import Latents, Sampler
from stylegan3_icso.utils.errors import UserError
from stylegan3_icso.utils.seeding import create_rng

MIN_ACCEPTANCE_RATE = 0.02
MIN_SAMPLES_BEFORE_ABORT = 300
MIN_RESAMPLE_COUNT = 16  # candidates in each attempt after the first
RESAMPLE_BUDGET = 3  # generator calls per image in the first attempt
FULL_BUDGET_ATTEMPTS = 2  # for images with a target class, which may be rare


@dataclass(frozen=True)
class ShardContext:
    """What the shards of one segment share."""

    sampler: Sampler
    populations: Populations | None  # None if every shard already has latents
    image_filter: ImageFilter
    store: DatasetStore
    writer: ImageWriter
    seed: int
    progress_callback: ProgressCallback


class ShardGenerator:
    """A rejected image is never written. An offset is an image's position in `shard`."""

    def __init__(self, context: ShardContext, shard: Shard) -> None:
        self._context = context
        self._shard = shard
        self._network = context.sampler.network
        self._conditions = [(class_index, target) for class_index, target in shard.conditions.tolist()]
        self._records: dict[int, ManifestRecord] = {}  # of the accepted images, by offset
        self._generator_calls = 0
        self._outcomes: defaultdict[int, Counter[RejectionReason | None]] = defaultdict(Counter)  # by target class

    def generate(self) -> None:
        """Queue the shard's images on the writer, followed by the record that marks the shard as finished."""
        context = self._context
        latents, search_counters = self._get_searched_latents()
        start_time = time.monotonic()
        offsets = list(range(len(self._shard)))
        self._accept_candidates(latents, latents, offsets, attempt=0)
        attempt = 0
        while open_offsets := [offset for offset in offsets if offset not in self._records]:
            self._check_acceptance_rates(open_offsets)
            attempt += 1
            repeat_count = math.ceil(MIN_RESAMPLE_COUNT / len(open_offsets)) if attempt > 1 else 1
            candidate_offsets = open_offsets * repeat_count
            self._accept_candidates(latents, self._resample(candidate_offsets, attempt), candidate_offsets, attempt)

        counters = search_counters + Counters(
            self._generator_calls,
            time.monotonic() - start_time,
            self._count_rejections(RejectionReason.COPY),
            self._count_rejections(RejectionReason.LABEL_FAILURE),
        )
        records = [self._records[offset] for offset in offsets]
        context.writer.call_after_writes(partial(context.store.finish_shard, self._shard, latents, records, counters))

    def _count_calls(self, call_count: int) -> None:
        self._generator_calls += call_count
        self._context.progress_callback(call_count)

    def _count_rejections(self, reason: RejectionReason) -> int:
        return sum(outcomes[reason] for outcomes in self._outcomes.values())

    def _get_searched_latents(self) -> tuple[Latents, Counters]:
        """Return the latents on the CPU, and the cost of their search, which is saved with them."""
        context = self._context
        if context.store.has_latents(self._shard):
            latents, counters = context.store.load_searched_latents(self._shard)
            context.progress_callback(counters.generator_calls)
            return latents, counters
        assert context.populations
        start_time = time.monotonic()
        latents = _copy_to_cpu(
            search_shard(context.sampler, self._shard, context.seed, context.populations, self._count_calls)
        )
        counters = Counters(self._generator_calls, time.monotonic() - start_time)
        context.store.save_searched_latents(self._shard, latents, counters)
        self._generator_calls = 0
        return latents, counters

    def _accept_candidates(self, latents: Latents, candidates: Latents, offsets: list[int], attempt: int) -> None:
        """Write the candidates that pass the filter, and store them in `latents`.

        Candidate `i` was sampled for the condition of `offsets[i]`. When resampling, it fills the lowest open offset
        with that condition.
        """
        context = self._context
        open_offsets = defaultdict(list)
        for offset in sorted(set(offsets), reverse=True):
            open_offsets[self._conditions[offset]].append(offset)
        for chunk in self._inspect_candidates(candidates.w, attempt):
            accepted_images = []
            for row, pixels, fields in chunk:
                condition = self._conditions[offsets[row]]
                class_index, target_class = condition
                reason = context.image_filter.get_rejection_reason(fields, class_index, target_class)
                self._outcomes[target_class][reason] += 1
                if reason or not open_offsets[condition]:
                    continue
                offset = offsets[row]
                if attempt:
                    offset = open_offsets[condition].pop()
                    _replace_row(latents, offset, candidates, row)
                self._records[offset] = self._create_record(offset, attempt) | fields
                accepted_images.append((self._records[offset]["file"], pixels))
            context.writer.write_images(accepted_images)

    def _inspect_candidates(self, w: Tensor, attempt: int) -> Iterator[list[tuple[int, Pixels, ManifestRecord]]]:
        """Yield chunks of candidates: each one's row in `w`, its pixels [H, W, C] and its manifest fields."""
        rng = create_rng(self._context.seed, "moves", self._shard.index, attempt)
        start = 0
        for images in render_images(self._network, w):
            stop = start + len(images)
            self._count_calls(len(images))
            fields = self._context.image_filter.inspect_images(w[start:stop], images, rng, self._count_calls)
            yield list(zip(range(start, stop), download_images(images).numpy(), fields, strict=True))
            start = stop

    def _create_record(self, offset: int, attempt: int) -> ManifestRecord:
        shard = self._shard
        config = self._context.sampler.config
        image_index = int(shard.image_indices[offset])
        class_index = None if shard.class_indices is None else int(shard.class_indices[offset])
        class_names = self._network.metadata.class_names
        return {
            "index": image_index,
            "file": self._context.store.get_image_name(image_index),
            "optimizer": config.optimizer,
            "seed": int(shard.seeds[offset]) if config.budget == 1 and attempt == 0 else None,
            "class": class_index,
            "class_name": class_names[class_index] if class_names and class_index is not None else None,
        }

    def _check_acceptance_rates(self, open_offsets: list[int]) -> None:
        """Raise `UserError` if too few candidates pass for the target class of one of `open_offsets`."""
        for target_class in sorted({self._conditions[offset][1] for offset in open_offsets}):
            outcomes = self._outcomes[target_class]
            sample_count = outcomes.total()
            acceptance_rate = outcomes[None] / sample_count
            if sample_count >= MIN_SAMPLES_BEFORE_ABORT and acceptance_rate < MIN_ACCEPTANCE_RATE:
                raise UserError(
                    f"{self._network.metadata.source}: acceptance rate {acceptance_rate:.1%} ({outcomes[None]} of "
                    f"{sample_count}) is below the minimum of {MIN_ACCEPTANCE_RATE:.0%}; "
                    + self._describe_rejections(target_class)
                )

    def _describe_rejections(self, target_class: int) -> str:
        copy_count = self._outcomes[target_class][RejectionReason.COPY]
        failure_count = self._outcomes[target_class][RejectionReason.LABEL_FAILURE]
        labeling = self._context.image_filter.labeling
        if copy_count > failure_count or not labeling:
            return f"{copy_count} images copied a --real image. Use an earlier snapshot, or --no-replace-copies."
        if target_class == ANY_CLASS:
            return f"{failure_count} images failed the label checks. Increase finetune --kimg or train-labeler --steps."
        return (
            f"{failure_count} images had no reliable detection of {labeling.labeler.names[target_class]}. "
            "Increase --budget or finetune --kimg, or do not ask for that class."
        )

    def _resample(self, offsets: list[int], attempt: int) -> Latents:
        """Return a candidate for each of `offsets`: from a short search at first, and later without any search."""
        context = self._context
        shard = self._shard
        full_budget = context.sampler.config.budget
        budget = min(full_budget, RESAMPLE_BUDGET) if attempt == 1 else 1
        if shard.target_classes is not None and attempt <= FULL_BUDGET_ATTEMPTS:
            budget = full_budget
        # The populations were optimized toward the real images, so their offspring are the likelier to copy again.
        copy_count = self._count_rejections(RejectionReason.COPY)
        avoid_populations = attempt > 1 and copy_count > self._count_rejections(RejectionReason.LABEL_FAILURE)
        populations = context.populations.tensors if context.populations and not avoid_populations else None
        rng = create_rng(context.seed, "redraw", shard.index, attempt)
        z = torch.randn(len(offsets), self._network.z_dim, generator=rng)
        candidates = context.sampler.sample(
            z, shard.conditions[offsets], rng, populations, progress_callback=self._count_calls, budget=budget
        )
        return _copy_to_cpu(candidates)


def _copy_to_cpu(latents: Latents) -> Latents:
    return Latents._make(None if tensor is None else tensor.cpu() for tensor in latents)


def _replace_row(destination: Latents, destination_row: int, source: Latents, source_row: int) -> None:
    for destination_tensor, source_tensor in zip(destination, source, strict=True):
        if destination_tensor is not None and source_tensor is not None:
            destination_tensor[destination_row] = source_tensor[source_row]
