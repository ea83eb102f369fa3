"""The reports of `finetune` and `coegan`."""

from collections.abc import Mapping, Sequence
from typing import Any

from stylegan3_icso.data.decode import Pixels
from stylegan3_icso.reports.page import (
    Figure,
    Section,
    Summary,
    format_duration,
    format_number,
    make_properties_section,
    render_page,
)
from stylegan3_icso.reports.plots import create_plot

LogRecord = Mapping[str, Any]  # a line of log.jsonl

_SCORE_CURVES = {"Kernel distance (lower is better)": ["score"]}
_DIAGNOSTIC_CURVES = {
    "Frechet distance": ["fd_dinov2"],
    "Losses": ["generator_loss", "discriminator_loss", "token_loss"],
    "Logits": ["real_logit", "fake_logit"],
    "Augmentation": ["augment_probability", "real_sign"],
    "Variance ratio": ["spread"],
    "Overfitting": ["overfitting"],
}
_DEFINITIONS = {
    "kimg": "Thousands of training images processed.",
    "Kernel and Frechet distance": "Between generated images and validation images that are not trained on, "
    "in DINOv2-small features. The kernel distance selects the best snapshot.",
    "Augmentation": "The probability of each transform rises while real_sign, the mean sign of the real images' "
    "logits, is above the recipe's augment_target.",
    "Variance ratio": "Feature variance of generated images over that of real images; near 0 is mode collapse.",
    "Overfitting": "The probability that a training image has a higher logit than a validation image; 0.5 is none.",
}


def render_training_page(
    records: Sequence[LogRecord], best_record: LogRecord, grids: Mapping[str, bytes], recipe: Mapping[str, Any]
) -> bytes:
    """Return the HTML report of a training run. `grids` maps captions to PNG files."""
    summary = Summary(
        _describe_progress(records, best_record),
        _plot_curves(records, _SCORE_CURVES, column_count=1, size=(6.0, 2.8)),
        warnings=[f"{warning[0].upper()}{warning[1:]}." for warning in records[-1]["warnings"]],
    )
    diagnostics = _plot_curves(records, _DIAGNOSTIC_CURVES, column_count=3, size=(3.6, 2.5))
    sections = [
        Section("Samples", figures=[Figure(content, caption, pixelated=True) for caption, content in grids.items()]),
        Section("Diagnostics", figures=[diagnostics], definitions=_DEFINITIONS),
        make_properties_section("Recipe", recipe),
    ]
    return render_page("Training run", sections, summary)


def _describe_progress(records: Sequence[LogRecord], best_record: LogRecord) -> str:
    first_score = format_number(records[0]["score"])
    if len(records) == 1:
        return f"The starting network has a kernel distance of {first_score}. It has not been trained yet."
    last_record = records[-1]
    progress = (
        f"In {last_record['kimg']:g} kimg ({format_duration(last_record['seconds'])}), the kernel distance to the "
        f"real images went from {first_score} to {format_number(last_record['score'])}."
    )
    if best_record["kimg"] == 0:
        return f"{progress} Training did not help: no snapshot scores better than the starting network."
    return f"{progress} The best snapshot, at {best_record['kimg']:g} kimg, has {format_number(best_record['score'])}."


def _plot_curves(
    records: Sequence[LogRecord], curves: Mapping[str, list[str]], column_count: int, size: tuple[float, float]
) -> Figure:
    with create_plot(column_count, len(curves) // column_count, size) as (plot, panels):
        for axes, (title, names) in zip(panels, curves.items(), strict=True):
            for name in names:
                measured_records = [record for record in records if name in record]
                if not measured_records:
                    continue
                kimg = [record["kimg"] for record in measured_records]
                axes.plot(kimg, [record[name] for record in measured_records], marker=".", label=name)
            axes.set(title=title, xlabel="kimg")
            if len(axes.lines) > 1:
                axes.legend(frameon=False)
    return Figure(plot.png)


def render_coevolution_page(records: Sequence[LogRecord], grid: Pixels, extractor_name: str) -> bytes:
    """Return the HTML report of a COEGAN run, with the uint8 sample `grid` [H, W, C]."""
    generations = [record["generation"] for record in records]
    fitness_titles = {"generators": f"Frechet distance ({extractor_name})", "discriminators": "Discriminator loss"}
    with create_plot(3, size=(3.6, 2.5)) as (plot, (*fitness_panels, gene_panel)):
        for axes, (role, title) in zip(fitness_panels, fitness_titles.items(), strict=True):
            axes.plot(generations, [record[role]["fitness"] for record in records], marker=".")
            axes.set(title=title, xlabel="generation")
            gene_panel.plot(generations, [record[role]["layers"] for record in records], marker=".", label=role)
        gene_panel.set(title="Genes", xlabel="generation")
        gene_panel.legend(frameon=False)
    distances = [record["generators"]["fitness"] for record in records]
    conclusion = (
        f"By generation {generations[-1]}, the best generator's Frechet distance went from "
        f"{format_number(distances[0])} to {format_number(distances[-1])}; lower is better. "
        "Selection optimized this distance on the training images, so use evaluate or map for an independent score."
    )
    summary = Summary(conclusion, Figure(plot.png, "The best member of each population."))
    definitions = {
        "Frechet distance": "How far a generator's images are from the training images. It has no unit.",
        "Discriminator loss": "How poorly a discriminator tells generated images from real ones.",
        "Genes": "The number of layers in a network, which mutation changes.",
    }
    sections = [Section("Metrics", definitions=definitions), Section("Samples", figures=[Figure.from_array(grid)])]
    return render_page("COEGAN run", sections, summary)
