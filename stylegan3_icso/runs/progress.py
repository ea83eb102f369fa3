"""Log messages and progress bars, readable in a terminal and in a log file."""

import logging
import math
import os
import shlex
import sys
import time
from typing import Any

from stylegan3_icso.utils.urls import redact_url

PACKAGE_LOGGER = logging.getLogger("stylegan3_icso")
ESTIMATE_SECONDS = 10


class _TqdmHandler(logging.Handler):
    """Writes to standard error without corrupting an active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stderr)


def configure_logging(level: int) -> None:
    """Send the package's log to standard error. Ranks other than 0 log only errors."""
    PACKAGE_LOGGER.handlers = [_TqdmHandler()]
    PACKAGE_LOGGER.propagate = False
    PACKAGE_LOGGER.setLevel(level if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def log_next_command(*command: object) -> None:
    """Log the command for the next step, quoted for a shell."""
    logging.getLogger(__name__).info("Next: %s", shlex.join(redact_url(str(argument)) for argument in command))


class DurationEstimator:
    """Logs the expected duration of a long job once, from the speed of its first seconds."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._start_time: float | None = None
        self._timed_count = 0
        self._has_logged = False

    def log_once(self, finished_count: int, remaining_count: float, max_seconds: float = math.inf) -> None:
        """Record that `finished_count` more units are done. The first call only starts the clock, after warm-up."""
        now = time.monotonic()
        if self._start_time is None:
            self._start_time = now
            return
        self._timed_count += finished_count
        if self._has_logged or now - self._start_time < ESTIMATE_SECONDS:
            return
        self._has_logged = True
        speed = self._timed_count / (now - self._start_time)
        seconds = min(remaining_count / speed, max_seconds)
        logging.getLogger(__name__).info(
            "At %.3g %s per second, the remaining training takes about %d min (%s %s).",
            speed,
            self._unit,
            math.ceil(seconds / 60),
            f"{speed * seconds:,.0f}",
            self._unit,
        )


def create_progress_bar(label: str, total: float | None, unit: str, done: float = 0) -> Any:
    """Return a tqdm bar that starts at `done`. It is displayed only if the package logs at INFO, as the CLI does."""
    from tqdm import tqdm

    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        smoothing=0.05,
        mininterval=0.5 if sys.stderr.isatty() else 15,
        maxinterval=60,
        delay=0.5,  # a command that fails immediately prints only its error
        disable=not PACKAGE_LOGGER.isEnabledFor(logging.INFO),
    )
