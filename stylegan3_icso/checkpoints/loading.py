"""Resolves a network's path, URL or name, and reads the file in whichever format it has."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stylegan3_icso.checkpoints.checkpoint import Checkpoint, MalformedCheckpointError
from stylegan3_icso.checkpoints.download import download_to_cache
from stylegan3_icso.checkpoints.native import read_native
from stylegan3_icso.checkpoints.nvidia import read_pickle
from stylegan3_icso.checkpoints.published import LICENSE_NOTICE, find_published_url
from stylegan3_icso.migrations.demo import PREVIOUS_DEMO_NAME
from stylegan3_icso.utils.atomic_io import compute_sha256, wrap_os_errors
from stylegan3_icso.utils.errors import UserError, summarize_error
from stylegan3_icso.utils.torch_files import UnsafePickleError
from stylegan3_icso.utils.urls import redact_url

MAX_FILE_BYTES = 4 << 30
DEMO_DIRECTORY = Path(__file__).parent.parent / "demo"
DEMO_PATHS = {
    "demo": DEMO_DIRECTORY / "insulators-64.safetensors",
    PREVIOUS_DEMO_NAME: DEMO_DIRECTORY / "insulators-64-0.1.safetensors",
}

logger = logging.getLogger(__name__)


def read_checkpoint(source: str | os.PathLike[str]) -> Checkpoint:
    """Read a network from a path, an https URL, a training run's directory, a published network's name or "demo"."""
    name = os.fspath(source)
    if name in DEMO_PATHS:
        return _read_file(DEMO_PATHS[name], name)
    if "://" in name:
        return _read_url(name, redact_url(name))
    published_url = find_published_url(name)
    if published_url is None or os.path.lexists(name):
        return _read_file(resolve_checkpoint_path(Path(name)), name)
    # The download error tells an offline user to save the file here, under its published name.
    if os.path.isfile(f"{name}.pkl"):
        return _read_file(Path(f"{name}.pkl"), name)
    checkpoint = _read_url(published_url, name)
    logger.warning(LICENSE_NOTICE, name)
    return checkpoint


def get_labeled_path(path: Path) -> Path:
    """Return the default path of the copy of the network at `path` that contains a labeler."""
    return path.with_name(f"{path.stem}-labelled.safetensors")


def resolve_checkpoint_path(path: Path, prefer_labeled: bool = True) -> Path:
    """Resolve a run directory to its best network, or to the copy with a labeler trained for that same network."""
    best_path = path / "best.safetensors"
    if not best_path.is_file():
        return path
    labeled_path = get_labeled_path(best_path)
    if prefer_labeled and labeled_path.is_file():
        labeler = _read_file(labeled_path, str(labeled_path)).metadata.labeler
        if labeler and labeler.network_sha256 == compute_sha256(best_path):
            return labeled_path
    return best_path


@contextmanager
def wrap_parse_errors(name: str | Path) -> Iterator[None]:
    """Convert any exception from parsing the untrusted file `name` to a `UserError`."""
    try:
        yield
    except (MalformedCheckpointError, UnsafePickleError) as error:
        raise UserError(f"{name}: {error}") from error
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{name}: is truncated or damaged ({summarize_error(error)})") from error


def _read_url(url: str, name: str) -> Checkpoint:
    path = download_to_cache(url, MAX_FILE_BYTES)
    try:
        return _read_file(path, name)
    except UserError:
        path.unlink(missing_ok=True)  # an invalid response, such as a sign-in page, must not stay cached
        raise


def _read_file(path: Path, name: str) -> Checkpoint:
    with wrap_os_errors(name, "read"), path.open("rb") as file, wrap_parse_errors(name):
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise MalformedCheckpointError(f"is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        prefix = file.read(256)
        file.seek(0)
        if prefix[8:10] == b'{"':  # the JSON header, after its 8-byte length
            checkpoint = read_native(path)
        elif prefix.startswith(b"\x80") or (prefix.startswith(b"c") and b"\n" in prefix):
            checkpoint = read_pickle(file)
        else:
            raise MalformedCheckpointError(_describe_unknown_format(prefix))
        checkpoint.check_consistency()
    checkpoint.metadata.source = name
    checkpoint.metadata.sha256 = compute_sha256(path)
    return checkpoint


def _describe_unknown_format(prefix: bytes) -> str:
    if not prefix:
        return "is empty"
    if b"<html" in prefix.lower() or b"<!doctype" in prefix.lower():
        return "is an HTML page, not a network; the download probably requires a sign-in or a direct link"
    if prefix.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not a network; run git lfs pull"
    return "is neither an NVIDIA .pkl nor a stylegan3-icso .safetensors network"
