"""The quality of each optimizer's dataset, against real images that the search did not see.

Scores are in DINOv2 features and, as a second evaluation space, in VGG16's conv4 features. No search uses either.
"""

import statistics
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import torch
from torch import Tensor

from stylegan3_icso import load_network
from stylegan3_icso.evaluation.real_split import create_evaluation_split
from stylegan3_icso.features.backbone import BackboneConfig, BackboneFeatureExtractor
from stylegan3_icso.features.cache import extract_features_cached
from stylegan3_icso.features.dinov2 import Dinov2FeatureExtractor
from stylegan3_icso.features.weights import VGG16_NAME
from stylegan3_icso.generation.rendering import render_images
from stylegan3_icso.generation.sampler_factory import SamplerFactory, open_real_images
from stylegan3_icso.generation.search_stages import evolve_populations, search_shard
from stylegan3_icso.generation.shards import plan_shards
from stylegan3_icso.latent_search.config import SearchRequest
from stylegan3_icso.metrics.distances import compute_frechet_distance
from stylegan3_icso.metrics.neighbors import compute_manifold_scores, compute_squared_radii
from tools.tables import format_mean_and_std, print_table

NEIGHBOR_COUNT = 5
VGG16_CONV4_STAGE = 3


@dataclass(frozen=True)
class Features:
    dinov2: Tensor
    vgg16: Tensor


class Scorer:
    """Extracts both kinds of features, and compares them with those of the uint8 `real_pixels` [N, C, H, W]."""

    def __init__(self, network, real_pixels):
        self._dinov2 = Dinov2FeatureExtractor(network.resolution, network.device, "fp32")
        vgg16_config = BackboneConfig(VGG16_NAME, network.resolution, (VGG16_CONV4_STAGE,))
        self._vgg16 = BackboneFeatureExtractor(vgg16_config, network.device, "fp32")
        self._real = Features(
            extract_features_cached(self._dinov2, real_pixels), extract_features_cached(self._vgg16, real_pixels)
        )

    def extract_features(self, images):
        return Features(self._dinov2(images).cpu(), self._vgg16(images).cpu())

    def compute_scores(self, shard_features):
        dinov2 = torch.cat([features.dinov2 for features in shard_features])
        vgg16 = torch.cat([features.vgg16 for features in shard_features])
        manifold_scores = compute_manifold_scores(self._real.dinov2, dinov2, NEIGHBOR_COUNT)
        return {
            "DINOv2 Frechet": compute_frechet_distance(self._real.dinov2, dinov2),
            "VGG16 Frechet": compute_frechet_distance(self._real.vgg16, vgg16),
            **{name.capitalize(): manifold_scores[name] for name in ("precision", "recall", "coverage")},
            "Neighbor distance p5": float(compute_squared_radii(dinov2, 1).sqrt().quantile(0.05)),
        }


def generate_shards(sampler, image_count, seed, shard_count):
    """Yield the uint8 images of the first `shard_count` shards, or of all, as `generate` searches for them."""
    shards = plan_shards(sampler.network, image_count, seed)
    populations = evolve_populations(sampler, shards, seed)
    for shard in shards[:shard_count]:
        yield torch.cat(list(render_images(sampler.network, search_shard(sampler, shard, seed, populations).w)))


def print_scores(runs):
    """`runs` maps (optimizer, budget, scored image count) to the scores of each seed."""
    names = list(next(iter(runs.values()))[0])
    rows = []
    for (optimizer, budget, image_count), scores in sorted(runs.items(), key=lambda item: item[0][2]):
        columns = [format_mean_and_std([seed_scores[name] for seed_scores in scores]) for name in names]
        gain = ""
        if gaussian_scores := runs.get(("gaussian", 1, image_count)):
            ratio = get_mean_distance(scores) / get_mean_distance(gaussian_scores)
            gain = f"{1 - ratio:.1%}"
        rows.append([f"`{optimizer}`", budget, image_count, len(scores), gain, *columns])
    print_table(["Optimizer", "Calls", "Scored images", "Seeds", "Below Gaussian", *names], rows)


def get_mean_distance(scores):
    return statistics.fmean(seed_scores["DINOv2 Frechet"] for seed_scores in scores)


@click.command(help=__doc__)
@click.option("--network", "network_path", required=True)
@click.option("--real", type=Path, required=True, help="Its holdout split, or else half of it, is used for scoring.")
@click.option("--n", "image_count", default=5000, show_default=True)
@click.option("--optimizers", default="gaussian,best-of-n,icso", show_default=True)
@click.option("--budget", type=int, help="[default: that of generate]")
@click.option("--seeds", default="10,11,12", show_default=True)
@click.option("--shards", "shard_count", type=int, help="Generate and score only this many shards. [default: all]")
@click.option("--whole-seeds", default="", help="With --shards: the seeds whose whole dataset is also scored.")
@click.option("--mirror", is_flag=True, help="Also score against the mirror images of a small holdout.")
@click.option("--backbone", type=(str, int, str), help="Search in another: timm name, input pixels, stages (1,2,3).")
@click.option("--class-token", "use_class_token", is_flag=True, help="With a ViT as --backbone: use its class tokens.")
@click.option("--device", default="auto", show_default=True)
def main(
    network_path,
    real,
    image_count,
    optimizers,
    budget,
    seeds,
    shard_count,
    whole_seeds,
    mirror,
    backbone,
    use_class_token,
    device,
):
    network = load_network(network_path, device)
    split = create_evaluation_split(open_real_images(real, network), None, needs_search_images=True)
    evaluation_pixels = split.evaluation.read().pixels
    if mirror:
        evaluation_pixels = np.concatenate([evaluation_pixels, evaluation_pixels[..., ::-1]])
    search_images = torch.from_numpy(split.search.read().pixels)
    print(f"{len(search_images)} real images for the search, {len(evaluation_pixels)} for scoring", flush=True)
    scorer = Scorer(network, evaluation_pixels)
    factory = SamplerFactory(network, search_images)
    if backbone:
        name, input_resolution, stages = backbone
        config = BackboneConfig(name, input_resolution, tuple(map(int, stages.split(","))), use_class_token)
        factory.extractor = BackboneFeatureExtractor(config, network.device, network.with_search_precision().precision)

    runs = defaultdict(list)
    for seed in seeds.split(","):
        for optimizer in optimizers.split(","):
            start_time = time.process_time()
            sampler = factory.create_sampler(SearchRequest(budget=budget).resolve(optimizer, True, image_count))
            generated_count = None if seed in whole_seeds.split(",") else shard_count
            shards = generate_shards(sampler, image_count, int(seed), generated_count)
            shard_features = [scorer.extract_features(images) for images in shards]
            for count in sorted({len(shard_features[:shard_count]), len(shard_features)}):
                scored_count = sum(len(features.dinov2) for features in shard_features[:count])
                scores = scorer.compute_scores(shard_features[:count])
                runs[optimizer, sampler.config.budget, scored_count].append(scores)
                summary = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
                cpu_seconds = time.process_time() - start_time
                print(
                    f"{optimizer}, seed {seed}, {scored_count} images, {cpu_seconds:.0f} CPU s: {summary}", flush=True
                )
    print_scores(runs)


if __name__ == "__main__":
    main()
