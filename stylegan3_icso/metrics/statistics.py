"""Confidence intervals for scores, and significance tests between sets of runs."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np
from torch import Tensor

from stylegan3_icso.metrics.distances import sample_rows
from stylegan3_icso.utils.seeding import create_rng

JACKKNIFE_REPEATS = 8
MIN_JACKKNIFE_ROWS = 4
MAX_JACKKNIFE_ROWS = 1000
SIGNIFICANCE_LEVEL = 0.05
_T_QUANTILE = 2.365  # Student's t at 97.5%, for JACKKNIFE_REPEATS - 1 degrees of freedom

# The values of the stored key "verdict".
BETTER = "better"
WORSE = "worse"
WITHIN_NOISE = "within noise"
SINGLE_SEED = "unknown (one seed)"
TIED_SEEDS = "undetermined (tied seeds)"


class RunSummary(TypedDict):
    """A score over several seeds, as stored in JSON reports."""

    values: Sequence[float]
    mean: float
    half_width: float | None  # of the 95% confidence interval; None if it cannot be estimated
    verdict: str | None  # against the baseline


def compute_ci_half_widths(compute_scores: Callable[[Tensor], dict[str, float]], rows: Tensor) -> dict[str, float]:
    """Return half of each score's 95% interval under a new sample of `rows` [N, ...], by the delete-d jackknife.

    A bootstrap would repeat rows, which biases every score that uses distances between them. The result is empty if
    there are too few rows.
    """
    subset_size = min(len(rows) // 2, MAX_JACKKNIFE_ROWS)
    if subset_size < MIN_JACKKNIFE_ROWS:
        return {}
    rng = create_rng("intervals")
    trials = [compute_scores(sample_rows(rows, subset_size, rng)) for _ in range(JACKKNIFE_REPEATS)]
    scale = _T_QUANTILE * math.sqrt(subset_size / (len(rows) - subset_size))
    return {name: scale * float(np.std([trial[name] for trial in trials], ddof=1)) for name in trials[0]}


def _are_tied(values: Sequence[float]) -> bool:
    """Return whether `values` are equal up to rounding, so that their variance cannot be estimated."""
    return math.isclose(min(values), max(values), rel_tol=1e-9)


def compute_mean_half_width(values: Sequence[float]) -> float | None:
    """Return half of the 95% Student interval of the mean of `values`, or None for one value or tied values."""
    from scipy.stats import t

    if _are_tied(values):
        return None
    quantile = float(t.ppf(1 - SIGNIFICANCE_LEVEL / 2, len(values) - 1))
    return quantile * statistics.stdev(values) / math.sqrt(len(values))


def summarize_runs(values: Sequence[float], baseline: Sequence[float] | None, higher_is_better: bool) -> RunSummary:
    """Summarize one score of each seed, and test it against `baseline` if that is given."""
    return RunSummary(
        values=values,
        mean=statistics.fmean(values),
        half_width=compute_mean_half_width(values),
        verdict=compute_significance(values, baseline, higher_is_better) if baseline else None,
    )


def summarize_paired_differences(values: Sequence[float], baseline: Sequence[float]) -> RunSummary:
    """Summarize `values` minus `baseline`, seed by seed, with the verdict of a paired t-test. Higher is better."""
    differences = [value - baseline_value for value, baseline_value in zip(values, baseline, strict=True)]
    summary = summarize_runs(differences, None, higher_is_better=True)
    if summary["half_width"] is None:
        summary["verdict"] = SINGLE_SEED if len(differences) < 2 else TIED_SEEDS
    elif abs(summary["mean"]) <= summary["half_width"]:
        summary["verdict"] = WITHIN_NOISE
    else:
        summary["verdict"] = BETTER if summary["mean"] > 0 else WORSE
    return summary


def compute_significance(values: Sequence[float], baseline: Sequence[float], higher_is_better: bool) -> str:
    """Return the verdict of Welch's test at 95%.

    Scores such as recall are discrete, so a few seeds can tie by chance. A tie on either side gives no variance
    estimate, and the verdict is TIED_SEEDS.
    """
    from scipy.stats import ttest_ind_from_stats

    if min(len(values), len(baseline)) < 2:
        return SINGLE_SEED
    if _are_tied(values) or _are_tied(baseline):
        return TIED_SEEDS
    mean = statistics.fmean(values)
    baseline_mean = statistics.fmean(baseline)
    test = ttest_ind_from_stats(
        mean,
        statistics.stdev(values),
        len(values),
        baseline_mean,
        statistics.stdev(baseline),
        len(baseline),
        equal_var=False,
    )
    if test.pvalue >= SIGNIFICANCE_LEVEL:
        return WITHIN_NOISE
    return BETTER if (mean > baseline_mean) == higher_is_better else WORSE
