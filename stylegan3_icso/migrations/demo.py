"""In release 0.1.0, "demo" named another network. Directories that were made with it still resume with it."""

from collections.abc import Mapping
from typing import Any

PREVIOUS_DEMO_NAME = "demo-0.1"
PREVIOUS_DEMO_SHA256 = "eb0f7bb652aae6603f9153d85c851d1dce05a2343f96c06e9317275ad3335a77"


def migrate_network_source(source: str, resume_key: Mapping[str, Any]) -> str:
    """Return the name that `source` had when the directory with the stored `resume_key` was made."""
    return PREVIOUS_DEMO_NAME if source == "demo" and PREVIOUS_DEMO_SHA256 in resume_key.values() else source
