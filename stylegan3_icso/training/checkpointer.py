"""Writes a run's snapshots and its restart state, from which the log can be rebuilt."""

import time
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from stylegan3_icso.checkpoints.checkpoint import Checkpoint
from stylegan3_icso.checkpoints.loading import wrap_parse_errors
from stylegan3_icso.checkpoints.native import read_tensors, write_native, write_tensors
from stylegan3_icso.data.encode import encode_image, make_image_grid
from stylegan3_icso.migrations.training_state import migrate_training_state
from stylegan3_icso.training.history import LogRecord, find_best_record, get_grid_path, write_history
from stylegan3_icso.training.monitor import Assessment
from stylegan3_icso.training.trainer import Trainer
from stylegan3_icso.utils.atomic_io import write_bytes
from stylegan3_icso.utils.errors import UserError

STATE_KIND = "restart state"
STATE_VERSION = 2
MAX_SNAPSHOTS = 6


class Checkpointer:
    """`checkpoint` holds the live modules of `trainer` that a snapshot stores."""

    def __init__(self, directory: Path, trainer: Trainer, checkpoint: Checkpoint) -> None:
        self.directory = directory
        self.records: list[LogRecord] = []
        self._trainer = trainer
        self._checkpoint = checkpoint
        self._state_path = directory / "state.safetensors"
        self._start_time = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        """The training time of the run, over all resumptions."""
        return time.monotonic() - self._start_time

    def load_state(self) -> None:
        """Restore the trainer and `records` from the restart state, if there is one."""
        if not self._state_path.is_file():
            return
        trainer = self._trainer
        with wrap_parse_errors(self._state_path):
            tensors, header = read_tensors(self._state_path, STATE_KIND, STATE_VERSION)
            parameter_names = {
                role: optimizer.named_parameters.keys() for role, optimizer in trainer.optimizers.items()
            }
            state = migrate_training_state(
                tensors, header["version"], trainer.state_dict(), parameter_names, trainer.recipe.batch
            )
            if name := _find_non_finite_tensor(state):
                raise UserError(
                    f"{self._state_path}: tensor {name} is not finite; "
                    f"start a new run with --init-from {self.directory} and another --out"
                )
            trainer.load_state_dict(state)
            self.records = header["rows"]
            self._start_time = time.monotonic() - header["seconds"]

    def save_state(self) -> None:
        """Replace the restart state, unless a tensor of the trainer is not finite."""
        self._write_state(self._get_finite_state())

    def save_snapshot(self, statistics: Mapping[str, float], assessment: Assessment) -> None:
        """Append a record and write the snapshot's files. The state is last, so an interruption only repeats work."""
        state = self._get_finite_state()
        images_seen = self._trainer.images_seen
        record: LogRecord = {
            "kimg": images_seen / 1000,
            "seconds": round(self.elapsed_seconds, 1),
            **statistics,
            **assessment.scores,
            "warnings": assessment.warnings,
        }
        self.records.append(record)
        write_bytes(get_grid_path(self.directory, record), encode_image(make_image_grid(assessment.preview_images)))
        self._prune_snapshots(images_seen)
        self._checkpoint.metadata.kimg = record["kimg"]
        names = [f"snapshots/{images_seen:09d}", "last"]
        if find_best_record(self.records) is record:
            names.append("best")
        for name in names:
            write_native(self.directory / f"{name}.safetensors", self._checkpoint)
        write_history(self.directory, self.records, self._trainer.recipe)
        self._write_state(state)

    def _get_finite_state(self) -> dict[str, Tensor]:
        state = {name: tensor.cpu() for name, tensor in self._trainer.state_dict().items()}
        if name := _find_non_finite_tensor(state):
            raise UserError(
                f"{self.directory}: training diverged at {self._trainer.images_seen / 1000:g} kimg "
                f"(tensor {name} is not finite); the last snapshot is kept"
            )
        return state

    def _write_state(self, state: Mapping[str, Tensor]) -> None:
        header = {
            "kind": STATE_KIND,
            "version": STATE_VERSION,
            "rows": self.records,
            "seconds": self.elapsed_seconds,
        }
        write_tensors(self._state_path, state, header)

    def _prune_snapshots(self, images_seen: int) -> None:
        """Make room for one more snapshot. Keep the first, and the others as evenly spaced as possible."""
        paths = sorted(
            path
            for path in (self.directory / "snapshots").glob("*.safetensors")
            if path.stem.isdigit() and int(path.stem) < images_seen
        )
        while len(paths) >= MAX_SNAPSHOTS:
            image_counts = [int(path.stem) for path in paths] + [images_seen]
            gaps = {index: image_counts[index + 1] - image_counts[index - 1] for index in range(1, len(paths))}
            paths.pop(min(gaps, key=gaps.__getitem__)).unlink()


def _find_non_finite_tensor(state: Mapping[str, Tensor]) -> str | None:
    return next((name for name, tensor in state.items() if not tensor.isfinite().all()), None)
