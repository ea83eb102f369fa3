"""The `prepare` command: crop and split a user's dataset."""

import logging
from typing import Any

from stylegan3_icso.data.preparation import prepare_dataset
from stylegan3_icso.data.preparation_summary import log_summary
from stylegan3_icso.data.prepare_config import PrepareConfig
from stylegan3_icso.data.prepared_writer import CONTACT_SHEET_NAME
from stylegan3_icso.options.prepare import PrepareOptions
from stylegan3_icso.runs.progress import log_next_command

log = logging.getLogger(__name__)


def run_prepare(options: PrepareOptions) -> dict[str, Any]:
    """Write a prepared directory to `options.out`, and return the content of its `prepared.json`."""
    summary = prepare_dataset(options.photos, options.out, PrepareConfig.from_json(options.as_json()))
    log_summary(summary)
    crop_count = sum(summary.crops.values())
    log.info("Wrote %d crops to %s. Check them in %s.", crop_count, options.out, options.out / CONTACT_SHEET_NAME)
    log_next_command("stylegan3-icso", "finetune", "--data", options.out, "--out", "run")
    return summary.to_json()
