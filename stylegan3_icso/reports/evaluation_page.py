"""The page of `evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass

from stylegan3_icso.data.decode import Pixels
from stylegan3_icso.data.encode import make_image_grid
from stylegan3_icso.metrics.results import CopyReport, EvaluationReport
from stylegan3_icso.reports.metric_text import (
    BASELINE_CAPTION,
    MIN_RELIABLE_REAL_COUNT,
    MetricText,
    find_result,
    get_baseline_results,
    get_metric_texts,
    list_warnings,
    make_methods_section,
)
from stylegan3_icso.reports.page import (
    Figure,
    Section,
    Summary,
    format_measurement,
    make_properties_section,
    render_page,
)
from stylegan3_icso.reports.plots import Bar, BarPanel, make_bar_chart

MAX_LISTED_COPIES = 50
IMAGES_PER_ROW = 6
# Limits on the ratio of the Frechet distance to its real-against-real value.
MAX_CLOSE_RATIO = 1.25
MAX_DIFFERENT_RATIO = 2.0


@dataclass(frozen=True)
class PreviewImages:
    """Images [H, W, C] for the page. `nearest_real` is empty, or has one image for each of `generated`."""

    generated: Sequence[Pixels]
    nearest_real: Sequence[Pixels]
    copies: Sequence[tuple[Pixels, Pixels]]  # the first suspected copies, each with the real image that it matches


def make_neighbor_figure(generated: Sequence[Pixels], nearest_real: Sequence[Pixels], caption: str) -> Figure:
    """Return one row of `generated` images, above one row of their `nearest_real` images if there are any."""
    grid = make_image_grid([*generated, *nearest_real], len(generated))
    return Figure.from_array(grid, caption, full_width=len(generated) >= IMAGES_PER_ROW)


def render_evaluation_page(report: EvaluationReport, previews: PreviewImages) -> bytes:
    """Return report.html."""
    texts = get_metric_texts(report)
    conclusion = f"{_describe_distance(report, texts)} {_describe_fidelity(report, texts)}"
    properties = {
        "Network": report.get("network"),
        "Images": report.get("images"),
        "Optimizer": report.get("search", {}).get("optimizer"),
        "Generator calls": report.get("generator_calls"),
    }
    sections = [
        _make_scores_section(report, texts),
        _make_samples_section(previews),
        _make_copies_section(report["copies"], previews) if report["copies"] else None,
        make_methods_section(report),
        make_properties_section("Run", properties | report["extractors"]),
    ]
    return render_page("Evaluation", sections, Summary(conclusion, _make_chart(report, texts), list_warnings(report)))


def _describe_distance(report: EvaluationReport, texts: dict[str, MetricText]) -> str:
    if not report["baseline_ratios"]:
        name, value = next(iter(report["results"].items()))
        return f"The first metric ({texts[name].title_with_direction}) is {texts[name].format_value(value)}."
    name, ratio = next(iter(report["baseline_ratios"].items()))
    finding = describe_distance_ratio(ratio, min(report["samples"]["real"], report["samples"]["generated"]))
    title = texts[name].title
    return f"{finding}: at equal image counts, their {title} is {ratio:.1f} times that of other real images."


def describe_distance_ratio(ratio: float, image_count: int) -> str:
    """Return the verdict. A small `image_count` inflates both distances, which moves `ratio` toward 1."""
    if ratio > MAX_DIFFERENT_RATIO:
        return "The generated images are far from the real ones"
    if image_count < MIN_RELIABLE_REAL_COUNT:
        return "There are too few images to tell how close the generated ones are to the real ones"
    if ratio > MAX_CLOSE_RATIO:
        return "The generated images are noticeably different from the real ones"
    return "The generated images are close to the real ones"


def _describe_fidelity(report: EvaluationReport, texts: dict[str, MetricText]) -> str:
    clauses = []
    if name := find_result(report, "prdc_dinov2", "pr"):
        clauses.append(f"{texts[name].format_value(report['results'][name])} resemble a real image")
    if copies := report["copies"]:
        quantity = {0: "none appears", 1: "one appears"}.get(copies["count"], f"{copies['count']:,} appear")
        clauses.append(f"{quantity} to copy a training image")
    count = report["samples"]["generated"]
    if not clauses:
        return f"It was measured on {count:,} generated images, which were not checked for copies of real images."
    return f"Of the {count:,} generated images, {' and '.join(clauses)}."


def _get_half_width(report: EvaluationReport, name: str, scale: float) -> float | None:
    value = report["results"][name]
    if value is None or name not in report["intervals"]:
        return None
    low, high = report["intervals"][name]
    return max(value - low, high - value) * scale  # one side may be clipped to the metric's range


def _make_chart(report: EvaluationReport, texts: dict[str, MetricText]) -> Figure | None:
    baselines = get_baseline_results(report)
    panels = []
    for name, value in report["results"].items():
        text = texts[name]
        if value is None or text.higher_is_better is None:
            continue
        bars = [Bar("Generated", value * text.scale, _get_half_width(report, name, text.scale))]
        if (baseline := baselines.get(name)) is not None:
            bars.append(Bar("Real", baseline * text.scale, is_reference=True))
        panels.append(BarPanel(text.title_with_direction, bars, text.unit))
    caption = "Black lines are 95% intervals."
    if baselines:
        caption += f" {BASELINE_CAPTION}"
    return make_bar_chart(panels, caption) if panels else None


def _make_scores_section(report: EvaluationReport, texts: dict[str, MetricText]) -> Section:
    baselines = get_baseline_results(report)
    rows = []
    for name, value in report["results"].items():
        text = texts[name]
        scaled_value = None if value is None else value * text.scale
        measurement = format_measurement(scaled_value, _get_half_width(report, name, text.scale), text.unit)
        rows.append([text.title_with_direction, measurement, text.format_value(baselines.get(name)), name])
    return Section(
        "Scores",
        ["The 95% intervals cover a new sample of generated images, with the real images fixed."],
        [["Metric", "Generated", "Real against real", "Key in metrics.json"], *rows],
        definitions={texts[name].title: texts[name].definition for name in report["results"]},
    )


def _make_samples_section(previews: PreviewImages) -> Section | None:
    if not previews.generated:
        return None
    caption = "Top: generated. Bottom: the nearest real image." if previews.nearest_real else "Generated."
    figures = []
    for start in range(0, len(previews.generated), IMAGES_PER_ROW):
        row = slice(start, start + IMAGES_PER_ROW)
        figures.append(make_neighbor_figure(previews.generated[row], previews.nearest_real[row], caption))
    return Section("Samples", ["These are evenly spaced through the set, not selected for quality."], figures=figures)


def _make_copies_section(copies: CopyReport, previews: PreviewImages) -> Section:
    suspects = copies["suspects"]
    rows = [[suspect["image"], suspect["photo"], suspect["similarity"]] for suspect in suspects[:MAX_LISTED_COPIES]]
    figures = [
        Figure.from_array(make_image_grid(pair, 2), f"Left: {suspect['image']}. Right: {suspect['photo']}.")
        for suspect, pair in zip(suspects, previews.copies, strict=False)
    ]
    return Section(
        "Suspected copies",
        [f"Images with a similarity above {copies['threshold']:.2f} to a training image: {copies['count']:,}."],
        [["Generated image", "Real image", "Similarity"], *rows] if rows else (),
        figures,
        {"Similarity": "The correlation of fine detail, allowing for mirroring and shifts. 1 means identical."},
    )
