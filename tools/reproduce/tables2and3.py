"""The ICSO paper's Tables 2 and 3 at sampling time: optimizers and fitnesses at equal generator calls."""

from pathlib import Path

import click

import stylegan3_icso as icso
from stylegan3_icso.latent_search.fitness import FITNESSES
from stylegan3_icso.options.search import EVOLUTIONARY
from tools.tables import format_mean_and_std, print_table

SCORES = ("fd_dinov2", "density", "coverage")
OBJECTIVES = ("paper", "set")


def compare_optimizers(**options):
    """Run `compare`, and return the table cells of each optimizer."""
    return {
        optimizer: [format_mean_and_std(report["results"][score]["values"]) for score in SCORES]
        for optimizer, report in icso.compare(**options)["optimizers"].items()
    }


@click.command(help=__doc__)
@click.option("--network", default="demo-0.1", show_default=True)
@click.option("--real", type=Path, required=True, help="The network's prepared directory.")
@click.option("--samples", default=48, show_default=True)
@click.option("--budget", default=12, show_default=True, help="Generator calls per image. The paper uses 166.")
@click.option("--seeds", default=3, show_default=True)
@click.option("--out", type=Path, default="out/tables2and3", show_default=True)
def main(out, **options):
    optimizers = (*EVOLUTIONARY, "best-of-n")
    paper_cells, set_cells = (
        compare_optimizers(out=out / objective, objective=objective, optimizers=optimizers, **options)
        for objective in OBJECTIVES
    )
    score_headings = [f"{objective}: {score}" for objective in OBJECTIVES for score in SCORES]
    print_table(["Optimizer", *score_headings], [[name, *paper_cells[name], *set_cells[name]] for name in paper_cells])

    rows = [["icso", *paper_cells["icso"]]]
    for fitness in FITNESSES:
        if fitness != "icso":
            cells = compare_optimizers(
                out=out / fitness, objective="paper", fitness=fitness, optimizers="icso", **options
            )
            rows.append([fitness, *cells["icso"]])
    print_table(["Fitness", *SCORES], rows)


if __name__ == "__main__":
    main()
