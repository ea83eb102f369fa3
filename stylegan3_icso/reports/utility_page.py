"""The report of `utility`. Each function takes the content of utility.json."""

from collections.abc import Mapping
from typing import Any

from stylegan3_icso.reports.label_pages import METRIC_DEFINITIONS
from stylegan3_icso.reports.page import (
    Figure,
    Section,
    Summary,
    format_measurement,
    format_number,
    make_properties_section,
    render_page,
)
from stylegan3_icso.reports.plots import Bar, BarPanel, make_bar_chart

MAX_CONVERGED_GAIN = 2  # points of mAP50 from doubling the steps
_VERDICT_TEXTS = {
    "better": "a significant gain",
    "worse": "a significant loss",
    "within noise": "not a significant difference",
}
_SIZE_DEFINITIONS = {
    "Size": "COCO's ranges, in the pixels of a finest tile: small is under 32 x 32, large over 96 x 96."
}


def make_utility_table(report: dict[str, Any]) -> list[list[str]]:
    """Return the header and one row for each arm."""
    rows = [["Training data", "mAP50 \N{UPWARDS ARROW}", "Difference in points", "mAP50-95 \N{UPWARDS ARROW}"]]
    for arm_name, metrics in report["results"].items():
        difference = metrics["map50"]["difference"]
        difference_cell = _format_summary(difference) if difference else "baseline"
        rows.append(
            [
                arm_name,
                _format_summary(metrics["map50"], "%"),
                difference_cell,
                _format_summary(metrics["map50_95"], "%"),
            ]
        )
    return rows


def format_utility_verdicts(report: dict[str, Any]) -> list[str]:
    """Return each synthetic arm's difference from the baseline, followed by the warnings."""
    return [_format_verdict(report, arm_name) for arm_name in _list_synthetic_arms(report)] + _format_warnings(report)


def render_utility_page(report: dict[str, Any]) -> bytes:
    """Return report.html."""
    map50 = {arm_name: metrics["map50"]["mean"] for arm_name, metrics in report["results"].items()}
    best_arm = max(_list_synthetic_arms(report), key=map50.__getitem__)
    conclusion = (
        f"Without synthetic images, a detector scores at best {format_number(map50[report['baseline_arm']], '%')} "
        f"mAP50 ({report['baseline_arm']}). The best mix with them is {_format_verdict(report, best_arm)}"
    )
    properties = {"Network": report["network"], "Labeler's mAP50": format_number(report["labeler_map50"], "%")}
    definitions = {name: METRIC_DEFINITIONS[name] for name in ("mAP50", "mAP50-95")}
    class_definitions = {"AP50": METRIC_DEFINITIONS["AP50"]}
    return render_page(
        "Do the synthetic images improve a detector?",
        [
            Section("Scores", [_describe_method(report)], make_utility_table(report), definitions=definitions),
            Section("AP50 by class", table=_make_breakdown(report["ap50_by_class"]), definitions=class_definitions),
            Section("mAP50 by size", table=_make_breakdown(report["map50_by_size"]), definitions=_SIZE_DEFINITIONS),
            make_properties_section("Run", properties),
        ],
        Summary(conclusion, _make_chart(report), _format_warnings(report)),
    )


def _list_synthetic_arms(report: dict[str, Any]) -> list[str]:
    return [arm_name for arm_name in report["results"] if arm_name not in report["real_only_arms"]]


def _format_summary(summary: Mapping[str, Any], unit: str = "") -> str:
    return format_measurement(summary["mean"], summary["half_width"], unit)


def _make_chart(report: dict[str, Any]) -> Figure:
    score_bars = []
    difference_bars = []
    for arm_name, metrics in report["results"].items():
        score = metrics["map50"]
        is_real_only = arm_name in report["real_only_arms"]
        score_bars.append(Bar(arm_name, score["mean"], score["half_width"], is_real_only))
        if difference := score["difference"]:
            difference_bars.append(Bar(arm_name, difference["mean"], difference["half_width"], is_real_only))
    panels = [
        BarPanel("mAP50 (higher is better)", score_bars, "%"),
        BarPanel(f"Points of mAP50 above {report['baseline_arm']}", difference_bars),
    ]
    return make_bar_chart(panels, "Gray arms use no synthetic image. Error bars are 95% intervals.")


def _make_breakdown(values_by_arm: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    rows = [
        [arm_name, *(format_number(value, "%") for value in values.values())]
        for arm_name, values in values_by_arm.items()
    ]
    return [["Training data", *next(iter(values_by_arm.values()))], *rows]


def _describe_method(report: dict[str, Any]) -> str:
    counts = report["samples"]
    unit = "whole frames" if report["whole_frames"] else "crops"
    return (
        f"Each detector was trained end to end for {report['steps']} steps on {counts['real']} real tiles, with or "
        f"without model-labeled synthetic images ({counts['synthetic']} for each optimizer), and scored on "
        f"{counts['held_out']} {unit} of the {report['evaluation_split']} split. Intervals are 95%, over "
        f"{report['seeds']} seeds; they exclude the variance from the choice of images. Arms with the same seed share "
        "their initial weights, and verdicts are from a paired t-test."
    )


def _format_verdict(report: dict[str, Any], arm_name: str) -> str:
    difference = report["results"][arm_name]["map50"]["difference"]
    verdict = _VERDICT_TEXTS.get(difference["verdict"], f"significance {difference['verdict']}")
    return f"{arm_name}: {difference['mean']:+.1f} points of mAP50, {verdict}."


def _format_warnings(report: dict[str, Any]) -> list[str]:
    warnings = []
    if names := report.get("omitted_classes"):
        warnings.append(f"The labeler cannot detect {', '.join(names)}, so no arm trains on or is scored on them.")
    if (gain := report.get("gain_from_doubled_steps")) and gain["mean"] > MAX_CONVERGED_GAIN:
        warnings.append(
            f"The detector has not converged: the real arm scores {gain['mean']:.1f} points more than at half the "
            "steps. Repeat with more --steps."
        )
    if not report.get("whole_frames"):
        warnings.append("Scores are on prepared crops. Pass the source dataset as --source to score whole frames.")
    if not report["network_photos_known"]:
        warnings.append("The network does not record its training images; only the labeler's were checked for leakage.")
    return warnings
