"""The output directory of a resumable command, and its record, `run.json`."""

import json
import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from stylegan3_icso.migrations.demo import migrate_network_source
from stylegan3_icso.migrations.run_record import is_added_after_version_1, migrate_run_record
from stylegan3_icso.runs.output_directory import ensure_directory_empty, lock_directory
from stylegan3_icso.utils.atomic_io import PARTIAL_SUFFIX, read_json, wrap_os_errors, write_json
from stylegan3_icso.utils.errors import UserError
from stylegan3_icso.version import __version__

if TYPE_CHECKING:  # `prepare` must not import torch
    from stylegan3_icso.utils.distributed import DistributedContext

RUN_RECORD_NAME = "run.json"
RUN_FORMAT_VERSION = 2
_INPUT_DESCRIPTIONS = {
    "network_sha256": "network",
    "initial_network_sha256": "starting network",
    "subject_digest": "network or set of images",
    "real_images_digest": "set of --real images",
    "data_digest": "set of --data images",
    "images_digest": "set of --images",
    "search_extractor_hash": "search feature extractor",
    "feature_extractor_hash": "feature extractor",
    "search_config": "search configuration (its defaults may have changed)",
}


class RunOptions(Protocol):
    """The methods of a command's options that `RunDirectory` calls."""

    def get_resume_key(self) -> dict[str, Any]: ...
    def as_json(self) -> dict[str, Any]: ...
    def get_default(self, name: str) -> Any: ...
    def get_flag(self, name: str) -> str: ...


def get_package_versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that affect seeded results."""
    libraries = {name: version(name) for name in ("torch", "numpy", "numba", "pillow")}
    return {"stylegan3-icso": __version__, "python": platform.python_version()} | libraries


class RunDirectory:
    """A directory that only a command with the same resume key may resume.

    The resume key is everything that determines the result: the options, which the constructor checks before any slow
    work, and digests of the inputs, which `check_inputs` adds as they become known. `run.json` stores it as `job`.

    An option that format version 1 did not have counts as its default in a version 1 directory, unless
    `version_1_options` gives another value.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        options: RunOptions,
        version_1_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = path
        self.command = command
        self.scratch_directory = path / ".unfinished"  # removed when the run completes
        self.stored_version: int | None = None  # format version of the existing run.json
        self._replaced_inputs: dict[str, Any] = {}
        self._resume_key = options.get_resume_key()
        self._flags = {name: options.get_flag(name) for name in options.as_json()}
        self._version_1_options = {name: options.get_default(name) for name in self._resume_key}
        self._version_1_options |= version_1_options or {}
        self.record: dict[str, Any] = {
            "format_version": RUN_FORMAT_VERSION,
            "command": command,
            "complete": False,
            "job": self._resume_key,
        }
        self._load_record()

    @property
    def complete(self) -> bool:
        return bool(self.record["complete"])

    def get_stored_input(self, name: str) -> Any:
        """Return the entry `name` of the existing directory's resume key, or None."""
        return self.record["job"].get(name)

    def resolve_network_source(self, source: str) -> str:
        """Return the network that `source` stands for in this directory."""
        return migrate_network_source(source, self.record["job"])

    def check_inputs(self, **inputs: Any) -> None:
        """Add JSON values to the resume key, and raise `UserError` if the existing directory has other values."""
        self._resume_key.update(json.loads(json.dumps(inputs)))
        self._compare_resume_key()

    def replace_stored_input(self, name: str, value: Any) -> None:
        """Replace a stored entry that the caller has verified by other means, such as a version 1 digest."""
        self._replaced_inputs[name] = json.loads(json.dumps(value))
        self.record["job"].update(self._replaced_inputs)
        self.check_inputs(**{name: value})

    @contextmanager
    def open_for_writing(self, distributed: "DistributedContext | None" = None) -> Iterator[None]:
        """Lock the directory. Every input must have been passed to `check_inputs`."""
        with ExitStack() as stack:
            if distributed:
                self.record = distributed.run_on_rank_zero(lambda: self._acquire(stack))
            else:
                self._acquire(stack)
            yield

    def update(self, **fields: Any) -> None:
        """Set `fields` in the record and write it."""
        self.record |= fields
        write_json(self.path / RUN_RECORD_NAME, self.record)

    def finish(self) -> None:
        self.update(complete=True)
        shutil.rmtree(self.scratch_directory, ignore_errors=True)

    def remove_record(self) -> None:
        """Release the directory for any other command, after a failure that produced no output."""
        (self.path / RUN_RECORD_NAME).unlink(missing_ok=True)

    def _acquire(self, stack: ExitStack) -> dict[str, Any]:
        stack.enter_context(lock_directory(self.path))
        self._load_record()  # another command may have written it since construction
        if unchecked_names := self.record["job"].keys() - self._resume_key.keys() - self._flags.keys():
            raise UserError(
                f"{self.path / RUN_RECORD_NAME}: job has the unknown key {min(unchecked_names)!r}, "
                "so the run cannot be resumed; choose another --out"
            )
        with wrap_os_errors(self.path, "write"):
            for partial_path in self.path.rglob(f".*{PARTIAL_SUFFIX}"):
                if partial_path.is_file():
                    partial_path.unlink()
        if self.complete:
            shutil.rmtree(self.scratch_directory, ignore_errors=True)
        return self.record

    def _load_record(self) -> None:
        record_path = self.path / RUN_RECORD_NAME
        with wrap_os_errors(self.path, "use as a directory"):
            has_record = record_path.is_file()
        if not has_record:
            ensure_directory_empty(self.path)
            return
        record = read_json(record_path)
        if not isinstance(record, dict) or record.get("command") != self.command:
            raise UserError(f"{self.path}: holds the output of another command; choose another --out")
        for name, expected_type in (("format_version", int), ("complete", bool), ("job", dict)):
            if not isinstance(record.get(name), expected_type):
                raise UserError(f"{record_path}: {name} is missing or invalid; choose another --out")
        self.stored_version = record["format_version"]
        if record["format_version"] > RUN_FORMAT_VERSION:
            raise UserError(f"{record_path}: has format version {self.stored_version}; upgrade stylegan3-icso")
        self.record = migrate_run_record(record) if self.stored_version == 1 else record
        self.record["job"].update(self._replaced_inputs)
        self._compare_resume_key()

    def _compare_resume_key(self) -> None:
        stored_key = self.record["job"]
        for name, value in self._resume_key.items():
            if self.stored_version == 1 and is_added_after_version_1(self.command, name):
                # An input that version 1 did not record cannot be verified.
                stored_key.setdefault(name, self._version_1_options.get(name, value))
            if name not in stored_key:
                raise UserError(
                    f"{self.path / RUN_RECORD_NAME}: job lacks the key {name!r}, "
                    "so the run cannot be resumed; choose another --out"
                )
            if stored_key[name] != value:
                if name in self._flags:
                    difference = f"{self._flags[name]} {stored_key[name]}, not {value}"
                else:
                    difference = f"another {_INPUT_DESCRIPTIONS.get(name, name.replace('_', ' '))}"
                raise UserError(f"{self.path}: was made with {difference}; repeat that command or choose another --out")
