"""The training loop: steps, snapshots, periodic saves and stop requests."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from stylegan3_icso.networks.network import Network
from stylegan3_icso.runs.progress import DurationEstimator, create_progress_bar
from stylegan3_icso.runs.run_directory import RunDirectory
from stylegan3_icso.training.checkpointer import Checkpointer
from stylegan3_icso.training.history import find_best_record, write_history
from stylegan3_icso.training.monitor import Monitor
from stylegan3_icso.training.stop_signals import defer_stop_signals
from stylegan3_icso.training.trainer import Trainer
from stylegan3_icso.training.training_data import TrainingData
from stylegan3_icso.utils.errors import UserError

SAVE_INTERVAL_SECONDS = 300
MAX_NON_FINITE_FRACTION = 0.5
MIN_MONITOR_SAMPLES = 32
MAX_MONITOR_SAMPLES = 2000
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    final_step: int
    snapshot_interval: int  # images
    batch_size: int
    max_seconds: float = math.inf  # over all resumptions

    @classmethod
    def from_kimg(cls, kimg: float, snapshot_kimg: float, batch_size: int, minutes: float | None) -> "Schedule":
        final_step = math.ceil(round(kimg * 1000) / batch_size)
        return cls(final_step, round(snapshot_kimg * 1000), batch_size, math.inf if minutes is None else 60 * minutes)

    @property
    def monitor_sample_count(self) -> int:
        """One sample for every ten training images between snapshots, so that scoring takes little of the time."""
        image_count = min(self.snapshot_interval, self.final_step * self.batch_size)
        return min(max(image_count // 10, MIN_MONITOR_SAMPLES), MAX_MONITOR_SAMPLES)

    def is_snapshot_due(self, step_count: int) -> bool:
        return step_count * self.batch_size % self.snapshot_interval < self.batch_size


@dataclass(kw_only=True)
class TrainingLoop:
    """Runs on every rank. Only rank 0 has a `monitor` and writes files."""

    trainer: Trainer
    data: TrainingData
    schedule: Schedule
    checkpointer: Checkpointer
    monitor: Monitor | None
    create_ema_network: Callable[[], Network]
    run: RunDirectory

    def train_until_done(self) -> None:
        """Resume from the restart state and train to a limit of `schedule`. Raise `UserError` on a stop request."""
        distributed = self.trainer.distributed
        self.checkpointer.load_state()
        with defer_stop_signals() as stop_requested:
            if self.checkpointer.records:
                distributed.run_on_rank_zero(self._update_run_record)
            else:
                self._take_snapshot()
            self._run_steps(stop_requested)
        distributed.run_on_rank_zero(self._write_final_records)

    def _run_steps(self, stop_requested: threading.Event) -> None:
        trainer = self.trainer
        schedule = self.schedule
        pixels, labels = self.data.get_tensors()
        total_images = schedule.final_step * schedule.batch_size
        save_deadline = time.monotonic() + SAVE_INTERVAL_SECONDS
        estimator = DurationEstimator("images")
        bar_total = total_images if math.isinf(schedule.max_seconds) else None
        is_done = trainer.distributed.all_reduce_any(self._has_reached_limit())
        with create_progress_bar("finetune", bar_total, "images", min(trainer.images_seen, total_images)) as bar:
            while not is_done:
                if trainer.distributed.all_reduce_any(stop_requested.is_set() or time.monotonic() > save_deadline):
                    self._save_state_and_check_stop(stop_requested)
                    save_deadline = time.monotonic() + SAVE_INTERVAL_SECONDS
                trainer.run_step(trainer.sample_batch(pixels, labels))
                bar.update(schedule.batch_size)
                remaining_seconds = schedule.max_seconds - self.checkpointer.elapsed_seconds
                estimator.log_once(schedule.batch_size, total_images - trainer.images_seen, remaining_seconds)
                is_done = trainer.distributed.all_reduce_any(self._has_reached_limit())
                if is_done or schedule.is_snapshot_due(trainer.step_count):
                    self._take_snapshot()
                    save_deadline = time.monotonic() + SAVE_INTERVAL_SECONDS

    def _has_reached_limit(self) -> bool:
        is_out_of_time = self.checkpointer.elapsed_seconds >= self.schedule.max_seconds
        return is_out_of_time or self.trainer.step_count >= self.schedule.final_step

    def _save_state_and_check_stop(self, stop_requested: threading.Event) -> None:
        distributed = self.trainer.distributed
        distributed.run_on_rank_zero(self.checkpointer.save_state)
        if distributed.all_reduce_any(stop_requested.is_set()):
            kimg = self.trainer.images_seen / 1000
            raise UserError(f"{self.run.path}: stopped at {kimg:g} kimg; repeat the command to resume")

    def _take_snapshot(self) -> None:
        statistics = self.trainer.pop_statistics()
        non_finite_fraction = statistics.get("non_finite_updates", 0)
        if non_finite_fraction > MAX_NON_FINITE_FRACTION:
            raise UserError(
                f"{self.run.path}: training diverged ({non_finite_fraction:.0%} of the updates since the last snapshot "
                "had a non-finite loss or gradient); the last snapshot is kept"
            )
        self.trainer.distributed.run_on_rank_zero(lambda: self._write_snapshot(statistics))

    def _write_snapshot(self, statistics: dict[str, float]) -> None:
        assert self.monitor
        is_trained = self.trainer.step_count > 0
        assessment = self.monitor.assess_network(self.create_ema_network(), statistics, is_trained)
        self.checkpointer.save_snapshot(statistics, assessment)
        self._update_run_record()
        record = self.checkpointer.records[-1]
        best_record = find_best_record(self.checkpointer.records)
        logger.info(
            "%g kimg: kernel distance to the real images %.3g (lowest %.3g, at %g kimg)",
            record["kimg"],
            record["score"],
            best_record["score"],
            best_record["kimg"],
        )
        for warning in assessment.warnings:
            logger.warning("Warning: %s", warning)

    def _update_run_record(self) -> None:
        self.run.update(
            complete=self._has_reached_limit(),
            kimg=self.trainer.images_seen / 1000,
            best=find_best_record(self.checkpointer.records),
        )

    def _write_final_records(self) -> None:
        """An interrupted snapshot can leave a log that is ahead of the restart state."""
        write_history(self.run.path, self.checkpointer.records, self.trainer.recipe)
        self._update_run_record()
        if self.trainer.step_count and find_best_record(self.checkpointer.records)["kimg"] == 0:
            logger.warning(
                "Warning: training did not help. No snapshot scores better than the starting network, so %s is that.",
                self.run.path / "best.safetensors",
            )
