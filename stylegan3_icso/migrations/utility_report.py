"""Version 2 of utility.json names its baseline arm, and stores each arm's difference from it."""

from typing import Any


def migrate_utility_report(report: dict[str, Any]) -> dict[str, Any]:
    """Add what the summary of a version 1 `report` needs. Its differences are unpaired, and have no interval."""
    if report["format_version"] > 1:
        return report
    baseline_arm, baseline = next(iter(report["results"].items()))
    for arm_name, metrics in report["results"].items():
        for name, result in metrics.items():
            difference = {"mean": result["mean"] - baseline[name]["mean"], "half_width": None}
            result["difference"] = None if arm_name == baseline_arm else difference | {"verdict": result["verdict"]}
    return report | {"real_only_arms": [baseline_arm], "baseline_arm": baseline_arm}
