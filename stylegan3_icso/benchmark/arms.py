"""The arms of the benchmark. Each is a way to sample a detector's training batches."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from stylegan3_icso.benchmark.copy_paste import CopyPaste
from stylegan3_icso.detection.batch import DetectionBatch
from stylegan3_icso.detection.trainer import BatchSampler
from stylegan3_icso.utils.seeding import create_rng, derive_seed

REAL_ARM = "real"
COPY_PASTE_ARM = "real + copy-paste"
REAL_ONLY_ARMS = (REAL_ARM, COPY_PASTE_ARM)
# The synthetic fraction of a batch, and the fraction of the steps that it applies to.
MIX_FRACTIONS = {"quarter": (0.25, 1.0), "half": (0.5, 1.0), "three-quarters": (0.75, 1.0), "pretrain": (1.0, 0.4)}

Arm = Callable[[int], BatchSampler]  # from the seed


def build_arms(
    real: DetectionBatch, synthetic: Mapping[str, DetectionBatch], mix_names: Sequence[str]
) -> dict[str, Arm]:
    """Return the real-only arms, then one arm for each mix and each dataset in `synthetic`, by name."""
    arms: dict[str, Arm] = {
        REAL_ARM: partial(_create_real_sampler, real),
        COPY_PASTE_ARM: partial(_create_copy_paste_sampler, real),
    }
    for mix_name in mix_names:
        for dataset_name, images in synthetic.items():
            arms[f"real + {dataset_name} ({mix_name})"] = partial(_create_mixed_sampler, real, images, mix_name)
    return arms


def _create_real_sampler(real: DetectionBatch, seed: int) -> BatchSampler:
    rng = create_rng(seed, "detector batches")
    return lambda batch_size, _: real.sample(batch_size, rng)


def _create_copy_paste_sampler(real: DetectionBatch, seed: int) -> BatchSampler:
    rng = create_rng(seed, "detector batches")
    weights = real.compute_oversampling_weights()
    copy_paste = CopyPaste(real, derive_seed(seed, "copy-paste"))
    return lambda batch_size, _: copy_paste.augment_batch(real.sample(batch_size, rng, weights))


def _create_mixed_sampler(real: DetectionBatch, synthetic: DetectionBatch, mix_name: str, seed: int) -> BatchSampler:
    """Synthetic images replace part of each batch of the real arm, so the two arms of a seed are paired."""
    sample_real = _create_real_sampler(real, seed)
    rng = create_rng(seed, "synthetic batches")
    batch_fraction, step_fraction = MIX_FRACTIONS[mix_name]

    def sample_batch(batch_size: int, progress: float) -> DetectionBatch:
        synthetic_count = round(batch_size * batch_fraction) if progress < step_fraction else 0
        real_part = sample_real(batch_size, progress).select(range(batch_size - synthetic_count))
        return DetectionBatch.concatenate([real_part, synthetic.sample(synthetic_count, rng)])

    return sample_batch
