"""The scores in utility.json."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from stylegan3_icso.benchmark.arms import REAL_ARM, REAL_ONLY_ARMS
from stylegan3_icso.benchmark.experiment import ExperimentResult
from stylegan3_icso.detection.mean_average_precision import DetectionScores
from stylegan3_icso.metrics.statistics import summarize_paired_differences, summarize_runs

FORMAT_VERSION = 2
METRIC_NAMES = ("map50", "map50_95")


def summarize_experiment(result: ExperimentResult) -> dict[str, Any]:
    """Return each arm's scores over the seeds, and its paired difference from the better real-only arm."""
    scores = result.scores
    baseline_arm = max(REAL_ONLY_ARMS, key=lambda name: statistics.fmean(_get_values(scores[name], "map50")))
    full_length, half_length = (
        _get_values(trials, "map50") for trials in (scores[REAL_ARM], result.half_length_scores)
    )
    return {
        "real_only_arms": list(REAL_ONLY_ARMS),
        "baseline_arm": baseline_arm,
        "gain_from_doubled_steps": summarize_paired_differences(full_length, half_length),
        "results": {
            name: _summarize_arm(trials, None if name == baseline_arm else scores[baseline_arm])
            for name, trials in scores.items()
        },
        "ap50_by_class": {name: _average([trial.ap50 for trial in trials]) for name, trials in scores.items()},
        "map50_by_size": {name: _average([trial.map50_by_size for trial in trials]) for name, trials in scores.items()},
    }


def _get_values(trials: Sequence[DetectionScores], metric_name: str) -> list[float]:
    return [getattr(trial, metric_name) for trial in trials]


def _summarize_arm(trials: Sequence[DetectionScores], baseline: Sequence[DetectionScores] | None) -> dict[str, Any]:
    metrics = {}
    for name in METRIC_NAMES:
        values = _get_values(trials, name)
        difference = summarize_paired_differences(values, _get_values(baseline, name)) if baseline else None
        verdict = difference["verdict"] if difference else None
        metrics[name] = {**summarize_runs(values, None, True), "verdict": verdict, "difference": difference}
    return metrics


def _average(values_by_seed: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: statistics.fmean(values[name] for values in values_by_seed) for name in values_by_seed[0]}
