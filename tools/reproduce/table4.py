"""The ICSO paper's Table 4: fine-tuning with each latent optimizer, at equal steps and at equal time.

The last row omits the feature discriminator.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import click

import stylegan3_icso as icso
from tools.tables import format_mean_and_std, print_table

METHODS = {
    "none": {},
    "ifgsm": {"latent_optimizer": "ifgsm"},
    "icso": {"latent_optimizer": "icso"},
    "none, --no-vision-aided": {"vision_aided": False},
}
METRICS = ("fd_dinov2", "kd_dinov2")


@dataclass(frozen=True)
class Experiment:
    data: Path
    init_from: str
    latent_budget: int
    sample_count: int
    output_directory: Path

    def train_and_evaluate(self, method, seed, kimg, stage):
        """Train or extend a run to `kimg`. Return its metrics, and the seconds between its first two log rows."""
        run_directory = self.output_directory / f"{method} {seed}"
        options = dict(METHODS[method])
        if method == "icso":
            options["latent_budget"] = self.latent_budget
        report_path = run_directory / stage / "metrics.json"
        if not report_path.exists():
            icso.finetune(self.data, run_directory, init_from=self.init_from, kimg=kimg, seed=seed, **options)
            network = run_directory / "last.safetensors"
            icso.evaluate(network, real=self.data, metrics=METRICS, samples=self.sample_count, out=report_path.parent)
        first_row, second_row = map(json.loads, (run_directory / "log.jsonl").read_text().splitlines()[:2])
        seconds = second_row["seconds"] - first_row["seconds"]
        return json.loads(report_path.read_text())["results"] | {"seconds": seconds}


def format_metrics(runs):
    return [format_mean_and_std([run[metric] for run in runs]) for metric in METRICS]


@click.command(help=__doc__)
@click.option("--data", type=Path, required=True, help="A prepared directory.")
@click.option("--init-from", default="demo-0.1", show_default=True)
@click.option("--kimg", default=0.48, show_default=True)
@click.option("--latent-budget", default=8, show_default=True, help="For ICSO; the paper uses 166.")
@click.option("--samples", default=200, show_default=True)
@click.option("--seeds", default=2, show_default=True)
@click.option("--out", type=Path, default="out/table4", show_default=True)
def main(data, init_from, kimg, latent_budget, samples, seeds, out):
    experiment = Experiment(data, init_from, latent_budget, samples, out)
    equal_step_runs = {
        method: [experiment.train_and_evaluate(method, seed, kimg, "equal steps") for seed in range(seeds)]
        for method in METHODS
    }
    seconds = {method: min(run["seconds"] for run in runs) for method, runs in equal_step_runs.items()}
    rows = []
    for method, runs in equal_step_runs.items():
        extended_kimg = kimg * max(seconds.values()) / seconds[method]
        extended = [experiment.train_and_evaluate(method, seed, extended_kimg, "equal time") for seed in range(seeds)]
        rows.append([method, seconds[method], *format_metrics(runs), extended_kimg, *format_metrics(extended)])
    equal_step_headings = [f"Equal steps: {metric}" for metric in METRICS]
    equal_time_headings = [f"Equal time: {metric}" for metric in METRICS]
    print_table(["--latent-optimizer", "Seconds", *equal_step_headings, "kimg", *equal_time_headings], rows)


if __name__ == "__main__":
    main()
