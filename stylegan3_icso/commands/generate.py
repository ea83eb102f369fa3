"""`generate`, also installed as `gen-poles`: write a synthetic dataset from a network."""

import logging
from typing import Any

from stylegan3_icso.commands.dataset_job import create_dataset_config, open_dataset_run
from stylegan3_icso.commands.load_network import load_network
from stylegan3_icso.generation.dataset import generate_dataset
from stylegan3_icso.options.generate import GenerateOptions
from stylegan3_icso.runs.launcher import run_on_all_ranks
from stylegan3_icso.utils.distributed import DistributedContext

log = logging.getLogger(__name__)


def run_generate(options: GenerateOptions) -> dict[str, Any]:
    """Write, resume or extend the dataset in `options.out`, and return its run.json."""
    return run_on_all_ranks(_generate_on_rank, options, options.gpus, options.device)


def _generate_on_rank(options: GenerateOptions, distributed: DistributedContext) -> dict[str, Any]:
    run = open_dataset_run(options)
    source = run.resolve_network_source(options.network)
    network = load_network(source, options.device, options.precision, options.engine)
    record = generate_dataset(network, create_dataset_config(options), run, distributed)
    if options.network == "demo":
        log.info("These images are from the demo network (insulators). Pass --network for your own.")
    return record
