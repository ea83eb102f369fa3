"""`compare`: optimizers side by side on one network, over several seeds."""

import logging
from pathlib import Path

from stylegan3_icso.commands.evaluation_config import create_evaluation_config
from stylegan3_icso.commands.load_network import load_network
from stylegan3_icso.evaluation.comparison import BASELINE, Comparison
from stylegan3_icso.metrics.results import ComparisonReport
from stylegan3_icso.options.evaluate import CompareOptions
from stylegan3_icso.reports.comparison_page import (
    NETWORK_PROPERTY_NOTE,
    choose_best_optimizer,
    make_comparison_table,
    render_comparison_page,
)
from stylegan3_icso.reports.page import format_number, format_table
from stylegan3_icso.runs.progress import log_next_command
from stylegan3_icso.runs.run_directory import RunDirectory
from stylegan3_icso.utils.atomic_io import read_json, write_bytes, write_json
from stylegan3_icso.utils.urls import redact_url

log = logging.getLogger(__name__)


def run_compare(options: CompareOptions) -> ComparisonReport:
    """Write the report to `options.out`, or resume it, and return the content of compare.json."""
    run = RunDirectory(options.out, "compare", options)
    config = create_evaluation_config(options, options.network)
    source = run.resolve_network_source(options.network)
    network = load_network(source, options.device, options.precision, options.engine)
    comparison = Comparison(config, network, options.optimizers, options.seeds)
    comparison.check_inputs(run)
    with run.open_for_writing():
        if not run.complete:
            report = comparison.run_trials(run)
            write_json(options.out / "compare.json", report)
            write_bytes(options.out / "report.html", render_comparison_page(report, comparison.read_previews(run)))
            run.finish()
        report = read_json(options.out / "compare.json")
    log.info("The report is %s.", options.out / "report.html")
    _log_generate_command(options, config.real, choose_best_optimizer(report) or BASELINE)
    return report


def _log_generate_command(options: CompareOptions, real: Path | None, optimizer: str) -> None:
    """Suggest the `gen-poles` command that samples as `optimizer` did."""
    arguments: list[object] = ["--network", redact_url(options.network), "--optimizer", optimizer]
    if real:
        arguments += ["--real", real]
    search_names = () if optimizer == BASELINE else ("objective", "fitness", "space", "budget")
    for name in (*search_names, "trunc"):
        if getattr(options, name) != options.get_default(name):
            arguments += [options.get_flag(name), getattr(options, name)]
    log_next_command("gen-poles", *arguments)


def format_summary(report: ComparisonReport) -> str:
    """Return the table of results, then the network's own metrics and any caution."""
    lines = [format_table(make_comparison_table(report))]
    if report["of_network"]:
        lines += [f"{name}: {format_number(value)}" for name, value in report["of_network"].items()]
        lines.append(NETWORK_PROPERTY_NOTE)
    if "caution" in report:
        lines.append(report["caution"])
    return "\n".join(lines)
