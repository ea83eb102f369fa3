"""Distance to held-out images against training time, for each recipe.

Each DATA is a prepared directory. Scores are Frechet distances to its holdout crops and their mirror images, in DINOv2
and VGG16 features, which no recipe trains against. A run that exists in --out is scored and not repeated.
"""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import click
import torch

from stylegan3_icso import load_network
from stylegan3_icso.data.dataset_splits import open_dataset
from stylegan3_icso.generation.rendering import render_images
from stylegan3_icso.reports.plots import create_plot
from stylegan3_icso.utils.seeding import create_rng
from tools.benchmarks.processes import ROOT
from tools.benchmarks.search_quality import Scorer
from tools.tables import format_mean_and_std, print_table

RELEASE_ARM = "release"
ARM_FLAGS = {
    "fast": [],
    "adversarial": ["--recipe", "adversarial"],
    "nvidia": ["--recipe", "nvidia"],
    RELEASE_ARM: ["--preset", "small"],
}
METRIC_NAMES = ("DINOv2 Frechet", "VGG16 Frechet")
SAMPLE_COUNT = 500
SNAPSHOT_KIMG = 1
POLL_SECONDS = 2


def read_log(run):
    path = run / "log.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.is_file() else []


def train_network(run, data, arm, seed, minutes, release_directory):
    arguments = ["--data", data, "--out", run, "--seed", seed, "--snapshot-kimg", SNAPSHOT_KIMG, *ARM_FLAGS[arm]]
    command = [sys.executable, "-m", "stylegan3_icso", "finetune", *map(str, arguments)]
    if arm != RELEASE_ARM:
        subprocess.run([*command, "--minutes", str(minutes)], cwd=ROOT, check=True)
        return
    # Release 0.1.0 has no time limit, so it is stopped after its first snapshot past the limit.
    environment = os.environ | {"PYTHONPATH": str(release_directory)}
    with subprocess.Popen(command, cwd=release_directory, env=environment) as process:
        while not any(record["seconds"] >= 60 * minutes for record in read_log(run)):
            if process.poll() is not None:
                raise click.ClickException(f"{run}: finetune exited with status {process.returncode}")
            time.sleep(POLL_SECONDS)
        time.sleep(POLL_SECONDS)
        process.terminate()


def score_network(path, data):
    network = load_network(path)
    holdout = torch.from_numpy(open_dataset(data, network.resolution).holdout.read().pixels)
    scorer = Scorer(network, torch.cat([holdout, holdout.flip(3)]).numpy())
    w = network.map(torch.randn(SAMPLE_COUNT, network.z_dim, generator=create_rng("time to quality")))
    scores = scorer.compute_scores([scorer.extract_features(images) for images in render_images(network, w)])
    return {name: scores[name] for name in METRIC_NAMES}


def score_run(run, data, marks):
    """Return the scores of the snapshot nearest to each of `marks`, in minutes. They are cached in the run."""
    records = {
        run / "snapshots" / f"{round(record['kimg'] * 1000):09d}.safetensors": record for record in read_log(run)
    }
    paths = [path for path in records if path.is_file()]
    results = {}
    for mark in marks:
        path = min(paths, key=lambda path: abs(records[path]["seconds"] - 60 * mark))
        cache_path = run / f"scores-{path.stem}.json"
        if not cache_path.is_file():
            cache_path.write_text(json.dumps(score_network(path, data)))
        results[mark] = {"Minutes": records[path]["seconds"] / 60, "kimg": records[path]["kimg"]}
        results[mark] |= json.loads(cache_path.read_text())
    return results


def write_chart(path, results):
    """`results` maps (data name, arm, mark) to the scores of each seed."""
    panels = [(name, metric) for name in dict.fromkeys(key[0] for key in results) for metric in METRIC_NAMES]
    with create_plot(len(METRIC_NAMES), len(panels) // len(METRIC_NAMES)) as (plot, all_axes):
        for axes, (name, metric) in zip(all_axes, panels, strict=True):
            for arm in dict.fromkeys(key[1] for key in results):
                points = [scores for key, seeds in results.items() if key[:2] == (name, arm) for scores in seeds]
                axes.scatter([point["Minutes"] for point in points], [point[metric] for point in points], label=arm)
            axes.set(title=f"{name}: {metric}", xlabel="minutes")
        all_axes[0].legend()
    path.write_bytes(plot.png)


@click.command(help=__doc__)
@click.argument("data", nargs=-1, required=True, type=Path)
@click.option("--arms", default="fast,nvidia,release", show_default=True, help=f"Of {', '.join(ARM_FLAGS)}.")
@click.option("--seeds", default="0,1,2", show_default=True)
@click.option("--minutes", default="10,30", show_default=True, help="The times to score; the last ends each run.")
@click.option("--release", "release_directory", type=Path, help="A checkout of release 0.1.0, for its arm.")
@click.option("--out", type=Path, default="out/time-to-quality", show_default=True)
def main(data, arms, seeds, minutes, release_directory, out):
    if RELEASE_ARM in arms.split(",") and not release_directory:
        raise click.UsageError("the release arm requires --release")
    marks = [float(mark) for mark in minutes.split(",")]
    results = defaultdict(list)
    for directory in map(Path.resolve, data):
        for arm in arms.split(","):
            for seed in seeds.split(","):
                run = out.resolve() / f"{directory.name}-{arm}-{seed}"
                if not any(record["seconds"] >= 60 * marks[-1] for record in read_log(run)):
                    train_network(run, directory, arm, seed, marks[-1], release_directory)
                for mark, scores in score_run(run, directory, marks).items():
                    results[directory.name, arm, mark].append(scores)
    columns = ["Minutes", "kimg", *METRIC_NAMES]
    rows = [
        [name, arm, len(scores), *(format_mean_and_std([seed[column] for seed in scores]) for column in columns)]
        for (name, arm, _), scores in results.items()
    ]
    print_table(["Images", "Recipe", "Seeds", *columns], rows)
    write_chart(out / "chart.png", results)


if __name__ == "__main__":
    main()
