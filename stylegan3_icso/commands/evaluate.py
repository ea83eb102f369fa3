"""`evaluate`: scores of a network or of a directory of images."""

import logging

from stylegan3_icso.commands.evaluation_config import create_evaluation_config
from stylegan3_icso.commands.load_network import load_network
from stylegan3_icso.evaluation.evaluator import Evaluation, Evaluator
from stylegan3_icso.metrics.results import EvaluationReport
from stylegan3_icso.options.evaluate import PROTOCOLS, EvaluateOptions
from stylegan3_icso.reports.evaluation_page import render_evaluation_page
from stylegan3_icso.runs.launcher import run_on_all_ranks
from stylegan3_icso.runs.progress import log_next_command
from stylegan3_icso.runs.run_directory import RunDirectory
from stylegan3_icso.utils.atomic_io import encode_json_lines, read_json, write_bytes, write_json
from stylegan3_icso.utils.device import choose_device
from stylegan3_icso.utils.distributed import DistributedContext
from stylegan3_icso.utils.urls import redact_url

log = logging.getLogger(__name__)


def run_evaluate(options: EvaluateOptions) -> EvaluationReport:
    """Write the report to `options.out`, or resume it, and return the content of metrics.json."""
    return run_on_all_ranks(_evaluate, options, options.gpus, options.device)


def _evaluate(options: EvaluateOptions, distributed: DistributedContext) -> EvaluationReport:
    run = RunDirectory(options.out, "evaluate", options)
    config = create_evaluation_config(options, options.network)
    if options.images:
        evaluator = Evaluator.from_images(config, options.images, choose_device(options.device))
    else:
        assert options.network
        source = run.resolve_network_source(options.network)
        network = load_network(source, options.device, options.precision, options.engine)
        evaluator = Evaluator.from_network(config, network, options.optimizer)
    evaluator.check_inputs(run)
    with run.open_for_writing(distributed):
        if not run.complete:
            evaluator.write_shards(run, distributed)
            distributed.run_on_rank_zero(
                lambda: _write_report(run, evaluator.score_shards(run, distributed.world_size))
            )
        report = read_json(options.out / "metrics.json")
    log.info("The report is %s.", options.out / "report.html")
    if options.network and config.real:
        log_next_command("gen-poles", "--network", redact_url(options.network), "--real", config.real)
    return report


def _write_report(run: RunDirectory, evaluation: Evaluation) -> None:
    # An interrupted run of format version 1 can have left a row under a protocol name that no longer applies.
    for path in run.path.glob("metric-*.jsonl"):
        if path.stem.removeprefix("metric-") in PROTOCOLS:
            path.unlink()
    for name, row in evaluation.nvidia_rows.items():
        write_bytes(run.path / f"metric-{name}.jsonl", encode_json_lines([row]))
    write_json(run.path / "metrics.json", evaluation.report)
    write_bytes(run.path / "report.html", render_evaluation_page(evaluation.report, evaluation.previews))
    run.finish()


def format_summary(report: EvaluationReport) -> str:
    """Return one line for each result, then the count of copies and any caution."""
    lines = [
        f"{name}: {'undefined' if value is None else format(value, '.4g')}" for name, value in report["results"].items()
    ]
    if report["copies"]:
        lines.append(f"suspected copies: {report['copies']['count']}")
    if "caution" in report:
        lines.append(report["caution"])
    return "\n".join(lines)
